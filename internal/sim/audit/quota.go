package audit

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	quotaPrefix = "quota.scheduling.koordinator.sh/"
	gpuMilli    = "inlay.dev/gpu-milli"
	ofModel     = gpuMilli + "."
	ofCard      = "cards of "

	defaultQuota, systemQuota = "koordinator-default-quota", "koordinator-system-quota"
)

type quota struct {
	name, parent string
	max, used    amounts
	// takes is nil for a quota that takes every namespace.
	takes []string
	// movable is set if its pods consent to moves.
	movable bool
}

// AddQuotas has the auditor check, for the pods that it observes later, that no ElasticQuota passes its max or
// takes a pod that may not use it.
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
				thing := string(name)
				if model, isModel := strings.CutPrefix(thing, ofModel); isModel {
					thing = ofModel + strings.Join(wordsOf(model), "-")
				}
				q.max[thing] = quantity.ScaledValue(scale(name))
			}
		}
		a.quotas[q.name] = q
		q.movable = meta.Labels[movableLabel] == "true"

		var namespaces []string
		if list := meta.Annotations[quotaPrefix+"namespaces"]; list != "" && list != "null" {
			_ = json.Unmarshal([]byte(list), &namespaces) // A malformed list has none.
			q.takes = append([]string{meta.Namespace}, namespaces...)
		}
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

// mayName reports whether a namespace's pods may name a quota. It knows only the usual system namespaces.
func (a *Auditor) mayName(namespace, name string) bool {
	switch q, own := a.quotas[name], a.namespaces[namespace]; {
	case q != nil && slices.Contains(q.takes, namespace):
		return true
	case name == systemQuota:
		return slices.Contains([]string{"kube-system", "kube-public", "kube-node-lease", "koordinator-system", "inlay-system"}, namespace)
	case q != nil && q.takes != nil:
		return false
	case name == defaultQuota:
		return own == nil || own.name == systemQuota
	default:
		return q != nil
	}
}

// quotasOf returns a pod's quota and those above it.
func (a *Auditor) quotasOf(pod *corev1.Pod) (path []*quota) {
	q := a.namespaces[pod.Namespace]
	if name := pod.Labels[quotaPrefix+"name"]; name != "" && a.mayName(pod.Namespace, name) {
		q = a.quotas[name]
	}
	for ; q != nil && !slices.Contains(path, q); q = a.quotas[q.parent] {
		path = append(path, q)
	}
	return path
}

var word = regexp.MustCompile(`[A-Z0-9]+`)

func wordsOf(model string) []string { return word.FindAllString(strings.ToUpper(model), -1) }

// addCards counts cards among all, and under their model's whole name.
func (all amounts) addCards(model string, milli int64) {
	all[gpuMilli] += milli
	all[ofCard+model] += milli
}

// ofModels adds up the cards whose model has some words in a row.
func (all amounts) ofModels(words []string) (milli int64) {
	for thing, amount := range all {
		model, isCard := strings.CutPrefix(thing, ofCard)
		for own := wordsOf(model); isCard && len(own) >= len(words); own = own[1:] {
			if slices.Equal(own[:len(words)], words) {
				milli += amount
				break
			}
		}
	}
	return milli
}

// charge counts of a pod its models, and of other resources only those that its own quota limits.
func (a *Auditor) charge(pod *corev1.Pod, p *placement, takes amounts) {
	if name := pod.Labels[quotaPrefix+"name"]; name != "" && len(a.quotas) > 0 && !a.mayName(pod.Namespace, name) {
		a.report("pod %s of namespace %s is placed, though it may not use quota %s", pod.Name, pod.Namespace, name)
	}
	p.quotas, p.charged = a.quotasOf(pod), amounts{}
	for _, q := range p.quotas {
		for thing := range q.max {
			if model, isModel := strings.CutPrefix(thing, ofModel); isModel && model != "" {
				p.charged[thing] = takes.ofModels(wordsOf(model))
			} else if q == p.quotas[0] {
				p.charged[thing] = takes[thing]
			}
		}
	}
	for _, q := range p.quotas {
		for thing, amount := range p.charged {
			q.used[thing] += amount
			if most, limited := q.max[thing]; limited && amount > 0 && q.used[thing] > most {
				a.report("pod %s takes %s in quota %s to %d of %d", pod.Name, thing, q.name, q.used[thing], most)
			}
		}
	}
}
