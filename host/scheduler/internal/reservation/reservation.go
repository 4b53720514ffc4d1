// Package reservation is the table of room that is kept for waiting workloads. Every entry expires.
package reservation

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
)

// A Reason is why room is kept. It begins the note in the owner's condition.
type Reason string

// The reasons.
const (
	// Preemption and Reclaim keep the room that victims are leaving.
	Preemption Reason = "preemption"
	Reclaim    Reason = "reclaim"
	// Overtaken keeps room for a workload that has waited long, while the pods that are there end by themselves.
	Overtaken Reason = "overtaken"
	// Replacement keeps the room of a member that a running group has lost.
	Replacement Reason = "replacement"
	// Move keeps the room that pods are being moved out of, and Moved the new place of one of those.
	Move  Reason = "move"
	Moved Reason = "moved"
)

// An Owner is a workload.
type Owner struct {
	ID string
	// Name is as users know it, such as "pod team/train-0".
	Name     string
	Quota    string
	Priority int32
	IsGroup  bool
	// Critical is set for the cluster's own pods.
	Critical bool
	// Fills, unless 0, is for how long it is trusted to run at most in room that is lent.
	Fills time.Duration
}

// A Room is a pod as it will be on its node, with its cards.
type Room struct {
	Node string
	Pod  *ledger.Pod
	Cost ledger.Cost
}

// A Reservation is changed only by its table.
type Reservation struct {
	Owner
	Reason Reason
	Rooms  []Room
	// Awaited are the pods that must go before the owner fits.
	Awaited []*corev1.Pod
	Until   time.Time
	// LendUntil, unless zero, lets those use the room who would have ended by then.
	LendUntil time.Time

	expiry timer.Timer
}

// Evicts reports whether there is a reservation, and pods have been made to leave for it.
func (r *Reservation) Evicts() bool {
	return r != nil && (r.Reason == Preemption || r.Reason == Reclaim || r.Reason == Move || r.Reason == Moved)
}

// holds reports whether the room is kept from a workload. What a quota takes back is kept from other quotas whatever
// their priority, or a borrower that matters more would take it again at once. So is a moved pod's place, since they
// could not have preempted the pod.
func (t *Table) holds(r *Reservation, from Owner) bool {
	lent := from.Fills > 0 && !t.timers.Now().Add(from.Fills).After(r.LendUntil)
	owed := r.Reason == Reclaim || r.Reason == Moved
	return r.ID != from.ID && !lent && (r.Priority >= from.Priority || owed && r.Quota != from.Quota && !from.Critical)
}

// A Table belongs to one goroutine, except for its metrics.
type Table struct {
	prometheus.Collector
	gauge  *prometheus.GaugeVec
	timers *timer.Timers
	// freed is called for each node on which less is kept than before, and expired after a reservation has run out.
	freed   func(node string)
	expired func(*Reservation)

	byOwner         map[string]*Reservation
	byNode, byQuota index
	counts          map[Reason]int
}

// An index has each list in the order in which the reservations were made.
type index map[string][]*Reservation

func (x index) add(key string, r *Reservation) {
	if !slices.Contains(x[key], r) {
		x[key] = append(x[key], r)
	}
}

func (x index) remove(key string, r *Reservation) {
	x[key] = slices.DeleteFunc(x[key], func(other *Reservation) bool { return other == r })
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// NewTable returns an empty table.
func NewTable(timers *timer.Timers, freed func(node string), expired func(*Reservation)) *Table {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "inlay_reservations", Help: "Workloads for which room is kept."}, []string{"reason"})
	t := &Table{
		Collector: gauge, gauge: gauge, timers: timers, freed: freed, expired: expired,
		byOwner: map[string]*Reservation{}, byNode: index{}, byQuota: index{}, counts: map[Reason]int{},
	}
	for _, reason := range []Reason{Preemption, Reclaim, Overtaken, Replacement, Move, Moved} {
		t.count(reason, 0)
	}
	return t
}

func (t *Table) count(reason Reason, change int) {
	t.counts[reason] += change
	t.gauge.WithLabelValues(string(reason)).Set(float64(t.counts[reason]))
}

// Put replaces the owner's reservation, if it has one.
func (t *Table) Put(r *Reservation) {
	old := t.byOwner[r.ID]
	if old != nil {
		t.remove(old)
	}
	t.byOwner[r.ID] = r
	t.byQuota.add(r.Quota, r)
	for _, room := range r.Rooms {
		t.byNode.add(room.Node, r)
	}
	t.count(r.Reason, +1)
	t.expire(r)
	for i := 0; old != nil && i < len(old.Rooms); i++ {
		if room := old.Rooms[i]; r.Priority != old.Priority || !slices.ContainsFunc(r.Rooms, room.same) {
			t.freed(room.Node)
		}
	}
}

func (r Room) same(other Room) bool {
	return r.Node == other.Node && r.Pod.CPUMilli == other.Pod.CPUMilli && r.Pod.MemoryBytes == other.Pod.MemoryBytes &&
		slices.EqualFunc(r.Pod.Allocation, other.Pod.Allocation, slices.Equal)
}

func (t *Table) expire(r *Reservation) {
	t.timers.Set(&r.expiry, r.Until, func() { t.Release(r.ID); t.expired(r) })
}

// Amend gives a reservation that is in the table other times.
func (t *Table) Amend(r *Reservation, until, lendUntil time.Time) {
	lendsMore := lendUntil.After(r.LendUntil)
	r.Until, r.LendUntil = until, lendUntil
	t.expire(r)
	for i := 0; lendsMore && i < len(r.Rooms); i++ {
		t.freed(r.Rooms[i].Node)
	}
}

// Extend adds a room to a reservation that is in the table.
func (t *Table) Extend(r *Reservation, room Room) {
	r.Rooms = append(r.Rooms, room)
	t.byNode.add(room.Node, r)
}

// Release ends a workload's reservation, if it has one.
func (t *Table) Release(id string) {
	if r := t.byOwner[id]; r != nil {
		t.remove(r)
		for _, room := range r.Rooms {
			t.freed(room.Node)
		}
	}
}

func (t *Table) remove(r *Reservation) {
	delete(t.byOwner, r.ID)
	t.byQuota.remove(r.Quota, r)
	for _, room := range r.Rooms {
		t.byNode.remove(room.Node, r)
	}
	t.count(r.Reason, -1)
	t.timers.Stop(&r.expiry)
}

// Of returns a workload's reservation, or nil.
func (t *Table) Of(id string) *Reservation { return t.byOwner[id] }

// Len counts all reservations.
func (t *Table) Len() int { return len(t.byOwner) }

// Count counts the reservations with a reason.
func (t *Table) Count(reason Reason) int { return t.counts[reason] }

// On returns the pods for which a node is kept from a workload, and the oldest of their reservations.
func (t *Table) On(node string, from Owner) (pods []*ledger.Pod, oldest *Reservation) {
	for _, r := range t.byNode[node] {
		if !t.holds(r, from) {
			continue
		}
		if oldest == nil {
			oldest = r
		}
		for _, room := range r.Rooms {
			if room.Node == node {
				pods = append(pods, room.Pod)
			}
		}
	}
	return pods, oldest
}

// InQuota returns what is kept from a workload for others of its own quota.
func (t *Table) InQuota(from Owner) (rooms []Room) {
	for _, r := range t.byQuota[from.Quota] {
		if t.holds(r, from) {
			rooms = append(rooms, r.Rooms...)
		}
	}
	return rooms
}
