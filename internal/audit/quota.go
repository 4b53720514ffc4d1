package audit

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	quotaPrefix = "quota.scheduling.koordinator.sh/"
	gpuMilli    = "inlay.dev/gpu-milli"
)

type quota struct {
	name, parent string
	max, used    amounts
}

// AddQuotas has the auditor check, for the pods that it observes later, that no ElasticQuota passes its max.
func (a *Auditor) AddQuotas(objects []*unstructured.Unstructured) {
	for _, object := range objects {
		var read struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Max corev1.ResourceList `json:"max"`
			} `json:"spec"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &read); err != nil {
			a.report("quota %s: %v", object.GetName(), err)
		}
		meta := read.Metadata
		q := &quota{name: meta.Name, parent: meta.Labels[quotaPrefix+"parent"], max: amounts{}, used: amounts{}}
		for name, quantity := range read.Spec.Max {
			// The built-in quotas have more cores than an int64 has millicores.
			if quantity.CmpInt64(1<<53) < 0 {
				q.max[string(name)] = quantity.ScaledValue(scale(name))
			}
		}
		a.quotas[q.name] = q

		var namespaces []string
		_ = json.Unmarshal([]byte(meta.Annotations[quotaPrefix+"namespaces"]), &namespaces) // Absent or malformed means none.
		for _, namespace := range namespaces {
			if a.namespaces[namespace] == nil {
				a.namespaces[namespace] = q
			}
		}
		if meta.Name == meta.Namespace {
			a.namespaces[meta.Name] = q
		}
	}
}

// quotasOf returns a pod's quota and those above it.
func (a *Auditor) quotasOf(pod *corev1.Pod) (path []*quota) {
	q := a.namespaces[pod.Namespace]
	if name := pod.Labels[quotaPrefix+"name"]; name != "" {
		q = a.quotas[name]
	}
	for ; q != nil && !slices.Contains(path, q); q = a.quotas[q.parent] {
		path = append(path, q)
	}
	return path
}

// charge counts of a pod only the resources that its own quota limits.
func (a *Auditor) charge(pod *corev1.Pod, p *placement, takes amounts) {
	p.quotas, p.charged = a.quotasOf(pod), amounts{}
	for _, q := range p.quotas {
		for thing := range p.quotas[0].max {
			p.charged[thing] = takes[thing]
			q.used[thing] += takes[thing]
			if most, limited := q.max[thing]; limited && takes[thing] > 0 && q.used[thing] > most {
				a.report("pod %s takes %s in quota %s to %d of %d", pod.Name, thing, q.name, q.used[thing], most)
			}
		}
	}
}
