// Package queue holds the workloads that wait, and decides which is worth an attempt next.
//
// Trying every workload after every change would cost an attempt each. So refused workloads wait in classes whose
// members would all get the same answer, and each class names the changes that could alter it. After such a change
// the members are tried in order until one is refused again.
package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/indexheap"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
)

// A Rank is a workload's place in line.
type Rank struct {
	// Restored is set for one attempt if an earlier scheduler may have been making room for the workload.
	Restored bool
	// Tier and Key are the queue policy's.
	Tier int64
	// Incomplete is set for a group whose other members hold cards already.
	Incomplete bool
	Key        float64
	// Arrival breaks ties, so no two workloads have the same.
	Arrival uint64
	// Variant has no part in the order. Workloads in which it differs are never in one class.
	Variant int64
}

// Compare returns less than 0 if r goes first.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(trueFirst(r.Restored, other.Restored), cmp.Compare(other.Tier, r.Tier), trueFirst(r.Incomplete, other.Incomplete),
		cmp.Compare(r.Key, other.Key), cmp.Compare(r.Arrival, other.Arrival))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// An Entry is a workload's part in a queue whose refusals are described by R.
type Entry[R any] struct {
	ID    string
	pods  int
	rank  Rank
	class *class[R]
}

// Queued reports whether the workload has been added, and neither popped nor removed since.
func (e *Entry[R]) Queued() bool { return e.class != nil }

// Rank returns the workload's place as it was last given.
func (e *Entry[R]) Rank() Rank { return e.rank }

// A Topic names a kind of change.
type Topic string

// The topics that the queue itself acts on.
const (
	// Room is for refusals that Wait.Helps may overturn.
	Room Topic = "room"
	// anyChange is for those whose Wait.Recheck has passed.
	anyChange Topic = "any change"
)

// A Wait says when a refused workload is to be tried again.
type Wait[R any] struct {
	// Class is equal for workloads that always get the same answer. With "" the workload is like no other.
	Class   string
	Refusal R
	Topics  []Topic
	// Helps reports whether a node as it is now may change the answer for a member. It may err only by saying yes.
	Helps func(id, node string) bool
	// Retry is when to try again in any case, and Recheck from when on any change will do. Either may be zero.
	Retry, Recheck time.Time
	// NotBefore holds the workload back whatever changes.
	NotBefore time.Time
	// Cost is how long the attempt took, if a change is often in vain. Such attempts get about a tenth of the loop's time.
	Cost time.Duration
}

type name struct {
	class   string
	variant int64
}

type class[R any] struct {
	Wait[R]
	// members are in order, and never none.
	members []*Entry[R]
	// due is set if the first member is to be tried. So it is if one of the freed nodes still helps.
	due   bool
	freed []string
	// changes is the queue's count as of the refusal.
	changes  uint64
	position indexheap.Position
	timer    timer.Timer
}

func (c *class[R]) Before(other *class[R]) bool {
	return c.members[0].rank.Compare(other.members[0].rank) < 0
}

func (c *class[R]) Position() *indexheap.Position { return &c.position }

func (c *class[R]) helps(node string) bool { return c.Helps(c.members[0].ID, node) }

func (c *class[R]) find(e *Entry[R]) int {
	at, _ := slices.BinarySearchFunc(c.members, e, func(a, b *Entry[R]) int { return a.rank.Compare(b.rank) })
	return at
}

// A Queue belongs to one goroutine.
type Queue[R any] struct {
	timers *timer.Timers
	ready  indexheap.Heap[*class[R]]
	named  map[name]*class[R]
	topics map[Topic]map[*class[R]]struct{}
	// freed holds the nodes that the classes have yet to be shown.
	freed   []string
	changes uint64
	costly  int
	pods    int
}

// New returns an empty queue.
func New[R any](timers *timer.Timers) *Queue[R] {
	return &Queue[R]{timers: timers, named: map[name]*class[R]{}, topics: map[Topic]map[*class[R]]struct{}{}}
}

// Add has a new or changed workload tried in its turn, though not before an earlier refusal allows.
func (q *Queue[R]) Add(e *Entry[R], rank Rank, pods int) {
	c := &class[R]{members: []*Entry[R]{e}, due: true}
	if e.class != nil {
		c.NotBefore = e.class.NotBefore
		q.Remove(e)
	}
	e.rank, e.pods, e.class, q.pods = rank, pods, c, q.pods+pods
	q.schedule(c)
}

