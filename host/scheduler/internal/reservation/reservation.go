// Package reservation is the table of room that is kept for waiting workloads. Every entry expires.
package reservation

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/apis/scheduling"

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
)

// An Owner is a workload.
type Owner struct {
	ID string
	// Name is as users know it, such as "pod team/train-0".
	Name     string
	Quota    string
	Priority int32
	IsGroup  bool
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

	expiry timer.Timer
}

// holds reports whether the room is kept from a workload. What a quota takes back is kept from other quotas whatever
// their priority, or a borrower that matters more would take it again at once.
func (r *Reservation) holds(from Owner) bool {
	return r.ID != from.ID &&
		(r.Priority >= from.Priority || r.Reason == Reclaim && r.Quota != from.Quota && from.Priority < scheduling.SystemCriticalPriority)
}

// A Table belongs to one goroutine, except for its metrics.
type Table struct {
	prometheus.Collector
	gauge  *prometheus.GaugeVec
	timers *timer.Timers
	ended  func(r *Reservation, expired bool)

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

// NewTable returns a table that calls ended after a reservation has left it.
func NewTable(timers *timer.Timers, ended func(r *Reservation, expired bool)) *Table {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "inlay_reservations", Help: "Workloads for which room is kept."}, []string{"reason"})
	t := &Table{
		Collector: gauge, gauge: gauge, timers: timers, ended: ended,
		byOwner: map[string]*Reservation{}, byNode: index{}, byQuota: index{}, counts: map[Reason]int{},
	}
	for _, reason := range []Reason{Preemption, Reclaim, Overtaken, Replacement} {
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
	t.Release(r.ID)
	t.byOwner[r.ID] = r
	t.byQuota.add(r.Quota, r)
	for _, room := range r.Rooms {
		t.byNode.add(room.Node, r)
	}
	t.count(r.Reason, +1)
	t.timers.Set(&r.expiry, r.Until, func() { t.remove(r, true) })
}

// Extend adds a room to a reservation that is in the table.
func (t *Table) Extend(r *Reservation, room Room) {
	r.Rooms = append(r.Rooms, room)
	t.byNode.add(room.Node, r)
}

// Release ends a workload's reservation, if it has one.
func (t *Table) Release(id string) {
	if r := t.byOwner[id]; r != nil {
		t.remove(r, false)
	}
}

func (t *Table) remove(r *Reservation, expired bool) {
	delete(t.byOwner, r.ID)
	t.byQuota.remove(r.Quota, r)
	for _, room := range r.Rooms {
		t.byNode.remove(room.Node, r)
	}
	t.count(r.Reason, -1)
	t.timers.Stop(&r.expiry)
	t.ended(r, expired)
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
		if !r.holds(from) {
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
		if r.holds(from) {
			rooms = append(rooms, r.Rooms...)
		}
	}
	return rooms
}
