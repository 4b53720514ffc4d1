// Package timer holds everything that the scheduling loop has put off. Nothing fires by itself: the loop asks what is
// due, so the same code runs on the wall clock and in virtual time.
package timer

import (
	"cmp"
	"time"

	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/indexheap"
)

// Timers belongs to one goroutine.
type Timers struct {
	clock.PassiveClock
	pending indexheap.Heap[*Timer]
	set     uint64
}

// A Timer is not set at first.
type Timer struct {
	at       time.Time
	order    uint64
	fire     func()
	position indexheap.Position
}

// Before implements indexheap.Item.
func (t *Timer) Before(other *Timer) bool {
	return cmp.Or(t.at.Compare(other.at), cmp.Compare(t.order, other.order)) < 0
}

// Position implements indexheap.Item.
func (t *Timer) Position() *indexheap.Position { return &t.position }

// Pending reports whether the timer is set and has not fired.
func (t *Timer) Pending() bool { return t.position > 0 }

// Set replaces whatever the timer was set to.
func (s *Timers) Set(t *Timer, at time.Time, fire func()) {
	s.set++
	t.at, t.order, t.fire = at, s.set, fire
	s.pending.Put(t)
}

// After calls fire once, after a while.
func (s *Timers) After(d time.Duration, fire func()) { s.Set(&Timer{}, s.Now().Add(d), fire) }

// Stop does nothing to a timer that is not pending.
func (s *Timers) Stop(t *Timer) { s.pending.Remove(t) }

// Next returns when the first timer is due, or the zero time.
func (s *Timers) Next() time.Time {
	if first := s.pending.First(); first != nil {
		return first.at
	}
	return time.Time{}
}

// Fire runs the timers that are due, in order.
func (s *Timers) Fire() {
	now := s.Now()
	for t := s.pending.First(); t != nil && !t.at.After(now); t = s.pending.First() {
		s.pending.Remove(t)
		t.fire()
	}
}
