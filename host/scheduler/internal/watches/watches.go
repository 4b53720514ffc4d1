// Package watches knows whether the scheduler still hears of changes to nodes, pods, claims and slices.
//
// An informer whose watch has failed waits up to a minute before it tries again, and says nothing meanwhile. A
// scheduler that went on would bind pods to nodes that are gone, and evict for room that is already free.
package watches

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

const (
	// grace is how long a watch may be away unremarked. The API server ends each one every few minutes.
	grace = 2 * time.Second
	poll  = 20 * time.Millisecond
)

var errBehind = errors.New("this scheduler has lost a watch of nodes, pods or devices, and has yet to catch up")

// A Resource is a kind of object whose watch matters.
type Resource int

// The resources.
const (
	Nodes Resource = iota
	Pods
	Claims
	Slices
	resources
)

// Watches is safe for concurrent use.
type Watches struct {
	client kubernetes.Interface

	mu sync.Mutex
	// lost is when each watch ended, or zero while it is open.
	lost [resources]time.Time
	// gaps counts the watches that came back late, and mended how many of those have been caught up with.
	gaps, mended int
	// versions has that of each object that has been handled, but for pods. It is nil for a resource that is not watched.
	versions [resources]map[types.UID]string
}

// New returns watches that are those opened through Client.
func New(client kubernetes.Interface) *Watches {
	return &Watches{client: client}
}

// opened returns what to call when that watch ends.
func (w *Watches) opened(r Resource) (ended func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.late(r) {
		w.gaps++
	}
	if w.versions[r] == nil {
		w.versions[r] = map[types.UID]string{}
	}
	lost, opened := w.lost[r], time.Now()
	w.lost[r] = time.Time{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		// client-go hands out a watch that ends at once in place of some errors, and that ends no outage.
		if lost.IsZero() || time.Since(opened) > grace/2 {
			lost = time.Now()
		}
		w.lost[r] = lost
	}
}

func (w *Watches) late(r Resource) bool { return !w.lost[r].IsZero() && time.Since(w.lost[r]) > grace }

// Check returns an error from when a watch has been away for too long until Run has caught up.
func (w *Watches) Check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.late(Nodes) || w.late(Pods) || w.late(Claims) || w.late(Slices) || w.mended < w.gaps {
		return errBehind
	}
	return nil
}

// Await blocks until Check passes or ctx ends.
func (w *Watches) Await(ctx context.Context) {
	if w.Check() == nil {
		return
	}
	klog.FromContext(ctx).Info("Placing no pod until its watches are back and have caught up")
	for w.Check() != nil && ctx.Err() == nil {
		time.Sleep(poll)
	}
}

// Run catches up after each gap, until ctx ends. A watch that is open again is not enough, since what it missed has
// yet to reach the handlers.
func (w *Watches) Run(ctx context.Context, handled func(pod types.UID) bool) {
	for tick := time.Tick(grace / 8); ctx.Err() == nil; {
		w.mu.Lock()
		gaps, due := w.gaps, w.mended < w.gaps && w.lost == [resources]time.Time{}
		w.mu.Unlock()
		if due && w.AwaitAll(ctx, Nodes, Slices, Claims) == nil && w.AwaitBoundPods(ctx, handled) == nil {
			w.mu.Lock()
			w.mended = gaps
			w.mu.Unlock()
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}
