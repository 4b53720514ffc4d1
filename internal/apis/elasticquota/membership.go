package elasticquota

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// KubernetesNamespaces are system namespaces in every cluster.
var KubernetesNamespaces = []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}

// CheckSystemNamespaces checks the values of --system-namespaces.
func CheckSystemNamespaces(names []string) error {
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("--system-namespaces has %.80q; write names like monitoring, with commas between them", name)
		}
	}
	return nil
}

// Of returns the name of the quota that counts a pod, or "" if there is none because the default quota is disabled.
// A label that [Index.CheckPod] refuses is passed over, since such a pod may run already or have another scheduler.
func (x *Index) Of(pod *corev1.Pod) string { return x.Find(pod.Namespace, pod.Labels[NameLabel]) }

// Find is Of for a pod's namespace and the value of its NameLabel.
func (x *Index) Find(namespace, label string) string {
	switch bound := x.byNamespace[namespace]; {
	case label != "" && x.check(namespace, label) == nil:
		return label
	case x.gates.DisableDefaultQuota:
		return ""
	case bound == Root:
		return Default
	default:
		return cmp.Or(bound, Default)
	}
}

// CheckPod returns why a pod may not use the quota that its label names, or nil.
func (x *Index) CheckPod(pod *corev1.Pod) error {
	if label := pod.Labels[NameLabel]; label != "" {
		return x.check(pod.Namespace, label)
	}
	return nil
}

// IsSystem reports whether a namespace is for the cluster's own pods.
func (x *Index) IsSystem(namespace string) bool {
	return slices.Contains(KubernetesNamespaces, namespace) || slices.Contains(x.SystemNamespaces, namespace)
}

func (x *Index) check(namespace, name string) error {
	q, bound := x.ByName[name], x.byNamespace[namespace]
	listed, closed := x.listed[name]
	switch {
	case name == Root:
		return fmt.Errorf("label %s names the root quota, which takes no pods", NameLabel)
	case q == nil && !IsBuiltIn(name):
		return fmt.Errorf("label %s names quota %s, which does not exist", NameLabel, name)
	case q != nil && q.Namespace == namespace, slices.Contains(listed, namespace):
		return nil
	case name == System && x.IsSystem(namespace):
		return nil
	case name == System:
		return fmt.Errorf("quota %s takes only the pods of system namespaces, and %s is not one; change label %s", name, namespace, NameLabel)
	case closed:
		return fmt.Errorf("quota %s does not take pods of namespace %s; name another quota, or have the namespace added to its annotation %s",
			name, namespace, NamespacesKey)
	// The default quota is unbounded and gives nothing back, so it would be a way round every max.
	case name == Default && bound != "" && !IsBuiltIn(bound):
		return fmt.Errorf("quota %s does not take pods of namespace %s, which has quota %s; remove label %s", name, namespace, bound, NameLabel)
	}
	return nil
}
