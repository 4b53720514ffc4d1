package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/advice"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// reasonOverLimit takes the place of Unschedulable in the condition of a pod that no new node would help. Autoscalers act
// on Unschedulable alone.
const reasonOverLimit = "QuotaExceeded"

// A refusal is why a workload waits, and until when.
type refusal struct {
	queue.Wait[*refusal]
	// reason is "" if the pods are not to be told. kind is equal for reasons not worth telling all members again.
	reason, kind string
	remedy       remedy
	advice       advice.Advice
	// condition is the reason in the pods' condition, unless that is Unschedulable.
	condition string
	// pod is the one that upstream's filters were asked about.
	pod   *corev1.Pod
	nodes *framework.Refusal
	// admission is the quota's answer. With unusable, the workload could not run even if its quota kept room for it.
	admission *quota.Admission
	unusable  bool
	// These are for the queue policy. An unspecified obstacle stands for OBSTACLE_OTHER.
	obstacle      abi.Obstacle
	expectedStart int64
	// evictableAt, unless zero, is when a pod that was in the way may be evicted or moved.
	evictableAt time.Time
	// gathers, unless nil, reports whether a freed node makes enough free cards for moves.
	gathers func(node string) bool
}

func (r *refusal) retryBy(at time.Time) {
	if r.evictableAt.IsZero() || at.Before(r.evictableAt) {
		r.evictableAt = at
	}
}

// refuse makes room for a workload if it may, and works out which changes could let it in.
func (c *Core) refuse(t *txn.Txn, w *workload, refused *txn.Refusal) *refusal {
	r := &refusal{reason: refused.Reason, kind: fmt.Sprint(refused.Cause), pod: t.Pods[0], nodes: refused.Nodes, admission: cmp.Or(refused.Admission, t.Admission)}
	// Room that was freed during the search, among the nodes that it had left behind, has woken nobody.
	if w.resume != "" && refused.Resume == "" {
		r.Recheck = c.Loop.Now()
	}
	w.resume, w.errors, w.owner = refused.Resume, 0, t.Owner
	plain := r.nodes == nil || r.nodes.Plain()
	if t.IsGroup || !plain {
		r.Cost = c.Loop.Since(w.history.Last)
	}
	if r.admission.Limits() || r.admission.Named() {
		r.Topics = append(r.Topics, quotaTopic)
	}
	if t.Budgeted || refused.Cause == txn.ResourceQuota {
		r.Topics = append(r.Topics, namespaceTopic(r.pod.Namespace))
	}
	anyNode := func(_, _ string) bool { return true }
	uniform := t.IsGroup && plain && (refused.Cause == txn.NoNode || refused.Cause == txn.Quota) && len(t.Members) == len(t.Pods) && t.Uniform()

	couldRun := refused.Cause == txn.NoNode && t.CouldRun()
	r.advice = c.advise(t, refused, couldRun)

	switch refused.Cause {
	case txn.Unfinished:
		r.Retry, r.obstacle, r.expectedStart = c.Loop.Now(), cmp.Or(w.obstacle, abi.Obstacle_OBSTACLE_UNTRIED), w.expectedStart
	case txn.Quota:
		r.obstacle = abi.Obstacle_OBSTACLE_QUOTA
		if r.admission.Refusal == abi.Refusal_REFUSAL_LIMIT {
			r.condition, r.kind = reasonOverLimit, reasonOverLimit
		}
		// Cheaper cards may do, or less important pods may be in the way of the quota rather than of a node.
		if takes := c.makeRoom(t, w, r); takes != nil || !t.Admission.Refused() {
			r.Helps = anyNode
		}
	case txn.NoNode:
		c.Framework.AfterRefusal(c.ctx, r.nodes)
		if !t.IsGroup {
			r.nodes.Decided()
		}
		r.pod, r.unusable = r.nodes.Pod.Object(), !plain || !couldRun
		if couldRun && (plain || !r.nodes.Outright() && t.LacksRoom()) {
			r.obstacle = abi.Obstacle_OBSTACLE_ROOM
		}
		for _, plugin := range sets.List(r.nodes.Plugins) {
			r.Topics = append(r.Topics, queue.Topic(plugin))
		}
		if r.nodes.Vetoed {
			r.Topics = append(r.Topics, placedTopic)
		}
		takes := c.makeRoom(t, w, r)
		if !couldRun {
			takes = func(*ledger.Pod) bool { return true }
		}
		mayUse, noNodes := t.MayUse(takes), len(c.Ranker.Nodes()) == 0
		// The search for room to keep, or to estimate, is worth repeating before all members fit.
		mayStart := func(string) bool { return true }
		if uniform && couldRun && c.decision(w.ID).GetKeep() == abi.Keep_KEEP_NOTHING {
			mayStart = c.mayStart(t.RoomFor(takes), int64(len(t.Members)))
		}
		r.Helps = func(id, name string) bool {
			node := c.Ledger.Node(name)
			if node == nil || !mayUse(node) {
				return noNodes
			}
			kept, _ := c.Reservations.On(name, c.withFill(c.workloads[id].owner))
			return (len(kept) == 0 || mayUse(node.With(slices.Concat(node.Pods, kept)))) && mayStart(id)
		}
		c.awaitMoves(w, r)
	default:
		r.unusable = true
		c.releaseRoom(w)
		switch refused.Cause {
		case txn.Unplaceable:
			r.Helps, r.kind = anyNode, r.reason
		case txn.ResourceQuota:
			r.obstacle = abi.Obstacle_OBSTACLE_QUOTA
		}
	}
	if !r.evictableAt.IsZero() && (r.Retry.IsZero() || r.evictableAt.Before(r.Retry)) {
		r.Retry = r.evictableAt
	}

	kept := c.Reservations.Of(w.ID) != nil
	r.unusable = r.unusable && !kept
	if !kept && c.decision(w.ID).GetKeep() == abi.Keep_KEEP_NOTHING && (t.Group == nil || uniform) && len(t.Members) == len(t.Pods) {
		r.Class = fmt.Sprint(c.classOf(t.Members[0], plain), r.kind, int(r.obstacle), t.IsGroup, len(t.Members))
	}
	return r
}

