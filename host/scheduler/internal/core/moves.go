package core

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/evict"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// This file gathers free cards for a waiting workload by moving pods.

const scattered = "enough cards are free, but not where it fits"

var hindrances = map[txn.Hindrance]string{
	txn.NoMover:    "no pod that may be moved is in its way",
	txn.NoPlace:    "the pods in its way would have no other place",
	txn.TooMany:    "it would take more moves than are allowed in a minute",
	txn.Disruptive: "moving the pods in its way would break a disruption budget",
	txn.TooDear:    "the queue policy holds that moves would cost too much for now",
}

// move reports whether it has begun to make room. If not, it leaves in the refusal when that is worth another try.
func (c *Core) move(t *txn.Txn, w *workload, r *refusal) bool {
	const soonest = 10 * time.Second
	now, d, unmoved := c.Loop.Now(), c.decision(w.ID), w.unmoved
	w.unmoved = ""
	if c.MoveRate == 0 || r.obstacle != abi.Obstacle_OBSTACLE_ROOM || d.GetMoveBudget()+d.GetMoveBudgetPerSecond() == 0 ||
		!slices.ContainsFunc(t.Members, func(m *txn.Member) bool { return len(m.Requests) > 0 }) {
		return false
	}
	r.Topics, r.kind = append(r.Topics, movableTopic), r.kind+"+moves"
	if !c.movable.anyFor(t.Priority) {
		return false
	}
	// A nomination without a reservation is an earlier scheduler's, whose movers hold their old cards and their new ones.
	resumed := t.Pods[0].Status.NominatedNodeName != "" && w.history.Attempts == 1
	if gathers := c.untilEnoughFree(t); gathers != nil && !resumed {
		r.gathers = gathers
		return false
	}
	if now.Before(w.moveSearchAt) {
		w.unmoved = unmoved
		r.retryBy(w.moveSearchAt)
		return false
	}
	rules, moving := c.moveTerms(t, w, r)
	if !t.MakeRoomByMoving(rules, moving) {
		// A search that moves nobody gets about a tenth of the loop's time.
		w.unmoved, w.moveSearchAt = hindrances[moving.Hindrance], now.Add(10*c.Loop.Since(now))
		c.recheck(w, r)
		if moving.AffordableIn > 0 {
			r.retryBy(now.Add(max(moving.AffordableIn, soonest)))
		}
		return false
	}
	kept := t.Reserve(reservation.Move)
	if due := c.Evictor.MovesAt(len(moving.Moves)); !due.IsZero() {
		w.unmoved = fmt.Sprintf("at most %d pods are moved in a minute", c.MoveRate)
		r.retryBy(due)
		return false
	}
	if len(moving.Moves) == 0 {
		r.remedy.add(kept.Reason, "", "waiting for %d pods that are ending", len(kept.Awaited))
	} else {
		r.remedy.add(kept.Reason, "", "moving %d pods to gather free cards", len(moving.Moves))
		c.Recorder.Eventf(t.Pods[0], nil, corev1.EventTypeNormal, "MovingPods", "Move", "Moving %d pods to gather free cards for %s", len(moving.Moves), t.Name)
	}
	c.evictFor(w, kept, evict.MoveFor(t.Pods[0]), "Moved to gather free cards for "+t.Name+"; a place is kept for its replacement")
	for _, move := range moving.Moves {
		c.keepPlace(move, kept)
	}
	return true
}

// moveTerms adds the policy's prices and shields to the host's rules. Consent is needed unless the workload could preempt
// the pod, since priorities say nothing between quotas.
func (c *Core) moveTerms(t *txn.Txn, w *workload, r *refusal) (*txn.Rules, *txn.Moving) {
	// A rank is in thousandths of a price, and a sum of ranks must not overflow.
	const highestRank = 1 << 48
	preemptible := c.Evicting(abi.Purpose_PURPOSE_PREEMPT, t.Admission, t.Priority).MayTake
	rules := c.victimRules(&txn.Rules{MayTake: func(pod *corev1.Pod) bool {
		return c.mayMove(pod) && !c.Evictor.Spared(pod.UID) && corev1helpers.PodPriority(pod) <= t.Priority &&
			(c.Quotas.Consents(pod) || preemptible(pod)) && c.priceOf(pod).Now > 0
	}}, t.Owner, r)
	rules.Rank = func(pod *corev1.Pod) int64 { return int64(min(1000*c.priceOf(pod).Now, highestRank)) }
	d, waited := c.decision(w.ID), c.Loop.Now().Unix()-c.records[w.ID].Facts().GetArrival()
	return rules, &txn.Moving{
		Most: c.MoveRate, Budget: txn.Price{Now: d.MoveBudgetAfter(waited), PerSecond: d.GetMoveBudgetPerSecond()}, Underway: c.underway(),
		Charge: func(pod *corev1.Pod) txn.Price {
			if preemptible(pod) {
				return txn.Price{}
			}
			return c.priceOf(pod)
		},
	}
}

