// Package rank asks the plugins about pods and nodes, as seldom as it can.
//
// A plugin's answer depends only on the pod's shape and on the node as that plugin sees it. So nodes that look
// alike share one view, answers are cached by shape and view, and ranking all nodes for a pod costs a call
// only for the views that are new to its shape.
package rank

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Ranker is safe for concurrent use, but only one goroutine may call Sync and Rank and read a Ranking.
type Ranker struct {
	mu sync.Mutex
	// scorers has the device plugin first.
	scorers []*scorer
	// nodes is in the order of their names, which breaks ties.
	nodes     []*ledger.Node
	positions map[string]int
	// discouraged holds the positions of the nodes with a PreferNoSchedule taint.
	discouraged map[int]struct{}
	arrivals    histogram
	totals      []float64
	closed      bool
}

// ReasonUnknownNode refuses a node that the ledger does not have, or not yet.
const ReasonUnknownNode = "node unregistered"

var errClosed = errors.New("the scheduler is stopping")

// New returns a ranker for the plugins, of which exactly one must have the device role.
func New(plugins []*guest.Plugin, now func() time.Time) (*Ranker, error) {
	r := &Ranker{positions: map[string]int{}, arrivals: histogram{shapes: map[string]*abi.Shape{}}}
	var devices []string
	for _, plugin := range plugins {
		name := plugin.Manifest.Name
		if slices.ContainsFunc(r.scorers, func(s *scorer) bool { return s.Manifest.Name == name }) {
			return nil, fmt.Errorf("two plugins are named %s", name)
		}
		at := len(r.scorers)
		if plugin.IsDevice() {
			at, devices = 0, append(devices, name)
		}
		r.scorers = slices.Insert(r.scorers, at, newScorer(plugin, now))
	}
	if len(devices) != 1 {
		return nil, fmt.Errorf("exactly one plugin must have the device role, but these do: %s", strings.Join(devices, ", "))
	}
	return r, nil
}

// Close waits for the running call, and refuses further ones.
func (r *Ranker) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, s := range r.scorers {
		s.Close()
	}
}

// Distinguishes reports whether some plugin reads a label or annotation in which the nodes differ.
func (r *Ranker) Distinguishes(a, b *corev1.Node) bool {
	return slices.ContainsFunc(r.scorers, func(s *scorer) bool {
		return differ(a.Labels, b.Labels, s.Manifest.NodeLabels) || differ(a.Annotations, b.Annotations, s.Manifest.NodeAnnotations)
	})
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
		if !known {
			i, r.nodes = len(r.nodes), append(r.nodes, nil)
		}
		for _, s := range r.scorers {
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
			r.noteTaints(i)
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
	r.positions, r.discouraged = make(map[string]int, len(order)), map[int]struct{}{}
	for i, node := range r.nodes {
		r.positions[node.Object.Name] = i
		r.noteTaints(i)
	}
}

func permute[T any](items []T, order []int) []T {
	result := make([]T, len(order))
	for i, from := range order {
		result[i] = items[from]
	}
	return result
}

func (r *Ranker) noteTaints(i int) {
	delete(r.discouraged, i)
	if slices.ContainsFunc(r.nodes[i].Object.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule }) {
		r.discouraged[i] = struct{}{}
	}
}

// Node returns a node as of the last Sync, or nil.
func (r *Ranker) Node(name string) *ledger.Node {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, known := r.positions[name]; known {
		return r.nodes[i]
	}
	return nil
}

// Nodes returns all nodes as of the last Sync, for the goroutine that calls it.
func (r *Ranker) Nodes() []*ledger.Node { return r.nodes }

// A Query is a pod as each plugin sees it.
type Query struct {
	Pod       *ledger.Pod
	questions []question
	// ids are the cards that the pod's annotations name.
	ids []string
}

// Query prepares a pod for the other methods.
func (r *Ranker) Query(pod *ledger.Pod, budgets []*abi.Budget) *Query {
	q := &Query{Pod: pod}
	for _, s := range r.scorers {
		q.questions = append(q.questions, s.question(pod, budgets))
	}
	for _, request := range pod.Requests {
		q.ids = slices.Concat(q.ids, request.UseIds, request.AvoidIds)
	}
	return q
}

func (q *Query) names(node *ledger.Node) bool {
	return len(q.ids) > 0 && slices.ContainsFunc(node.Cards, func(c *abi.Card) bool { return slices.Contains(q.ids, c.Id) })
}

// withView calls f with the slot of a node's view, which is a scratch one unless the node is current.
func (r *Ranker) withView(s *scorer, q *Query, node *ledger.Node, f func(slot uint32) error) error {
	if r.closed {
		return errClosed
	}
	if i, known := r.positions[node.Object.Name]; known && r.nodes[i] == node && !q.names(node) {
		return f(s.slotOf[i])
	}
	slot := s.views.acquire(node, q.ids)
	defer s.views.release(slot)
	return f(slot)
}

// A Verdict is all plugins' answer together: the first refusal, or else the sum of their scores.
type Verdict struct {
	Score  float64
	Reason string
}

// Judge answers for one node, which may be a what-if.
func (r *Ranker) Judge(q *Query, node *ledger.Node) (Verdict, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var verdict Verdict
	for k, s := range r.scorers {
		err := r.withView(s, q, node, func(slot uint32) error {
			a, err := s.scoreOne(q.questions[k], slot)
			if err == nil {
				verdict = Verdict{verdict.Score + float64(a.score), s.reasons[a.reason]}
			}
			return err
		})
		if err != nil || verdict.Reason != "" {
			return Verdict{Reason: verdict.Reason}, err
		}
	}
	return verdict, nil
}

// An Assignment is the device plugin's verified choice of cards on a node, or its refusal.
type Assignment struct {
	Positions []uint32
	// Pod holds the cards.
	Pod    *ledger.Pod
	Reason string
}

// Assign asks the device plugin for cards. A choice that fails verification is a fault.
func (r *Ranker) Assign(q *Query, node *ledger.Node) (result Assignment, err error) {
	if len(q.Pod.Requests) == 0 {
		return Assignment{Pod: q.Pod}, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s, question := r.scorers[0], q.questions[0]
	err = r.withView(s, q, node, func(slot uint32) (err error) {
		if err := s.begin(question); err != nil {
			return err
		}
		if result.Positions, result.Reason, err = s.Assign(s.query(question, []uint32{slot})); err != nil {
			return s.failed(question, err)
		}
		if result.Reason != "" {
			return nil
		}
		if result.Pod, err = verify(q.Pod, question.pod.Budgets, node, result.Positions); err != nil {
			return s.failed(question, s.Fault(err))
		}
		return nil
	})
	return result, err
}

func verify(pod *ledger.Pod, budgets []*abi.Budget, node *ledger.Node, positions []uint32) (*ledger.Pod, error) {
	allocation, err := node.Allocate(pod, positions)
	if err != nil {
		return nil, err
	}
	held := pod.Holding(allocation)
	for _, budget := range budgets {
		if took := held.ChargeOn(node)[budget.Vendor].MemoryMiB; took > budget.MemoryMib {
			return nil, fmt.Errorf("it named cards with %d MiB, but the ResourceQuota leaves %d", took, budget.MemoryMib)
		}
	}
	return held, nil
}
