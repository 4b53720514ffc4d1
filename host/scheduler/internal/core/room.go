package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/evict"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A remedy is what has been done about a workload's lack of room, or why nothing can be.
type remedy struct{ kind, note string }

func (r *remedy) add(reason reservation.Reason, kind, format string, args ...any) {
	if r.note != "" {
		r.note += ". "
	}
	r.kind, r.note = r.kind+string(reason)+kind, r.note+string(reason)+": "+fmt.Sprintf(format, args...)
}

// makeRoom moves pods, or takes back what the workload's quota has lent, or preempts, or keeps room from pods that overtake it.
// It does each only if all of the workload then fits. It returns a test for the pods that it might evict another time, or nil.
func (c *Core) makeRoom(t *txn.Txn, w *workload, r *refusal) func(*ledger.Pod) bool {
	if kept := c.Reservations.Of(w.ID); kept.Evicts() {
		if t.StillHolds(kept) {
			r.remedy = w.remedy
			c.recheck(w, r)
			return nil
		}
		c.Reservations.Release(w.ID)
	}
	// A broken group has its lost member's room, and lets go long before others would end.
	broken := w.group != nil && w.group.Broken() && !w.finishing
	outwaits := r.obstacle == abi.Obstacle_OBSTACLE_ROOM && c.decision(w.ID).GetKeep() != abi.Keep_KEEP_NOTHING && !broken
	if !outwaits {
		c.releaseRoom(w)
	}

	mayEvict := !slices.ContainsFunc(t.Pods, func(pod *corev1.Pod) bool { return !c.Framework.MayEvict(pod) })
	if mayEvict && c.move(t, w, r) {
		w.remedy, w.rechecks = r.remedy, 0
		c.recheck(w, r)
		return nil
	}
	entitled := mayEvict && c.Reclaim != Off && c.Quotas.Entitled(t.Admission)
	lower := mayEvict && c.Quotas.MayPreempt(t.Admission) && c.Ledger.HasPodBelow(t.Priority)
	if !entitled {
		w.entitledAt = time.Time{}
	}
	switch {
	case entitled && c.holdReclaim(t, w, r):
		return nil
	case (entitled || lower || outwaits) && c.Loop.Now().Before(w.searchAt):
		r.remedy, r.expectedStart, r.Retry = w.remedy, w.expectedStart, w.searchAt
		return nil
	}
	started := c.Loop.Now()
	defer func() { w.remedy = r.remedy }()
	if entitled && c.reclaim(t, w, r) || lower && c.preempt(t, w, r) {
		w.rechecks = 0
		c.recheck(w, r)
		return nil
	}
	if entitled || lower {
		c.recheck(w, r)
	}
	if !lower && mayEvict && !t.IsGroup {
		where := ""
		if t.Admission.Named() {
			where = " in its quota"
		}
		r.remedy.add(reservation.Preemption, "", "no pod has a lower priority%s", where)
	}
	if outwaits {
		c.outwait(t, w, r)
	}
	if kept := c.Reservations.Of(w.ID); kept != nil && kept.Reason == reservation.Overtaken {
		r.remedy.add(kept.Reason, "", "room is kept for it while %d pods end", len(kept.Awaited))
		c.Quotas.Watch(t.Admission)
	}
	// A search that evicts nobody gets about a tenth of the loop's time.
	w.searchAt = started.Add(10 * c.Loop.Since(started))
	if !mayEvict || t.Admission.Refused() && !entitled && !lower {
		return nil
	}
	priority := t.Priority
	return func(pod *ledger.Pod) bool { return entitled || pod.Priority < priority }
}

// recheck has a workload tried again after any change, ever more seldom.
func (c *Core) recheck(w *workload, r *refusal) {
	const first, longest = time.Second, 64 * time.Second
	if r.Recheck.IsZero() {
		w.rechecks++
	}
	r.Recheck = c.Loop.Now().Add(backOff(first, longest, w.rechecks))
}

// holdReclaim reports whether a workload that may take something back must wait with that.
func (c *Core) holdReclaim(t *txn.Txn, w *workload, r *refusal) bool {
	now := c.Loop.Now()
	if w.entitledAt.IsZero() {
		w.entitledAt = now
	}
	// A nomination shows that an earlier scheduler has waited.
	if due := w.entitledAt.Add(c.ReclaimDelay); c.Reclaim == On && now.Before(due) && t.Pods[0].Status.NominatedNodeName == "" {
		r.Retry = due
		r.remedy.add(reservation.Reclaim, "delay", "lent capacity is taken back after %v", c.ReclaimDelay)
	} else if due := c.Evictor.ReclaimAt(); c.Reclaim == On && now.Before(due) {
		r.Retry = due
		r.remedy.add(reservation.Reclaim, "rate", "lent capacity is taken back at %g pods a second", c.ReclaimRate)
	}
	return r.remedy.note != ""
}

