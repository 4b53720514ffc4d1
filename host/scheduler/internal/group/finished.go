package group

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// CountFinished asks how many pods of a member's group and workload have succeeded, which the scheduler's cache leaves
// out. A Job remembers them even after they have been deleted. keyOf returns the group of a pod of that workload.
func CountFinished(ctx context.Context, client kubernetes.Interface, member *corev1.Pod, keyOf func(*corev1.Pod) podgroup.Key) (finished int, err error) {
	key, owner, set := keyOf(member), controller(member), podgroup.OwnerOf(member)
	shared, inSet := batchv1.ControllerUidLabel, set.Kind != nil && set.Kind.IsSet()
	if inSet {
		shared = set.Kind.NameLabel
	}
	selector := labels.Set{}
	for _, label := range []string{podgroup.Label, podgroup.LegacyLabel, shared} {
		if value := member.Labels[label]; value != "" {
			selector[label] = value
		}
	}
	list, err := client.CoreV1().Pods(member.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: "status.phase=" + string(corev1.PodSucceeded), LabelSelector: selector.String(),
	})
	if err != nil {
		return 0, err
	}
	for i := range list.Items {
		pod := &list.Items[i]
		if pod.Status.Phase == corev1.PodSucceeded && podgroup.OwnerOf(pod) == set && (inSet || controller(pod).UID == owner.UID) && keyOf(pod) == key {
			finished++
		}
	}
	if owner.Kind != "Job" || owner.APIVersion != batchv1.SchemeGroupVersion.String() {
		return finished, nil
	}
	job, err := client.BatchV1().Jobs(member.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && job.UID != owner.UID {
		return finished, nil
	} else if err != nil {
		return finished, err
	}
	succeeded := int(job.Status.Succeeded)
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		succeeded += len(uncounted.Succeeded)
	}
	return max(finished, succeeded), nil
}

// controller returns the zero value for a pod without one.
func controller(pod *corev1.Pod) metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return *owner
	}
	return metav1.OwnerReference{}
}

// HasController reports whether something would make a pod again.
func HasController(pod *corev1.Pod) bool { return controller(pod).UID != "" }
