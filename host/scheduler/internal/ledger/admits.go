package ledger

import (
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Admits returns a test of whether a node's labels match a pod, and whether the pod tolerates its taints.
func Admits(pod *corev1.Pod) func(*corev1.Node) (matches, tolerated bool) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	return func(node *corev1.Node) (bool, bool) {
		_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
		matches, _ := affinity.Match(node) // A malformed affinity matches nothing.
		return matches, !tainted
	}
}

// MayEverFit returns a test that a node's size, labels and taints let the pod run there. It errs only by saying yes.
func (p *Pod) MayEverFit() func(*Node) bool {
	admits := Admits(p.Object())
	return func(node *Node) bool {
		matches, tolerated := admits(node.Object)
		return matches && tolerated && node.MayFitEmpty(p)
	}
}
