package txn

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
)

// A standIn is the pod that a mover's controller is expected to make.
type standIn struct {
	*Member
	// Owner yields to every reservation but the waiting workload's own, which the moves replace.
	reservation.Owner
	admission *quota.Admission
}

// standInFor returns nil if the pod's quota would not take it back.
func (h *hunt) standInFor(mover *corev1.Pod) *standIn {
	if s, known := h.moving.standIns[mover.UID]; known {
		return s
	}
	object := claims.Successor(mover)
	pod, malformed := h.Ledger.Describe(object)
	s := &standIn{Member: &Member{Pod: pod, Query: rank.NewQuery(pod, nil)}, Owner: reservation.Owner{ID: h.ID, Quota: h.Quotas.QuotaOf(mover), Priority: math.MinInt32}}
	var err error
	s.admission, err = h.Quotas.Suppose(quota.Request{
		Pods: []*corev1.Pod{object}, Without: []*corev1.Pod{mover}, Reserved: func() []reservation.Room { return h.Reservations.InQuota(s.Owner) },
	})
	if malformed != nil || err != nil || s.admission.Refused() {
		s = nil
	}
	h.moving.standIns[mover.UID] = s
	return s
}

// rehouse finds places for pods that the transaction has evicted, beside its placements, and notes them as the moves. It
// leaves the transaction as it was. If it fails, it may name the pod that had no place.
func (h *hunt) rehouse(movers []*corev1.Pod) (refused types.UID, placed bool) {
	defer h.Rollback(h.Checkpoint())
	if len(h.Members) == 1 {
		h.show(h.Placements[0].Room)
	}
	var moves []Move
	for _, mover := range slices.SortedStableFunc(slices.Values(movers), func(a, b *corev1.Pod) int {
		return cmp.Compare(h.Ledger.PlacedPod(b.UID).Cost.Milli, h.Ledger.PlacedPod(a.UID).Cost.Milli)
	}) {
		room, found := h.placeStandIn(h.standInFor(mover))
		if !found {
			h.moving.hindered(NoPlace)
			return mover.UID, false
		}
		moves = append(moves, Move{mover, room})
	}
	if !h.quotasHold(moves) {
		h.moving.hindered(NoPlace)
		return "", false
	}
	h.moving.Moves = moves
	return "", true
}

// placeStandIn uses a transaction within the hunt's, since the pod has reservations and a quota of its own to respect. A
// plugin that fails on it does not fail the waiting workload.
func (h *hunt) placeStandIn(s *standIn) (room reservation.Room, found bool) {
	if s == nil {
		return room, false
	}
	inner := &Txn{
		Cluster: h.Cluster, Workload: Workload{Owner: s.Owner, Pods: []*corev1.Pod{s.Object()}}, ctx: h.ctx, Members: []*Member{s.Member},
		limits: s.admission, changed: h.changed,
	}
	h.places++
	if inner.Place(s.Member, framework.Where{Quiet: true}) != nil {
		return room, false
	}
	room = inner.Placements[0].Room
	h.undo = append(h.undo, func() { inner.Rollback(0) })
	h.show(room)
	return room, true
}

// show lets later searches see a placement that a transaction of one pod keeps to itself.
func (t *Txn) show(room reservation.Room) {
	before, hide := t.node(room.Node), t.Ledger.Preview(room.Pod, room.Node, room.Cost)
	t.changed[room.Node] = before.With(append(slices.Clip(before.Pods), room.Pod))
	t.undo = append(t.undo, func() {
		t.changed[room.Node] = before
		hide()
	})
}

// quotasHold reports whether there is room for the workload though the movers come back, and for them on their new cards.
func (h *hunt) quotasHold(moves []Move) bool {
	victims := h.victims
	h.victims = nil
	refusal := h.confirm(nil)
	h.victims = victims
	if refusal != nil {
		return false
	}
	requests, growth := map[string]*quota.Request{}, map[string][]Move{}
	for _, move := range moves {
		owner := h.moving.standIns[move.Mover.UID].Owner
		if requests[owner.Quota] == nil {
			kept := h.Reservations.InQuota(owner)
			for _, p := range h.Placements {
				kept = append(kept, p.Room)
			}
			requests[owner.Quota] = &quota.Request{Reserved: func() []reservation.Room { return kept }}
		}
		r := requests[owner.Quota]
		r.Pods, r.Costs, r.Without = append(r.Pods, move.Pod.Object()), append(r.Costs, move.Cost), append(r.Without, move.Mover)
		growth[move.Mover.Namespace] = append(growth[move.Mover.Namespace], move)
	}
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if admission, err := h.Quotas.Suppose(*requests[name]); err != nil || admission.Refused() {
			return false
		}
	}
	for _, moves := range growth {
		if !h.withinResourceQuotas(moves) {
			return false
		}
	}
	return true
}

// withinResourceQuotas checks what the movers of one namespace gain by going to larger cards.
func (h *hunt) withinResourceQuotas(moves []Move) bool {
	pods, gains := make([]*corev1.Pod, len(moves)), make([]ledger.Cost, len(moves))
	for i, move := range moves {
		old := h.Ledger.PlacedPod(move.Mover.UID).Cost
		pods[i], gains[i].Amounts = move.Mover, map[string]ledger.Amount{}
		for vendor, amount := range move.Cost.Amounts {
			gains[i].Amounts[vendor] = ledger.Amount{MemoryMiB: amount.MemoryMiB - old.Amounts[vendor].MemoryMiB}
		}
	}
	return h.ResourceQuotas.CheckAll(pods, gains) == ""
}
