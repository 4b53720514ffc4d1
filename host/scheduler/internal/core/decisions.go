package core

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/advice"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queuepolicy"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// This file carries out the queue policy's decisions.

// rank returns a workload's place in line. Without a decision it has none yet, but gets one before anything is tried.
func (c *Core) rank(w *workload) queue.Rank {
	d := c.decision(w.ID)
	return queue.Rank{
		Restored: w.restored, Tier: d.GetTier(), Incomplete: w.group != nil && w.group.Incomplete(), Key: d.GetKey(), Arrival: c.records[w.ID].ID,
		Variant: fillSeconds(d),
	}
}

// fillSeconds keeps two significant bits and rounds up, so that few classes of waiting pods differ in nothing else.
func fillSeconds(d *abi.Decision) int64 {
	seconds := d.GetFillSeconds()
	step := int64(1) << max(0, bits.Len64(uint64(seconds))-2)
	return (seconds + step - 1) / step * step
}

func at(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

// Decided implements queuepolicy.Host.
func (c *Core) Decided(r *queuepolicy.Record, old *abi.Decision) {
	w, d := c.workloads[r.Key], r.Decision
	if d.ShieldedUntil < old.GetShieldedUntil() {
		c.queue.Changed()
	}
	c.repriced(w, d, old)
	if w == nil {
		return
	}
	if kept := c.Reservations.Of(w.ID); kept != nil && kept.Reason == reservation.Overtaken {
		if d.Keep != abi.Keep_KEEP_ROOM || d.Held {
			c.Reservations.Release(w.ID)
		} else {
			c.Reservations.Amend(kept, c.keepUntil(d), at(d.LendUntil))
		}
	}
	if !w.Queued() {
		return
	}
	wantsRoom := d.Keep == abi.Keep_KEEP_ROOM && c.Reservations.Of(w.ID) == nil && d.KeepUntil != old.GetKeepUntil()
	looksAgain := d.Keep > old.GetKeep() || d.Keep != abi.Keep_KEEP_NOTHING && d.Review != old.GetReview() || wantsRoom
	mayFill := c.Reservations.Count(reservation.Overtaken) > 0 && d.FillSeconds > 0 && (old.GetFillSeconds() == 0 || fillSeconds(d) < fillSeconds(old))
	if looksAgain && w.obstacle == abi.Obstacle_OBSTACLE_ROOM || mayFill || d.Held != old.GetHeld() || d.Held && d.Reason != old.Reason {
		c.enqueue(w)
	} else {
		c.queue.Move(&w.Entry, c.rank(w))
	}
}

func (c *Core) keepUntil(d *abi.Decision) time.Time {
	const longest = 24 * time.Hour
	latest := c.Loop.Now().Add(longest)
	if until := at(d.KeepUntil); !until.IsZero() && until.Before(latest) {
		return until
	}
	return latest
}

// outwait finds the room that is expected to be free soonest, and keeps it if the policy says so.
func (c *Core) outwait(t *txn.Txn, w *workload, r *refusal) {
	const mostKept, unknown = 64, 1 << 41
	d := c.decision(w.ID)
	end := func(pod *corev1.Pod) int64 {
		if c.Evictor.Leaving(pod) {
			return c.Loop.Now().Unix()
		}
		return cmp.Or(c.decisionOn(pod).GetExpectedEnd(), unknown)
	}
	own := c.Reservations.Of(w.ID)
	if !t.MakeRoom(&txn.Rules{MayTake: func(pod *corev1.Pod) bool { return !staysForEver(pod) }, Rank: end}) {
		r.expectedStart = 0
		c.releaseRoom(w)
		// Unless others' room is in the way, waiting cannot help.
		if c.Reservations.Len() == 0 {
			r.obstacle = abi.Obstacle_OBSTACLE_OTHER
		}
		return
	}
	kept := t.Reserve(reservation.Overtaken)
	r.expectedStart = c.Loop.Now().Unix()
	for _, pod := range kept.Awaited {
		r.expectedStart = max(r.expectedStart, end(pod))
	}
	if r.expectedStart == unknown {
		r.expectedStart = 0
	}
	kept.Until, kept.LendUntil = c.keepUntil(d), at(d.LendUntil)
	if d.Keep == abi.Keep_KEEP_ROOM && kept.Until.After(c.Loop.Now()) && (own != nil || c.Reservations.Count(reservation.Overtaken) < mostKept) {
		c.Reservations.Put(kept)
	}
}

// staysForEver reports whether a pod is part of its node.
func staysForEver(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
}

// victimRules adds the policy's order and shields to the rules for a purpose. The refusal, unless nil, gets a retry for when
// a shield that was in the way ends.
func (c *Core) victimRules(rules *txn.Rules, owner reservation.Owner, r *refusal) *txn.Rules {
	c.Policy.Sync()
	mayTake, now := rules.MayTake, c.Loop.Now()
	rules.Reorder = c.Policy.Amended()
	rules.Rank = func(pod *corev1.Pod) int64 {
		if d := c.decisionOn(pod); d != nil {
			return d.VictimTier
		}
		return int64(corev1helpers.PodPriority(pod))
	}
	rules.MayTake = func(pod *corev1.Pod) bool {
		if !mayTake(pod) {
			return false
		}
		until := at(c.decisionOn(pod).GetShieldedUntil())
		shielded := until.After(now) && !owner.Critical
		if shielded && r != nil {
			r.retryBy(until)
		}
		return !shielded
	}
	return rules
}

// Line returns the waiting workloads, first in line first.
func (c *Core) Line() (line []explanation.Waiter) {
	for i, w := range c.inLine() {
		facts, pod := c.Describe(c.records[w.ID].Record)
		waiter := explanation.Waiter{
			Namespace: pod.Namespace, Name: pod.Name, Position: i + 1, WaitedSeconds: max(0, c.Loop.Now().Unix()-facts.Arrival), Reason: c.whyWaiting(w),
			Pods: int(facts.Pods), GPUMilli: facts.GpuMilli, Quota: c.Quotas.QuotaOf(pod), RoomKept: c.Reservations.Of(w.ID) != nil,
		}
		if w.group != nil {
			waiter.Name = w.group.Name
		}
		c.detail(&waiter, w)
		if w.expectedStart != 0 {
			waiter.ExpectedStart = new(metav1.Unix(max(w.expectedStart, c.Loop.Now().Unix()), 0))
		}
		line = append(line, waiter)
	}
	return line
}

func (c *Core) detail(waiter *explanation.Waiter, w *workload) {
	const mostNodes, mostMembers = 10, 1000
	waiter.Summary = w.summary
	if d := c.decision(w.ID); !d.GetHeld() {
		waiter.PolicyReason = d.GetReason()
	}
	if kept := c.Reservations.Of(w.ID); kept != nil {
		for _, room := range kept.Rooms {
			if len(waiter.KeptOn) < mostNodes && !slices.Contains(waiter.KeptOn, room.Node) {
				waiter.KeptOn = append(waiter.KeptOn, room.Node)
			}
		}
	}
	if w.group != nil {
		pods := c.waiting(w)
		for _, pod := range pods[:min(len(pods), mostMembers)] {
			waiter.Members = append(waiter.Members, pod.Name)
		}
	}
}

func (c *Core) inLine() (line []*workload) {
	if c.leading {
		c.Policy.Sync()
	}
	for _, w := range c.workloads {
		if w.Queued() {
			line = append(line, w)
		}
	}
	slices.SortFunc(line, func(a, b *workload) int { return a.Rank().Compare(b.Rank()) })
	return line
}

func (c *Core) whyWaiting(w *workload) string {
	reason := cmp.Or(w.message, "It has not been tried yet.")
	if d := c.decision(w.ID); d.GetReason() != "" && !d.Held {
		reason += " Queue policy: " + d.Reason + "."
	}
	return reason
}

// explainPlace adds a waiting workload's place in line to a report.
func (c *Core) explainPlace(id string, report *explanation.Report) {
	line := c.inLine()
	i := slices.IndexFunc(line, func(w *workload) bool { return w.ID == id })
	// A report without nodes or notes is read as saying that the cluster has no nodes, which matters more.
	if i < 0 || report.Nodes+len(report.Notes) == 0 && !c.decision(id).GetHeld() {
		return
	}
	d, note := c.decision(id), fmt.Sprintf("it is number %d of %d in line", i+1, len(line))
	if d.GetHeld() {
		note, report.State, report.Node, report.Decision = note+", and the queue policy holds it back", explanation.Waiting, "", nil
		report.Summary = c.summary(id, advice.Advice{})
	}
	if d.GetReason() != "" {
		note += ": " + d.Reason
	}
	if start := at(line[i].expectedStart); !start.IsZero() {
		note += fmt.Sprintf("; room is expected in %v", max(0, start.Sub(c.Loop.Now())).Round(time.Second))
	}
	report.Notes = append(report.Notes, note)
}
