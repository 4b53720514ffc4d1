package podgroup

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are marks of an Owner that come from a Kubeflow job's spec.
const (
	policyQueue    = "spec.runPolicy.schedulingPolicy.queue"
	policyPriority = "spec.runPolicy.schedulingPolicy.priorityClass"
)

// QueueOf returns the queue that a pod names, or else its PodGroup, or else its owner. Both may be nil.
func QueueOf(pod *corev1.Pod, spec *Spec, owner *Owner) string {
	var ofGroup, ofOwner string
	if spec != nil {
		ofGroup = spec.Queue
	}
	if owner != nil {
		_, ofOwner = (&reading{pod: &corev1.Pod{}, owner: owner}).first(queueKeys...)
		ofOwner = cmp.Or(ofOwner, owner.marks[policyQueue])
	}
	queues := []string{QueueOn(&pod.ObjectMeta), ofGroup, ofOwner}
	for _, queue := range queues {
		if queue != "" && !IsDefaultQueue(queue) {
			return queue
		}
	}
	return cmp.Or(queues...)
}

// QueueOn returns the queue that an object's own labels or annotations name.
func QueueOn(meta *metav1.ObjectMeta) string {
	for _, key := range queueKeys {
		if queue := markOf(meta, key); queue != "" {
			return queue
		}
	}
	return ""
}

// IsDefaultQueue reports whether a name is what Volcano, Kueue or KAI write where the user has written none.
func IsDefaultQueue(name string) bool { return name == "default" || name == "default-queue" }
