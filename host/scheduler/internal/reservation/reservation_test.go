package reservation

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
)

type rig struct {
	*Table
	clock *clocktesting.FakePassiveClock
	heard []string
}

func newRig() *rig {
	r := &rig{clock: clocktesting.NewFakePassiveClock(time.Unix(1e9, 0))}
	r.Table = NewTable(&timer.Timers{PassiveClock: r.clock},
		func(node string) { r.heard = append(r.heard, node+" freed") }, func(gone *Reservation) { r.heard = append(r.heard, gone.ID+" expired") })
	return r
}

func (r *rig) put(reason Reason, nodes ...string) *Reservation {
	kept := &Reservation{Owner: Owner{ID: "owner", Quota: "a", Priority: 5}, Reason: reason, Until: r.clock.Now().Add(time.Minute)}
	for _, node := range nodes {
		kept.Rooms = append(kept.Rooms, Room{Node: node, Pod: &ledger.Pod{}})
	}
	r.Put(kept)
	return kept
}

func (r *rig) pass(d time.Duration) {
	r.clock.SetTime(r.clock.Now().Add(d))
	r.timers.Fire()
}

func TestFromWhomRoomIsKept(t *testing.T) {
	for name, test := range map[string]struct {
		reason Reason
		from   Owner
		kept   bool
	}{
		"its owner":                            {Preemption, Owner{ID: "owner"}, false},
		"an equal":                             {Preemption, Owner{Priority: 5}, true},
		"a higher priority":                    {Preemption, Owner{Priority: 6}, false},
		"a borrower of higher priority":        {Reclaim, Owner{Quota: "b", Priority: 6}, true},
		"a higher priority of the same quota":  {Reclaim, Owner{Quota: "a", Priority: 6}, false},
		"one of the cluster's own pods":        {Reclaim, Owner{Quota: "b", Priority: 6, Critical: true}, false},
		"one that ends while the room is lent": {Overtaken, Owner{Fills: 30 * time.Second}, false},
		"one that ends a second later":         {Overtaken, Owner{Fills: 31 * time.Second}, true},
	} {
		r := newRig()
		kept := r.put(test.reason, "n")
		r.Amend(kept, kept.Until, r.clock.Now().Add(30*time.Second))
		pods, _ := r.On("n", test.from)
		require.Equal(t, test.kept, len(pods) == 1, name)
	}
}

func TestEveryReservationExpires(t *testing.T) {
	r := newRig()
	r.put(Replacement, "m", "n")
	r.pass(time.Minute - time.Second)
	require.Len(t, r.InQuota(Owner{Quota: "a"}), 2)
	require.EqualValues(t, 1, testutil.ToFloat64(r.gauge.WithLabelValues("replacement")))
	r.pass(time.Second)
	require.Equal(t, []string{"m freed", "n freed", "owner expired"}, r.heard)
	require.Zero(t, r.Len()+len(r.byNode)+len(r.byQuota))
	require.Zero(t, testutil.ToFloat64(r.gauge.WithLabelValues("replacement")))
}

func TestANewReservationFreesOnlyWhatTheOldOneHadBesides(t *testing.T) {
	r := newRig()
	r.put(Overtaken, "m", "n")
	r.pass(30 * time.Second)
	r.put(Preemption, "n", "o")
	r.pass(59 * time.Second)
	require.Equal(t, []string{"m freed"}, r.heard)
	require.True(t, r.Of("owner").Evicts())
}
