package core

import (
	"cmp"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// attempt starts a workload that the queue has yielded, or makes room for it if it may and parks it.
func (c *Core) attempt(w *workload) {
	now := c.Loop.Now()
	w.history.First, w.history.Last = cmp.Or(w.history.First, now), now
	w.restored = false
	described, ready := c.describe(w)
	if !ready {
		return
	}
	w.history.Attempts++
	t := c.Begin(c.ctx, described)
	refused := c.plan(t, w)
	if refused == nil && t.Commit() == nil {
		c.Framework.Decided(w.history)
		c.start(w, t.Placements)
		return
	}
	var r *refusal
	if t.Err() == nil {
		r = c.refuse(t, w, refused)
	}
	c.Framework.Decided(w.history)
	if err := t.Abort(); err != nil {
		r = c.failure(w, described.Pods[0], err)
	}
	c.park(w, r)
}

// describe returns the pods that are to be placed, or parks a workload that cannot be tried yet.
func (c *Core) describe(w *workload) (described txn.Workload, ready bool) {
	// A moved pod has had its turn.
	replaces := c.inherit(w)
	if d := c.decision(w.ID); d.GetHeld() && !replaces {
		reason := "it waits its turn: " + cmp.Or(d.Reason, "the queue policy holds it back")
		c.releaseRoom(w)
		c.park(w, &refusal{reason: reason, kind: reason, unusable: true, obstacle: cmp.Or(w.obstacle, abi.Obstacle_OBSTACLE_UNTRIED)})
		return described, false
	}
	if w.group == nil {
		described = c.ofPod(c.Latest[w.pod])
	} else if readiness := w.group.Readiness(c.Loop.Now()); len(readiness.Needed) > 0 {
		c.Owners.Refresh(readiness.Needed[0].UID, ownerLife)
		described = c.ofGroup(w.group, readiness.Needed)
	} else {
		r := &refusal{reason: readiness.Reason, kind: readiness.Reason, unusable: true}
		if !readiness.Short {
			r.Retry = readiness.Settles
		} else if w.counts == 0 {
			c.countAt(w, readiness.Settles)
		}
		w.history.Attempts++
		c.releaseRoom(w)
		c.park(w, r)
		return described, false
	}
	for _, pod := range described.Pods {
		if r := c.awaitClaims(pod); r != nil {
			c.park(w, r)
			return described, false
		}
		if plugin := c.Framework.Held(c.ctx, pod); plugin != "" {
			c.releaseRoom(w)
			c.park(w, &refusal{pod: pod, unusable: true, Wait: queue.Wait[*refusal]{Topics: []queue.Topic{queue.Topic(plugin)}}})
			return described, false
		}
	}
	return described, true
}

// plan leaves all of a workload placed in a transaction, or returns why it cannot.
func (c *Core) plan(t *txn.Txn, w *workload) *txn.Refusal {
	if err := c.declaration(t.Pods[0]).Problem; err != nil {
		return &txn.Refusal{Cause: txn.Malformed, Reason: err.Error()}
	}
	refused := t.Read()
	for _, m := range t.Members {
		if !c.counted.Has(m.Object().UID) {
			c.counted.Insert(m.Object().UID)
			c.Ranker.Arrive(m.Pod)
		}
	}
	if refused == nil {
		refused = t.Admit()
		c.Quotas.Decided(t.Admission)
	}
	if refused == nil {
		refused = t.Plan(w.resume)
	}
	if refused != nil {
		return refused
	}
	// Plugins in shadow mode are to hear only of the choices that hold.
	announce := func(p *txn.Placement, cards []uint32) {
		p.Attempt.Decided(p.Node, cards)
		c.Framework.Events.Chosen(p.Attempt, p.Node)
	}
	if (c.Ranker.HasShadows() || c.Framework.Events.Successes) && !t.Replay(announce) {
		return &txn.Refusal{Cause: txn.Unfinished, Reason: "the plugins changed their minds about " + t.Name}
	}
	return nil
}

// mayHaveHadRoom reports whether an earlier scheduler may have been keeping room for a workload. The members of a group
// have no nomination to show it, but only one that takes back its quota's need go before its turn.
func (c *Core) mayHaveHadRoom(w *workload) bool {
	if w.group == nil {
		return c.Latest[w.pod].Status.NominatedNodeName != ""
	}
	needed := w.group.Readiness(c.Loop.Now()).Needed
	if len(needed) == 0 {
		return false
	}
	t := c.Begin(c.ctx, c.ofGroup(w.group, needed))
	return t.Admit() == nil && c.Quotas.Entitled(t.Admission)
}
