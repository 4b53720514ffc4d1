// Package wake decides when a refused pod is worth another attempt.
//
// Waking every waiting pod whenever something is freed would cost an attempt each. Instead each freed place
// passes a baton: it wakes the most important pod that may fit, and when that pod's attempt is over, the next,
// until no pod that has not seen the change may fit.
package wake

import (
	"container/list"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/bell"
)

// patience is how long a place waits for the pod it woke, which the queue may be holding back.
const patience = 250 * time.Millisecond

// A Place is where room has been made: a node, a namespace's quota, or the plugins' minds.
type Place struct {
	Node, Namespace string
	// Swapped is set if the plugins have changed, and Told if those that follow placed pods have news.
	Swapped, Told bool
}

// A Ticket orders attempts and changes.
type Ticket uint64

// A Waiter is a refused pod.
type Waiter struct {
	Pod *ledger.Pod
	// Group is equal for pods to which every place looks the same, and which have the same priority.
	Group string
	// Limited is set if a quota played a part in the refusal.
	Limited bool
	// Vetoed is set if a plugin that follows placed pods did.
	Vetoed bool
	// Conclusive is set if the plugins refused every node, as they would have for all of the group.
	Conclusive bool
	// Seen was taken before the attempt read the ledger.
	Seen Ticket

	element *list.Element
}

// A Waker is safe for concurrent use.
type Waker struct {
	mayFit   func(Place) func(*Waiter) bool
	activate func(*corev1.Pod)
	signal   bell.Bell

	mu      sync.Mutex
	now     Ticket
	freedAt map[Place]Ticket
	// open holds the places that may have room for a waiter, each with the pod that it last woke.
	open    map[Place]baton
	holders map[types.UID]Place
	waiters map[types.UID]*Waiter
	groups  map[string]*group
}

// A group is in the order of its pods' last attempts. All of them may as well have had one at settled.
type group struct {
	list.List
	settled Ticket
}

type baton struct {
	holder types.UID
	until  time.Time
}

// New returns a waker. mayFit returns a test for a place as it is now, which may err only by saying yes.
func New(mayFit func(Place) func(*Waiter) bool, activate func(*corev1.Pod)) *Waker {
	return &Waker{
		mayFit: mayFit, activate: activate, signal: bell.New(),
		freedAt: map[Place]Ticket{}, open: map[Place]baton{}, holders: map[types.UID]Place{},
		waiters: map[types.UID]*Waiter{}, groups: map[string]*group{},
	}
}

// Begin notes that a pod's attempt is starting.
func (w *Waker) Begin(uid types.UID) Ticket {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove(uid)
	return w.now
}

// Wait ends an attempt with a refusal.
func (w *Waker) Wait(waiter *Waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	uid := waiter.Pod.Object.UID
	w.remove(uid)
	g := w.groups[waiter.Group]
	if g == nil {
		g = &group{}
		w.groups[waiter.Group] = g
	}
	if waiter.element = g.PushBack(waiter); waiter.Conclusive {
		g.settled = waiter.Seen
	}
	w.waiters[uid] = waiter
	if waiter.Seen < w.now {
		for place, at := range w.freedAt {
			if at > waiter.Seen {
				w.reopen(place)
			}
		}
	}
	w.passBaton(uid)
}

// Done notes that a pod does not wait: it has been placed or deleted, or it waits for something else.
func (w *Waker) Done(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove(uid)
	w.passBaton(uid)
}

// Freed notes a change that has been applied.
func (w *Waker) Freed(place Place) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.now++
	w.freedAt[place] = w.now
	if len(w.waiters) > 0 {
		w.reopen(place)
	}
}

// Forget drops a place that no longer exists.
func (w *Waker) Forget(place Place) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.freedAt, place)
}

func (w *Waker) reopen(place Place) {
	if _, open := w.open[place]; !open {
		w.open[place] = baton{}
	}
	w.signal.Ring()
}

func (w *Waker) passBaton(uid types.UID) {
	if place, holds := w.holders[uid]; holds {
		delete(w.holders, uid)
		w.open[place] = baton{}
		w.signal.Ring()
	}
}

func (w *Waker) remove(uid types.UID) {
	if waiter := w.waiters[uid]; waiter != nil {
		delete(w.waiters, uid)
		group := w.groups[waiter.Group]
		if group.Remove(waiter.element); group.Len() == 0 {
			delete(w.groups, waiter.Group)
		}
	}
}

// Run wakes pods until ctx ends.
func (w *Waker) Run(ctx context.Context) {
	var timeout <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.signal:
		case <-timeout:
		}
		pods, waiting := w.round(time.Now())
		for _, pod := range pods {
			w.activate(pod)
		}
		if timeout = nil; waiting {
			timeout = time.After(patience)
		}
	}
}

// round picks a pod for each open place whose baton is free, and reports whether any place stays open.
func (w *Waker) round(now time.Time) (pods []*corev1.Pod, waiting bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for place, last := range w.open {
		if now.Before(last.until) {
			continue
		}
		delete(w.holders, last.holder)
		next := w.next(place)
		if next == nil {
			delete(w.open, place)
			continue
		}
		pod := next.Pod.Object
		w.remove(pod.UID)
		w.open[place], w.holders[pod.UID] = baton{holder: pod.UID, until: now.Add(patience)}, place
		pods = append(pods, pod)
	}
	return pods, len(w.open) > 0
}

func (w *Waker) next(place Place) *Waiter {
	var best *Waiter
	mayFit := w.mayFit(place)
	for _, group := range w.groups {
		// If its first pod has seen the change, all have.
		first := group.Front().Value.(*Waiter)
		if max(first.Seen, group.settled) < w.freedAt[place] && (best == nil || before(first.Pod, best.Pod)) && mayFit(first) {
			best = first
		}
	}
	return best
}

func before(a, b *ledger.Pod) bool {
	if a.Priority != b.Priority {
		return a.Priority > b.Priority
	}
	return a.Object.CreationTimestamp.Before(&b.Object.CreationTimestamp)
}