// Remove does nothing for a workload that is not queued.
func (q *Queue[R]) Remove(e *Entry[R]) {
	c := e.class
	if c == nil {
		return
	}
	e.class, q.pods = nil, q.pods-e.pods
	if len(c.members) == 1 {
		q.ready.Remove(c)
		q.timers.Stop(&c.timer)
		q.unsubscribe(c)
		delete(q.named, name{c.Class, e.rank.Variant})
		return
	}
	if at := c.find(e); at > 0 {
		c.members = slices.Delete(c.members, at, at+1)
		return
	}
	c.members[0], c.members = nil, c.members[1:]
	if c.position > 0 {
		q.ready.Put(c)
	}
}

// Pop takes out the first workload that is worth an attempt, or returns nil.
func (q *Queue[R]) Pop() *Entry[R] {
	q.showFreed()
	for c := q.ready.First(); c != nil; c = q.ready.First() {
		// Those that were ahead may have taken the room.
		for !c.due && len(c.freed) > 0 && !c.helps(c.freed[0]) {
			c.freed = c.freed[1:]
		}
		if c.due || len(c.freed) > 0 {
			first := c.members[0]
			q.Remove(first)
			return first
		}
		q.schedule(c)
	}
	return nil
}

// Move gives a queued workload another place in line, without having it tried sooner than the rest of its class.
func (q *Queue[R]) Move(e *Entry[R], rank Rank) {
	c := e.class
	if len(c.members) == 1 && (c.Class == "" || rank.Variant == e.rank.Variant) {
		e.rank = rank
		if c.position > 0 {
			q.ready.Put(c)
		}
		return
	}
	q.Remove(e)
	e.rank = rank
	to := q.named[name{c.Class, rank.Variant}]
	if to == nil {
		to = &class[R]{changes: c.changes}
		q.await(to, c.Wait, rank.Variant)
	}
	if to != c {
		to.due, to.freed = to.due || c.due, append(slices.Clip(to.freed), c.freed...)
	}
	q.join(to, e)
}

// Park puts back a workload that has just been popped and refused. That settles its whole class.
func (q *Queue[R]) Park(e *Entry[R], rank Rank, wait Wait[R]) {
	const longestPause = 10 * time.Second
	e.rank = rank
	c, now := q.named[name{wait.Class, e.rank.Variant}], q.timers.Now()
	if c == nil {
		c = &class[R]{}
	}
	// A stream of new members must not put off the others' retry.
	if c.Retry.After(now) && (wait.Retry.IsZero() || c.Retry.Before(wait.Retry)) {
		wait.Retry = c.Retry
	}
	if until := now.Add(min(9*wait.Cost*time.Duration(q.costly+1), longestPause)); until.After(now) && until.After(wait.NotBefore) {
		wait.NotBefore = until
	}
	wait.Topics = append(slices.Clip(wait.Topics), everything)
	if wait.Helps != nil {
		wait.Topics = append(wait.Topics, Room)
	}
	q.unsubscribe(c)
	q.await(c, wait, e.rank.Variant)
	c.due, c.freed, c.changes = false, nil, q.changes
	q.join(c, e)
}

func (q *Queue[R]) await(c *class[R], wait Wait[R], variant int64) {
	c.Wait, c.Topics = wait, slices.Clip(wait.Topics)
	if c.Class != "" {
		q.named[name{c.Class, variant}] = c
	}
	for _, topic := range c.Topics {
		q.subscribe(c, topic)
	}
	if c.Cost > 0 {
		q.costly++
	}
}

func (q *Queue[R]) join(c *class[R], e *Entry[R]) {
	e.class, q.pods, c.members = c, q.pods+e.pods, slices.Insert(c.members, c.find(e), e)
	q.schedule(c)
}

// schedule makes a class ready, or else sets its timer.
func (q *Queue[R]) schedule(c *class[R]) {
	now := q.timers.Now()
	passed := func(at time.Time) bool { return !at.IsZero() && !at.After(now) }
	if passed(c.Recheck) {
		c.Recheck, c.due, c.Topics = time.Time{}, c.due || c.changes != q.changes, append(c.Topics, anyChange)
		q.subscribe(c, anyChange)
	}
	c.due = c.due || passed(c.Retry)
	woken, next := c.due || len(c.freed) > 0, c.Retry
	switch {
	case woken && !c.NotBefore.After(now):
		q.timers.Stop(&c.timer)
		q.ready.Put(c)
		return
	case woken:
		next = c.NotBefore
	case next.IsZero() || !c.Recheck.IsZero() && c.Recheck.Before(next):
		next = c.Recheck
	}
	q.ready.Remove(c)
	q.timers.Stop(&c.timer)
	if !next.IsZero() {
		q.timers.Set(&c.timer, next, func() { q.schedule(c) })
	}
}
