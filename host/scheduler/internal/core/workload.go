package core

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A workload is a pod until it is bound, or a group for as long as it has members.
type workload struct {
	queue.Entry[*refusal]
	// One of these is set.
	pod   types.UID
	group *group.Group
	groupState

	// restored is as in queue.Rank.
	restored bool
	// abort is set while the workload is being bound. It has an effect until the first Binding goes out.
	abort context.CancelCauseFunc
	waitState
}

// A waitState is how far a workload has got since it last started.
type waitState struct {
	history   framework.History
	lastEvent time.Time
	// errors and rechecks count the attempts in a row that failed, or that looked for victims in vain.
	errors, rechecks int
	// resume is where an unfinished plan is to go on.
	resume string

	// entitledAt is since when it may take something back. No search for victims begins before searchAt.
	entitledAt, searchAt time.Time
	// remedy is what was last done, or tried, to make room.
	remedy remedy
	// unmoved is why the last search for moves came to nothing, and no other begins before moveSearchAt.
	unmoved      string
	moveSearchAt time.Time

	// These are as of the last refusal.
	owner   reservation.Owner
	message string
	// summary is the message in one sentence, or "".
	summary       string
	obstacle      abi.Obstacle
	expectedStart int64
	awaitsShare   bool
}

// file makes a pod part of the group and the workload that it belongs to now. With retry, a waiting pod is tried again.
func (c *Core) file(pod *corev1.Pod, retry bool) {
	node, staying, owned := pod.Spec.NodeName, !c.Evictor.Leaving(pod), c.Framework.Owns(pod)
	if h := c.Ledger.PlacedPod(pod.UID); h != nil {
		node = h.Node
	}
	waits := node == "" && staying && owned
	if owned {
		c.Owners.Follow(pod)
	}
	d := c.declaration(pod)
	c.gated.Delete(pod.UID)
	if !waits {
		c.forgetNotice(pod.UID)
	} else if len(pod.Spec.SchedulingGates) > 0 || c.holds(pod, &d) {
		c.gated.Insert(pod.UID)
		waits = false
	}

	grouped := d.Name != "" && staying && (waits || node != "") && (owned || !c.Framework.Served.Has(pod.Spec.SchedulerName)) && d.Problem == nil
	g := c.Groups.Of(pod.UID)
	if g != nil && (!grouped || g.Key != d.Key) {
		c.leave(g, pod, !staying)
		g = nil
	}
	if grouped {
		g = c.join(&d, pod, node, retry || g == nil || g.IsPlaced(pod.UID) != (node != ""))
	}

	alone, placed := waits && (g == nil || c.workloads[groupID(g)].alone), pod
	if node == "" {
		placed = nil
	}
	c.track(string(pod.UID), alone || g == nil && node != "" && staying, placed, !staying && pod.DeletionTimestamp == nil)
	switch w := c.workloads[string(pod.UID)]; {
	case w != nil && w.abort != nil && pod.Spec.NodeName == "" && staying:
	case !alone:
		c.drop(w)
	case w == nil:
		c.enqueue(c.newPodWorkload(pod))
	case retry || !w.Queued():
		c.enqueue(w)
	}
}

func (c *Core) newPodWorkload(pod *corev1.Pod) *workload {
	w := &workload{pod: pod.UID}
	w.ID = string(pod.UID)
	c.workloads[w.ID] = w
	return w
}

func (c *Core) enqueue(w *workload) {
	pods := 1
	if w.group != nil {
		_, pods = w.group.Counts()
	}
	c.queue.Add(&w.Entry, c.rank(w), pods)
}

// drop does nothing for nil.
func (c *Core) drop(w *workload) {
	if w == nil {
		return
	}
	if w.abort != nil {
		w.abort(nil)
	}
	delete(c.workloads, w.ID)
	c.queue.Remove(&w.Entry)
	c.Reservations.Release(w.ID)
	c.Loop.Stop(&w.letGo)
	c.Loop.Stop(&w.count)
}

// waiting returns a workload's pods that have no node.
func (c *Core) waiting(w *workload) []*corev1.Pod {
	if w.group != nil {
		return w.group.Waiting()
	}
	return []*corev1.Pod{c.Latest[w.pod]}
}

// ofPod describes a pod that is placed alone.
func (c *Core) ofPod(pod *corev1.Pod) txn.Workload {
	owner := reservation.Owner{ID: string(pod.UID), Name: "pod " + pod.Namespace + "/" + pod.Name, Priority: corev1helpers.PodPriority(pod)}
	return txn.Workload{Owner: c.withFill(owner), Pods: []*corev1.Pod{pod}, Group: c.Groups.Of(pod.UID)}
}

// ofGroup describes some members that are placed together. They have the lowest of their priorities.
func (c *Core) ofGroup(g *group.Group, pods []*corev1.Pod) txn.Workload {
	owner := reservation.Owner{ID: groupID(g), Name: "group " + g.String(), Priority: corev1helpers.PodPriority(pods[0]), IsGroup: true}
	for _, pod := range pods {
		owner.Priority = min(owner.Priority, corev1helpers.PodPriority(pod))
	}
	return txn.Workload{Owner: c.withFill(owner), Pods: pods, Group: g}
}

func (c *Core) withFill(owner reservation.Owner) reservation.Owner {
	const longest = 1 << 30
	owner.Fills = time.Duration(min(fillSeconds(c.decision(owner.ID)), longest)) * time.Second
	return owner
}
