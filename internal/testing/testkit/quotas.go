package testkit

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// Amounts reads a list such as "cpu=4 memory=8Gi".
func Amounts(text string) (list corev1.ResourceList) {
	for item := range strings.FieldsSeq(text) {
		if list == nil {
			list = corev1.ResourceList{}
		}
		name, amount, _ := strings.Cut(item, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// ElasticQuota returns a quota in the default namespace, with a min and a max as Amounts reads them. Each mark is
// "key=value" for a label or "key: value" for an annotation, without Koordinator's prefix.
func ElasticQuota(name, least, most string, marks ...string) *elasticquota.ElasticQuota {
	q := elasticquota.New(metav1.NamespaceDefault, name)
	q.Spec = elasticquota.Spec{Min: Amounts(least), Max: Amounts(most)}
	for _, mark := range marks {
		if key, value, isAnnotation := strings.Cut(mark, ": "); isAnnotation {
			q.Annotations[elasticquota.Prefix+key] = value
		} else {
			key, value, _ = strings.Cut(mark, "=")
			q.Labels[elasticquota.Prefix+key] = value
		}
	}
	return q
}

// PodOfQuota is like Pod for one that names a quota.
func PodOfQuota(quota, name string, wants ...Want) *corev1.Pod {
	pod := Pod(name, wants...)
	pod.Labels[elasticquota.NameLabel] = quota
	return pod
}
