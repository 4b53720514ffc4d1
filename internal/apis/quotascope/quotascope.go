// Package quotascope applies a ResourceQuota's scopes to pods, as the API server does.
package quotascope

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"
)

var evaluator = core.NewPodEvaluator(nil, clock.RealClock{})

// Covers reports whether a pod of the quota's namespace counts for it. A scope that cannot be read leaves no pod out.
func Covers(q *corev1.ResourceQuota, pod *corev1.Pod) bool {
	var selectors []corev1.ScopedResourceSelectorRequirement
	for _, scope := range q.Spec.Scopes {
		selectors = append(selectors, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		selectors = append(selectors, q.Spec.ScopeSelector.MatchExpressions...)
	}
	matched, err := evaluator.MatchingScopes(pod, selectors)
	return err != nil || len(matched) == len(selectors)
}