func (c *Core) reclaim(t *txn.Txn, w *workload, r *refusal) bool {
	const mostNames = 10
	if !t.MakeRoom(c.victimRules(c.Evicting(abi.Purpose_PURPOSE_RECLAIM, t.Admission, t.Priority), t.Owner, r)) {
		r.remedy.add(reservation.Reclaim, "none", "no borrower can be evicted where that would let it run")
		return false
	}
	kept := t.Reserve(reservation.Reclaim)
	victims := c.staying(kept.Awaited)
	if c.Reclaim == On {
		r.remedy.add(kept.Reason, "", "taking back capacity that quota %s has lent, from %d pods", t.Quota, len(victims))
		c.evictFor(w, kept, evict.Reclaim, fmt.Sprintf("Evicted so that quota %s gets back capacity that it had lent, for %s", t.Quota, t.Name))
		return true
	}
	var names []string
	for _, pod := range victims[:min(len(victims), mostNames)] {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	slices.Sort(names)
	note := fmt.Sprintf("quota %s would take back what it has lent by evicting %d pods, first [%s]", t.Quota, len(victims), strings.Join(names, " "))
	r.remedy.add(kept.Reason, "preview", "%s", note)
	c.Recorder.Eventf(t.Pods[0], nil, corev1.EventTypeNormal, "QuotaReclaimPreview", "Reclaim", "%s", note)
	c.Evictor.Previewed(len(victims))
	return false
}

func (c *Core) preempt(t *txn.Txn, w *workload, r *refusal) bool {
	if !t.MakeRoom(c.victimRules(c.Evicting(abi.Purpose_PURPOSE_PREEMPT, t.Admission, t.Priority), t.Owner, r)) {
		framework.Preempted(0)
		r.remedy.add(reservation.Preemption, "none", "no less important pod can be evicted where that would let it run")
		return false
	}
	kept := t.Reserve(reservation.Preemption)
	victims := len(c.staying(kept.Awaited))
	framework.Preempted(victims)
	if victims > 0 {
		r.remedy.add(kept.Reason, "", "evicting %d less important pods", victims)
	} else {
		r.remedy.add(kept.Reason, "", "waiting for %d pods that are ending", len(kept.Awaited))
	}
	c.evictFor(w, kept, evict.Preempt, "Preempted by "+t.Name)
	return true
}

func (c *Core) staying(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), c.Evictor.Leaving)
}

// evictFor keeps room until the last victim counts as stuck. The workload then looks for others.
func (c *Core) evictFor(w *workload, kept *reservation.Reservation, purpose evict.Purpose, why string) {
	kept.Until = c.Loop.Now().Add(time.Second)
	for _, pod := range kept.Awaited {
		if deadline := c.Evictor.Deadline(pod); deadline.After(kept.Until) {
			kept.Until = deadline
		}
	}
	c.Reservations.Put(kept)
	victims := c.staying(kept.Awaited)
	c.Evictor.Evict(c.ctx, purpose, victims, why, func() {
		c.noteLoss(victims)
		if c.Reservations.Of(w.ID) == kept {
			c.Reservations.Release(w.ID)
			c.enqueue(w)
		}
	})
}

func (c *Core) roomReleased(node string) {
	c.NodeFreed(node)
	// What was kept in a quota is free too.
	c.quotaUse--
}

func (c *Core) reservationExpired(r *reservation.Reservation) {
	if r.Reason == reservation.Moved {
		c.dropPlace(controllerOf(r.Rooms[0].Pod.Object()), func(p *place) bool { return p.kept == r })
	}
	if w := c.workloads[r.ID]; w != nil && w.Queued() {
		c.enqueue(w)
	}
}

// revoke brings the quotas that have been over their runtime for too long back within it, now and at each interval.
func (c *Core) revoke(interval time.Duration) {
	c.Loop.After(interval, func() { c.revoke(interval) })
	for _, name := range c.Quotas.Overdue() {
		for _, pods := range c.Revocable(name, c.victimRules(c.Evicting(abi.Purpose_PURPOSE_REVOKE, nil, 0), reservation.Owner{}, nil)) {
			c.Evictor.Evict(c.ctx, evict.Revoke, pods, fmt.Sprintf("Evicted because quota %s uses more than its runtime", name), func() { c.noteLoss(pods) })
		}
	}
}
