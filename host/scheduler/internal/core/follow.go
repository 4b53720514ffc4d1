package core

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
)

// The topics beside those of upstream's filters, which have their names.
const (
	quotaTopic queue.Topic = "inlay/quota"
	// placedTopic is for the refusals of plugins that follow placed pods.
	placedTopic queue.Topic = "inlay/placed"
)

func namespaceTopic(name string) queue.Topic { return queue.Topic("namespace/" + name) }

// SetNode records a change. old is nil for an addition, and node for a deletion.
func (c *Core) SetNode(old, node *corev1.Node) {
	if node == nil {
		c.Ledger.RemoveNode(old.Name)
		c.Quotas.SetNode(old.Name)
		c.HandOver.Changed(old.Name)
		c.queue.Changed()
		return
	}
	c.Ledger.SetNode(node)
	c.Quotas.SetNode(node.Name)
	c.HandOver.Changed(node.Name)
	for _, held := range c.Ledger.Node(node.Name).Pods {
		c.meter(held.Object().UID)
	}
	if old != nil && (!maps.Equal(old.Labels, node.Labels) || old.Spec.Unschedulable != node.Spec.Unschedulable ||
		!apiequality.Semantic.DeepEqual(old.Spec.Taints, node.Spec.Taints)) {
		c.NodeFreed(node.Name)
	}
}

// SetPod records a change as SetNode does. Pods that were placed before the start are initial.
func (c *Core) SetPod(old, pod *corev1.Pod, initial bool) {
	if old != nil && (pod == nil || pod.UID != old.UID) {
		c.removePod(old)
		old = nil
	}
	if pod == nil {
		return
	}
	c.Claims.SetPod(old, pod)
	if before, now := c.record(pod, initial); now != before {
		c.holdersChanged(before)
		c.holdersChanged(now)
	}
	c.file(pod, pod.Spec.NodeName == "" && (old == nil || restated(old, pod)))
	c.noteMovable(pod)
	if r := c.records[string(pod.UID)]; r != nil {
		r.Renew(pod)
	}
}

// record has the ledger, the quotas and the meter count a pod, and returns what it held and holds.
func (c *Core) record(pod *corev1.Pod, initial bool) (before, now *ledger.PlacedPod) {
	c.Latest[pod.UID], before = pod, c.Ledger.PlacedPod(pod.UID)
	// Those tell the mix; later ones are counted when they are tried. A claim that has cards no longer says what it asked for.
	if placed := c.Ledger.SetPod(pod); placed != nil && initial && len(placed.Claims) == 0 {
		c.Ranker.Arrive(placed)
	}
	c.Quotas.SetPod(pod)
	if now = c.Ledger.PlacedPod(pod.UID); now != before {
		c.placedChanged()
	}
	if pod.Spec.NodeName != "" {
		c.counted.Delete(pod.UID)
		c.meter(pod.UID)
		c.HandOver.Changed(pod.Spec.NodeName)
	}
	return before, now
}

// restated reports whether a waiting pod may get another answer than its older version.
func restated(old, pod *corev1.Pod) bool {
	return !maps.Equal(old.Annotations, pod.Annotations) || !maps.Equal(old.Labels, pod.Labels) ||
		!resourceclaim.PodStatusEqual(old.Status.ResourceClaimStatuses, pod.Status.ResourceClaimStatuses) || !apiequality.Semantic.DeepEqual(&old.Spec, &pod.Spec)
}

func (c *Core) removePod(pod *corev1.Pod) {
	uid := pod.UID
	c.Claims.SetPod(c.Latest[uid], nil)
	delete(c.Latest, uid)
	c.counted.Delete(uid)
	c.gated.Delete(uid)
	c.Owners.Forget(uid)
	c.forgetNotice(uid)
	c.movable.remove(uid)
	c.drop(c.workloads[string(uid)])
	c.track(string(uid), false, nil, false)
	if _, charged := c.charges[uid]; charged {
		delete(c.charges, uid)
		c.Meter.Remove(uid)
	}
	if g := c.Groups.Of(uid); g != nil {
		c.leave(g, pod, pod.DeletionTimestamp != nil)
	}
	held := c.Ledger.PlacedPod(uid)
	if held != nil {
		c.placedChanged()
	}
	c.Evictor.Forget(uid)
	c.Quotas.RemovePod(uid)
	c.Ledger.RemovePod(uid)
	if !claims.IsStandIn(pod) {
		c.holdersChanged(held)
	}
	c.HandOver.Changed(pod.Spec.NodeName)
	c.Changed()
}

func (c *Core) evictionChanged(uid types.UID) {
	if pod := c.Latest[uid]; pod != nil {
		c.Quotas.SetLeaving(uid, c.Evictor.Leaving(pod))
		c.file(pod, false)
		if !c.Evictor.Leaving(pod) {
			c.dropPlace(controllerOf(pod), func(p *place) bool { return p.mover.UID == uid })
		}
		c.queue.Changed()
	}
}

func (c *Core) placedChanged() {
	c.queue.Notify(placedTopic, nil)
	c.queue.Changed()
}

// Changed notes a change that has no topic of its own, as to a disruption budget.
func (c *Core) Changed() {
	c.queue.Changed()
	c.Framework.RetryUpstream(c.ctx)
}

// PluginsChanged has every workload tried again.
func (c *Core) PluginsChanged() {
	c.queue.NotifyAll()
	c.Changed()
}

// NodeFreed notes that a node may take a pod that it would not have taken before.
func (c *Core) NodeFreed(node string) {
	c.nodesFreed++
	c.queue.NodeFreed(node)
	c.Framework.RetryUpstream(c.ctx)
}

// NamespaceFreed notes that a namespace's ResourceQuotas may have more room.
func (c *Core) NamespaceFreed(namespace string) {
	c.queue.Notify(namespaceTopic(namespace), nil)
	c.Framework.RetryUpstream(c.ctx)
}

// Hint implements framework.Host.
func (c *Core) Hint(plugin string, helps func(*corev1.Pod) bool) {
	c.queue.Notify(queue.Topic(plugin), func(r *refusal) bool { return helps(r.pod) })
}
