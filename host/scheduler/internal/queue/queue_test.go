package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
)

type rig struct {
	*Queue[string]
	clock   *clocktesting.FakePassiveClock
	entries map[string]*Entry[string]
}

func newRig() *rig {
	clock := clocktesting.NewFakePassiveClock(time.Unix(1e9, 0))
	return &rig{New[string](&timer.Timers{PassiveClock: clock}), clock, map[string]*Entry[string]{}}
}

func (r *rig) add(id string, rank Rank) {
	r.entries[id], rank.Arrival = &Entry[string]{ID: id}, uint64(len(r.entries))
	r.Add(r.entries[id], rank, 1)
}

func (r *rig) park(wait Wait[string], ids ...string) {
	for _, id := range ids {
		r.add(id, Rank{})
		r.Park(r.Pop(), r.entries[id].Rank(), wait)
	}
}

func (r *rig) pass(d time.Duration) {
	r.clock.SetTime(r.clock.Now().Add(d))
	r.timers.Fire()
}

func (r *rig) popAll() (ids []string) {
	for e := r.Pop(); e != nil; e = r.Pop() {
		ids = append(ids, e.ID)
	}
	return ids
}

func TestTheOrder(t *testing.T) {
	r := newRig()
	r.add("first to come", Rank{})
	r.add("second to come", Rank{})
	r.add("small key", Rank{Key: -1})
	r.add("incomplete", Rank{Incomplete: true, Key: 9})
	r.add("high tier", Rank{Tier: 1, Key: 9})
	r.add("restored", Rank{Restored: true, Tier: -1})
	require.Equal(t, []string{"restored", "high tier", "incomplete", "small key", "first to come", "second to come"}, r.popAll())
	require.True(t, r.Empty())
}

func TestOneRefusalSettlesAClass(t *testing.T) {
	r, wait := newRig(), Wait[string]{Class: "alike", Topics: []Topic{"quota"}}
	r.park(wait, "a", "b", "c")
	r.Notify("volumes", nil)
	require.Nil(t, r.Pop())

	r.Notify("quota", nil)
	require.Equal(t, "a", r.Pop().ID)
	b := r.Pop()
	r.Park(b, b.Rank(), wait)
	require.Nil(t, r.Pop())
	ready, heldBack, refused := r.Counts()
	require.Equal(t, []int{0, 0, 2}, []int{ready, heldBack, refused})
}

func TestAFreedNodeWakesWorkloadsOnlyWhileItHelps(t *testing.T) {
	r, free := newRig(), map[string]bool{"m": true}
	r.park(Wait[string]{Class: "alike", Helps: func(_, node string) bool { return free[node] }}, "a", "b")
	r.NodeFreed("n")
	require.Nil(t, r.Pop())
	r.NodeFreed("m")
	require.Equal(t, "a", r.Pop().ID)
	free["m"] = false
	require.Nil(t, r.Pop())
}

func TestNewMembersDoNotPutOffARetry(t *testing.T) {
	r := newRig()
	for _, id := range []string{"a", "b"} {
		r.park(Wait[string]{Class: "alike", Retry: r.clock.Now().Add(time.Minute)}, id)
		require.Nil(t, r.Pop())
		r.pass(30 * time.Second)
	}
	require.Equal(t, []string{"a", "b"}, r.popAll())
}

func TestARecheckNeedsItsTimeAndAChange(t *testing.T) {
	r := newRig()
	r.park(Wait[string]{Recheck: r.clock.Now().Add(time.Second)}, "early")
	r.Changed()
	r.park(Wait[string]{Recheck: r.clock.Now().Add(time.Second)}, "late")
	require.Nil(t, r.Pop())
	r.pass(time.Second)
	require.Equal(t, []string{"early"}, r.popAll())
	r.Changed()
	require.Equal(t, []string{"late"}, r.popAll())
}

func TestACostlyAttemptGetsATenthOfTheTime(t *testing.T) {
	r := newRig()
	r.park(Wait[string]{Cost: 100 * time.Millisecond}, "a")
	r.NotifyAll()
	r.pass(899 * time.Millisecond)
	require.Nil(t, r.Pop())
	r.pass(time.Millisecond)
	require.Equal(t, []string{"a"}, r.popAll())
}

func TestAMoveChangesThePlaceAndWakesNobody(t *testing.T) {
	r := newRig()
	r.park(Wait[string]{Class: "alike"}, "a", "b", "c")
	r.Move(r.entries["c"], Rank{Key: -2, Arrival: 2})
	r.Move(r.entries["b"], Rank{Key: -1, Arrival: 1, Variant: 1})
	require.Nil(t, r.Pop())
	r.NotifyAll()
	require.Equal(t, []string{"c", "b", "a"}, r.popAll())
}
