package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// ReasonOverLimit takes the place of Unschedulable in the condition of a pod that no new node would help.
// Autoscalers act on Unschedulable alone.
const ReasonOverLimit = "QuotaExceeded"

// overLimit is a profile whose failure handler writes that reason. Upstream offers no other way to change it
// without writing Unschedulable first.
type overLimit struct {
	framework.Framework
	ctx context.Context
}

// OverLimit returns a profile with which the failure handler writes ReasonOverLimit.
func OverLimit(ctx context.Context, profile framework.Framework) framework.Framework {
	return overLimit{profile, ctx}
}

func (o overLimit) APICacher() fwk.APICacher { return relabeller{o.Framework.APICacher(), o} }

// A relabeller's APICacher is nil unless upstream makes its calls asynchronously.
type relabeller struct {
	fwk.APICacher
	profile overLimit
}

func (r relabeller) PatchPodStatus(pod *corev1.Pod, conditions []*corev1.PodCondition, nominating *fwk.NominatingInfo) (<-chan error, error) {
	status, changed := pod.Status.DeepCopy(), false
	for _, condition := range conditions {
		condition.Reason = ReasonOverLimit
		changed = podutil.UpdatePodCondition(status, new(*condition)) || changed
	}
	if r.APICacher != nil {
		return r.APICacher.PatchPodStatus(pod, conditions, nominating)
	}
	if nominating.Mode() == fwk.ModeOverride && status.NominatedNodeName != nominating.NominatedNodeName {
		status.NominatedNodeName, changed = nominating.NominatedNodeName, true
	}
	if !changed {
		return nil, nil
	}
	return nil, schedutil.PatchPodStatus(r.profile.ctx, r.profile.ClientSet(), pod.Name, pod.Namespace, &pod.Status, status)
}
