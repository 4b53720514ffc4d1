// Package rank asks the plugins about pods and nodes, as seldom as it can.
//
// A plugin's answer depends only on the pod's shape and on the node as that plugin sees it. So nodes that look
// alike share one view, answers are cached by shape and view, and ranking all nodes for a pod costs a call
// only for the views that are new to its shape.
package rank

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Ranker is safe for concurrent use, but only one goroutine at a time may call Sync and Rank, read a Ranking, or
// change the plugins.
type Ranker struct {
	now func() time.Time
	// manifests is read by the node watch, which must not wait for a plugin.
	manifests atomic.Pointer[[]*abi.Manifest]

	mu sync.RWMutex
	// scorers has the device plugin first, then its stand-in if it has one, then the others by name. It is replaced
	// rather than changed.
	scorers []*scorer
	shadows []*understudy
	// nodes is in the order of their names, which breaks ties.
	nodes     []*ledger.Node
	positions map[string]int
	cohorts   cohorts
	everyNode []cohort
	arrivals  histogram
	mix       *abi.Mix
	// recent holds the pods last ranked, on which a new plugin is warmed up.
	recent []*ledger.Pod
	// latest is the last Ranking until a node or plugin changes, and accepted has its candidates.
	latest   Ranking
	accepted []candidate
	totals   []float64
}

// ReasonUnknownNode refuses a node that the ledger does not have, or not yet.
const ReasonUnknownNode = "node unregistered"

var errClosed = errors.New("the scheduler is stopping")

// New returns a ranker, which answers once it has a device plugin.
func New(now func() time.Time) *Ranker {
	r := &Ranker{now: now, positions: map[string]int{}, arrivals: histogram{shapes: map[string]*abi.Shape{}}}
	r.manifests.Store(new([]*abi.Manifest))
	return r
}

// Distinguishes reports whether some plugin reads a label or annotation in which the nodes differ.
func (r *Ranker) Distinguishes(a, b *corev1.Node) bool {
	return slices.ContainsFunc(*r.manifests.Load(), func(m *abi.Manifest) bool {
		return differ(a.Labels, b.Labels, m.NodeLabels) || differ(a.Annotations, b.Annotations, m.NodeAnnotations)
	})
}

// KnowsClaims reports whether the device plugin places the pods that may get DRA cards.
func (r *Ranker) KnowsClaims() bool {
	manifests := *r.manifests.Load()
	return len(manifests) == 0 || manifests[0].Claims
}

func differ(a, b map[string]string, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		x, inA := a[key]
		y, inB := b[key]
		return x != y || inA != inB
	})
}

// Arrive counts a pod into the mix.
func (r *Ranker) Arrive(pod *ledger.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals.add(pod)
}

// Sync applies the ledger's changes.
func (r *Ranker) Sync(changes map[string]*ledger.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reorder := false
	for name, node := range changes {
		i, known := r.positions[name]
		if !known && node == nil {
			continue
		}
		if r.latest = (Ranking{}); !known {
			i, r.nodes = len(r.nodes), append(r.nodes, nil)
		}
		// Most changes are pods that come and go.
		alike := known && node != nil && node.SameWhenEmpty(r.nodes[i])
		for _, s := range r.scorers {
			if alike && s.Manifest.IgnoresUse {
				continue
			}
			if known {
				s.views.release(s.slotOf[i])
			} else {
				s.slotOf = append(s.slotOf, 0)
			}
			if node != nil {
				s.slotOf[i] = s.views.acquire(node, nil)
			}
		}
		r.nodes[i] = node
		if reorder = reorder || !known || node == nil; !reorder {
			r.cohorts.leave(i)
			r.join(i)
		}
	}
	if reorder {
		r.reorder()
	}
}

// reorder drops removed nodes and sorts in new ones.
func (r *Ranker) reorder() {
	var order []int
	for i, node := range r.nodes {
		if node != nil {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(i, j int) int { return strings.Compare(r.nodes[i].Object.Name, r.nodes[j].Object.Name) })
	r.nodes = permute(r.nodes, order)
	for _, s := range r.scorers {
		s.slotOf = permute(s.slotOf, order)
	}
	r.positions = make(map[string]int, len(order))
	for i, node := range r.nodes {
		r.positions[node.Object.Name] = i
	}
	r.regroup()
}

func permute[T any](items []T, order []int) []T {
	result := make([]T, len(order))
	for i, from := range order {
		result[i] = items[from]
	}
	return result
}

// Node returns a node as of the last Sync, or nil.
func (r *Ranker) Node(name string) *ledger.Node {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if i, known := r.positions[name]; known {
		return r.nodes[i]
	}
	return nil
}

// Nodes returns all nodes as of the last Sync, for the goroutine that calls it.
func (r *Ranker) Nodes() []*ledger.Node { return r.nodes }