// priceOf returns what the policy asks for moving a pod. Members of a group share its price.
func (c *Core) priceOf(pod *corev1.Pod) txn.Price {
	r, pods := c.records[string(pod.UID)], 1
	if g := c.Groups.Of(pod.UID); g != nil {
		r = c.records[groupID(g)]
		pods, _ = g.Counts()
	}
	if r == nil || r.start.IsZero() {
		return txn.Price{}
	}
	ran, shares := int64(c.Loop.Since(r.start).Seconds()), float64(max(pods, 1))
	return txn.Price{Now: r.Decision.MoveCostAfter(ran) / shares, PerSecond: r.Decision.GetMoveCostPerSecond() / shares}
}

// untilEnoughFree returns nil if the cluster has as much free as a workload needs, of cards that it could use and that are not
// kept from it. Otherwise it returns a test that it has, for each time that a node is freed.
func (c *Core) untilEnoughFree(t *txn.Txn) func(node string) bool {
	freeOn, need := t.FreeCards()
	owner := t.Owner
	free := func(node *ledger.Node) int64 {
		milli := freeOn(node)
		if milli == 0 {
			return 0
		}
		if kept, _ := c.Reservations.On(node.Object.Name, owner); len(kept) > 0 {
			return freeOn(node.With(slices.Concat(node.Pods, kept)))
		}
		return milli
	}
	var missing int64
	enough := func(nodes []*ledger.Node) bool {
		missing = need
		return slices.ContainsFunc(nodes, func(node *ledger.Node) bool {
			missing -= free(node)
			return missing <= 0
		})
	}
	if enough(c.Ranker.Nodes()) {
		return nil
	}
	// All nodes are counted again only once the freed ones could make up for what was missing.
	return func(name string) bool {
		if node := c.Ledger.Node(name); node != nil {
			missing -= free(node)
		}
		return missing <= 0 && enough(c.Ledger.Nodes())
	}
}

// awaitMoves completes a refusal for lack of a node with what move has found.
func (c *Core) awaitMoves(w *workload, r *refusal) {
	if c.Reservations.Of(w.ID).Evicts() {
		return
	}
	if w.unmoved != "" {
		r.remedy.add(reservation.Move, w.unmoved, "%s", w.unmoved)
	}
	if helps, gathers := r.Helps, r.gathers; gathers != nil {
		r.Helps = func(id, node string) bool { return helps(id, node) || gathers(node) }
	}
}

// repriced has workloads tried again if the policy's decision allows moves that it did not.
func (c *Core) repriced(w *workload, d, old *abi.Decision) {
	if old == nil || c.MoveRate == 0 {
		return
	}
	cost, oldCost := d.MoveCost+d.MoveCostPerSecond, old.MoveCost+old.MoveCostPerSecond
	if cost > 0 && (oldCost == 0 || d.MoveCost < old.MoveCost || d.MoveCostPerSecond < old.MoveCostPerSecond) {
		c.queue.Changed()
	}
	if w != nil && w.Queued() && w.obstacle == abi.Obstacle_OBSTACLE_ROOM && (d.MoveBudget > old.MoveBudget || d.MoveBudgetPerSecond > old.MoveBudgetPerSecond) {
		c.enqueue(w)
	}
}

// explainMoves says why nothing is moved for a workload that moves could help. The transaction has one of its pods.
func (c *Core) explainMoves(t *txn.Txn, report *explanation.Report) {
	w := c.workloads[t.ID]
	if w == nil || !w.Queued() || w.obstacle != abi.Obstacle_OBSTACLE_ROOM || report.State == explanation.Fits || c.Reservations.Of(w.ID).Evicts() {
		return
	}
	freeOn, need := t.FreeCards()
	missing := max(need, c.records[w.ID].Facts().GetGpuMilli())
	for _, node := range c.Ranker.Nodes() {
		missing -= freeOn(t.Attempt(t.Members[0], framework.Where{}).View(node))
	}
	if need == 0 || missing > 0 {
		return
	}
	why := w.unmoved
	if d := c.decision(w.ID); c.MoveRate == 0 {
		why = "moves are turned off"
	} else if !c.Framework.MayEvict(t.Pods[0]) || d.GetMoveBudget()+d.GetMoveBudgetPerSecond() == 0 {
		why = "its preemption policy or the queue policy allows no moves for it"
	} else if why == "" || why == hindrances[txn.NoMover] {
		why = hindrances[txn.NoMover] + "; a pod of the same priority is moved only with the label " + elasticquota.MovableLabel + "=true on it or its quota"
	}
	report.Notes = append(report.Notes, scattered+", and "+why)
}