// mayStart returns a test that the nodes together have room for a uniform group. It errs only by saying yes.
func (c *Core) mayStart(roomOn func(*ledger.Node) int64, members int64) func(id string) bool {
	// A no holds until another node is freed.
	var refusedAt uint64
	var refusedFills time.Duration
	return func(id string) bool {
		owner, missing := c.withFill(c.workloads[id].owner), members
		if refusedAt == c.nodesFreed && refusedFills == owner.Fills {
			return false
		}
		for _, node := range c.Ledger.Nodes() {
			room := roomOn(node)
			if room == 0 {
				continue
			}
			if kept, _ := c.Reservations.On(node.Object.Name, owner); len(kept) > 0 {
				room = roomOn(node.With(slices.Concat(node.Pods, kept)))
			}
			if missing -= room; missing <= 0 {
				return true
			}
		}
		refusedAt, refusedFills = c.nodesFreed, owner.Fills
		return false
	}
}

// classOf is equal for pods that every plugin and filter treats alike.
func (c *Core) classOf(m *txn.Member, plain bool) string {
	shape := m.RequestsKey()
	pod := m.Object()
	return fmt.Sprintf("%s/%s/%v/%d:%s%s%s", pod.Namespace, pod.Labels[elasticquota.NameLabel], m.Scope(), len(shape), shape, m.Query.Key(),
		c.Framework.Fingerprint(m.Rest(), plain))
}

// failure holds a workload back for longer after each error, since the next attempt may well fail alike.
func (c *Core) failure(w *workload, pod *corev1.Pod, err error) *refusal {
	const firstPause, longestPause = 250 * time.Millisecond, 16 * time.Second
	if c.ctx.Err() == nil {
		klog.FromContext(c.ctx).Error(err, "Cannot schedule a pod; trying again", "pod", klog.KObj(pod))
	}
	w.errors++
	r := &refusal{reason: err.Error(), kind: "error", condition: corev1.PodReasonSchedulerError, pod: pod, unusable: true}
	r.Retry = c.Loop.Now().Add(backOff(c.FirstBackOff, c.LongestBackOff, w.errors))
	if w.group != nil {
		r.reason, r.Retry = fmt.Sprintf("group %s could not be bound: %v", w.group, err), c.Loop.Now().Add(backOff(firstPause, longestPause, w.errors))
	}
	return r
}

