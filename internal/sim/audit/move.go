package audit

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const movableLabel = "inlay.dev/movable"

// MovedFor returns the pod for which an eviction moves another, if it is a move and no dry run.
func MovedFor(eviction *policyv1.Eviction) (namespace, name string, moves bool) {
	if eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0 {
		return "", "", false
	}
	return strings.Cut(eviction.Annotations["inlay.dev/moved-for"], "/")
}

// ObserveMove takes a pod that is being moved and the one that it is moved for, as they are then.
func (a *Auditor) ObserveMove(mover, waiting *corev1.Pod) {
	if why := a.forbidsMove(mover, waiting); why != "" {
		a.report("pod %s is moved for pod %s, but %s", mover.Name, waiting.Name, why)
	}
}

func (a *Auditor) forbidsMove(mover, waiting *corev1.Pod) string {
	priority := func(pod *corev1.Pod) int32 {
		if pod.Spec.Priority == nil {
			return 0
		}
		return *pod.Spec.Priority
	}
	quotas := a.quotasOf(mover)
	consent, stated := mover.Labels[movableLabel]
	consents := consent == "true" || !stated && len(quotas) > 0 && quotas[0].movable
	sameQuota := slices.Equal(quotas, a.quotasOf(waiting)) && (len(quotas) > 0 || mover.Labels[quotaPrefix+"name"] == waiting.Labels[quotaPrefix+"name"])
	groupSize, _ := strconv.Atoi(mover.Annotations["gang.scheduling.koordinator.sh/min-available"]) // Without one it is in no group.
	switch owner := metav1.GetControllerOf(mover); {
	case waiting.Spec.NodeName != "":
		return "that does not wait"
	case owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node":
		return "nothing would recreate it elsewhere"
	case mover.Labels[quotaPrefix+"preemptible"] == "false" || consent == "false":
		return "it is protected"
	case groupSize > 1:
		return "its group needs it"
	case priority(mover) > priority(waiting):
		return "it matters more"
	case !consents && (priority(mover) == priority(waiting) || !sameQuota):
		return "its owner has not consented"
	}
	return ""
}
