package quotas

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// CheckPod is [elasticquota.Index.CheckPod], but trusts a cached index only for an answer that lets the pod in. One
// "kubectl apply" may bring both a quota and its pods.
func (r *Reading) CheckPod(cached *elasticquota.Index, pod *corev1.Pod) error {
	label := pod.Labels[elasticquota.NameLabel]
	if refusal := cached.CheckPod(pod); refusal == nil || elasticquota.IsBuiltIn(label) {
		return refusal
	}
	return elasticquota.NewIndex(r.Named(label), elasticquota.Gates{}).CheckPod(pod)
}
