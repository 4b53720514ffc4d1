package memapi

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// EnforceBudgets makes the eviction of a running pod spend its disruption budget, or fail. Nothing refills a budget.
func (c *Client) EnforceBudgets() { c.enforcesBudgets = true }

func (c *Client) spendBudget(ctx context.Context, namespace, name string, dryRun bool) error {
	pod, err := c.pods.get(namespace, name)
	if err != nil || pod.Status.Phase != corev1.PodRunning {
		return err
	}
	c.spending.Lock()
	defer c.spending.Unlock()
	client := c.PolicyV1().PodDisruptionBudgets(namespace)
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var budgets []*policyv1.PodDisruptionBudget
	for i, budget := range list.Items {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			budgets = append(budgets, &list.Items[i])
		}
	}
	switch {
	case len(budgets) > 1:
		return apierrors.NewServiceUnavailable("the pod has more than one disruption budget")
	case len(budgets) == 1 && budgets[0].Status.DisruptionsAllowed <= 0:
		return apierrors.NewTooManyRequests("evicting the pod would violate its disruption budget", 0)
	case len(budgets) == 1 && !dryRun:
		budgets[0].Status.DisruptionsAllowed--
		_, err = client.UpdateStatus(ctx, budgets[0], metav1.UpdateOptions{})
	}
	return err
}
