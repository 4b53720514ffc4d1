package workload

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An API server gives a new pod the present time. Only the simulated ones take these annotations in its place.
const (
	createdKey = "inlay.dev/simulated-creation"
	startedKey = "inlay.dev/simulated-start"
)

// Backdate asks a simulated API server to keep the times of a pod that is yet to be created, moved by some time.
func Backdate(pod *corev1.Pod, shift time.Duration) {
	for key, at := range map[string]*metav1.Time{createdKey: &pod.CreationTimestamp, startedKey: pod.Status.StartTime} {
		if !at.IsZero() {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, at.Add(shift).UTC().Format(time.RFC3339))
		}
	}
}

// ApplyBackdating is the server's part of Backdate, for a pod that it is about to store. It returns the pod's start, or nil.
func ApplyBackdating(pod *metav1.ObjectMeta) (started *metav1.Time) {
	if at, err := time.Parse(time.RFC3339, pod.Annotations[createdKey]); err == nil {
		pod.CreationTimestamp = metav1.NewTime(at)
	}
	if at, err := time.Parse(time.RFC3339, pod.Annotations[startedKey]); err == nil {
		started = &metav1.Time{Time: at}
	}
	delete(pod.Annotations, createdKey)
	delete(pod.Annotations, startedKey)
	return started
}