// park tells a workload's pods and its quota why it waits, and puts it back in the queue.
func (c *Core) park(w *workload, r *refusal) {
	c.releaseIdle(w)
	pods := c.untold(w, r)
	admission := r.admission
	if r.unusable {
		admission = nil
	}
	waiting := pods
	if admission != nil || w.awaitsShare {
		waiting = c.waiting(w)
	}
	w.awaitsShare = admission != nil
	if awaited := c.Quotas.Wait(waiting, admission); r.Class != "" {
		r.Class += awaited
	}
	if r.reason != "" && len(pods) > 0 {
		c.Framework.Failed(pods[0], w.history, r.condition == corev1.PodReasonSchedulerError)
		c.tell(w, r, pods)
	}
	if c.LongestWait > 0 && r.Retry.IsZero() {
		r.Retry = c.Loop.Now().Add(c.LongestWait)
	}
	if obstacle := cmp.Or(r.obstacle, abi.Obstacle_OBSTACLE_OTHER); obstacle != cmp.Or(w.obstacle, abi.Obstacle_OBSTACLE_UNTRIED) || r.expectedStart != w.expectedStart {
		w.obstacle, w.expectedStart = obstacle, r.expectedStart
		c.restate(w)
	}
	r.Refusal, r.nodes = r, nil
	c.queue.Park(&w.Entry, c.rank(w), r.Wait)
}

// untold returns the pods that are to hear of a refusal. In a group that is the oldest alone, unless it is news.
func (c *Core) untold(w *workload, r *refusal) (pods []*corev1.Pod) {
	kind, fresh := r.kind+"/"+r.remedy.kind, w.untold
	told := w.told
	w.told, w.untold = kind, nil
	if w.group == nil || told != kind {
		return c.waiting(w)
	}
	if r.pod != nil {
		fresh = append(fresh, w.group.Waiting()[0].UID)
	}
	for _, uid := range sets.List(sets.New(fresh...)) {
		if c.Groups.Of(uid) == w.group && !w.group.IsPlaced(uid) {
			pods = append(pods, c.Latest[uid])
		}
	}
	return pods
}

// tell writes the pods' conditions, and at times an event. A pod in a busy cluster is tried every few seconds, and each
// event is a write that client-go then keeps for up to twelve minutes. So after its first attempts a pod has few.
func (c *Core) tell(w *workload, r *refusal, pods []*corev1.Pod) {
	const firstAttempts, period = 3, 5 * time.Minute
	c.Ranker.Sync(c.Ledger.Changes())
	message, nodes := r.reason, len(c.Ranker.Nodes())
	if r.condition != corev1.PodReasonSchedulerError && (nodes > 0 || r.nodes == nil || w.group != nil) {
		message = fmt.Sprintf("0/%d nodes are available: %s.", nodes, r.reason)
	}
	if r.remedy.note != "" {
		message += " " + r.remedy.note + "."
	}
	w.message, w.summary = message, c.summary(w.ID, r.advice)
	message = explanation.WithSummary(message, w.summary)
	withEvents := w.history.Attempts <= firstAttempts || w.group != nil && len(pods) > 1 || c.Loop.Since(w.lastEvent) >= period ||
		r.condition == corev1.PodReasonSchedulerError
	if withEvents {
		w.lastEvent = c.Loop.Now()
		if r.nodes != nil && w.group == nil {
			c.Framework.Events.Refused(r.nodes)
		}
	}
	nominated := ""
	if kept := c.Reservations.Of(w.ID); kept != nil && w.group == nil {
		nominated = kept.Rooms[0].Node
	}
	for _, pod := range pods {
		if withEvents {
			c.Framework.FailedEvent(pod, message)
		}
		c.report(pod, cmp.Or(r.condition, corev1.PodReasonUnschedulable), message, nominated)
	}
}

func (c *Core) report(pod *corev1.Pod, reason, message, nominated string) {
	c.HandOver.Writer.Report(c.ctx, pod, corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message,
		ObservedGeneration: podutil.CalculatePodConditionObservedGeneration(&pod.Status, pod.Generation, corev1.PodScheduled),
	}, &nominated)
}
