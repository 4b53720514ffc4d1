package snapshot

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
)

// countedBudget states a budget as the number of pods that it came to in the cluster. A percentage or a maxUnavailable
// is relative to the pods' controllers, which a snapshot lacks.
func countedBudget(saved *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	budget := saved.DeepCopy()
	budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = new(intstr.FromInt32(budget.Status.DesiredHealthy)), nil
	return budget
}

// createBudget writes its status too, for a cluster that has no controller to do so.
func createBudget(ctx context.Context, client kubernetes.Interface, budget *policyv1.PodDisruptionBudget) (*policyv1.PodDisruptionBudget, error) {
	budgets := client.PolicyV1().PodDisruptionBudgets(budget.Namespace)
	stored, err := budgets.Create(ctx, budget, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	stored.Status = budget.Status
	stored.Status.ObservedGeneration = stored.Generation
	if _, err := budgets.UpdateStatus(ctx, stored, metav1.UpdateOptions{}); err != nil && !apierrors.IsConflict(err) {
		return nil, err
	}
	return stored, nil
}

// MarkReady is for a restored cluster in which nothing runs pods. Evicting a pod spends its budget only if the pod is ready.
func (s *Snapshot) MarkReady(ctx context.Context, client kubernetes.Interface) error {
	const ready = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
	budgeted := map[string]bool{}
	for _, budget := range s.DisruptionBudgets {
		budgeted[budget.Namespace] = true
	}
	return createAll(ctx, "pod", s.Pods, func() {}, func(ctx context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
		if pod.Spec.NodeName == "" || !budgeted[pod.Namespace] {
			return pod, nil
		}
		return client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(ready), metav1.PatchOptions{}, "status")
	})
}
