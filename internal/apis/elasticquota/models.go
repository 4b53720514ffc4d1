package elasticquota

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// modelPrefix begins a key that is GPUMilli for the cards of one model.
const modelPrefix = string(GPUMilli) + "."

// IsModelKey reports whether a key counts the cards of one model.
func IsModelKey(name corev1.ResourceName) bool { return strings.HasPrefix(string(name), modelPrefix) }

// words returns the runs of letters and digits in a model's name, in capitals and joined by dashes.
func words(model string) string {
	return strings.Join(strings.FieldsFunc(strings.ToUpper(model), func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '0' || r > '9') }), "-")
}

// Canonical returns the one spelling of a key for a model, and any other key as it is.
func Canonical(name corev1.ResourceName) corev1.ResourceName {
	if model, isModel := strings.CutPrefix(string(name), modelPrefix); isModel {
		return corev1.ResourceName(modelPrefix + words(model))
	}
	return name
}

// CountsModel reports whether a key counts a model's cards. Whole words must match, so A10 is not A100.
func CountsModel(key corev1.ResourceName, model string) bool {
	named, isModel := strings.CutPrefix(string(key), modelPrefix)
	return isModel && words(named) != "" && strings.Contains("-"+words(model)+"-", "-"+words(named)+"-")
}

// respelled copies a list only if a key changes.
func respelled(list corev1.ResourceList, spell func(corev1.ResourceName) corev1.ResourceName) corev1.ResourceList {
	for name := range list {
		if spell(name) == name {
			continue
		}
		changed := make(corev1.ResourceList, len(list))
		for name, quantity := range list {
			changed[spell(name)] = quantity
		}
		return changed
	}
	return list
}

// Spelled returns a list with the keys for models as the quota's spec writes them.
func (q *ElasticQuota) Spelled(list corev1.ResourceList) corev1.ResourceList {
	return respelled(list, func(name corev1.ResourceName) corev1.ResourceName {
		for _, own := range []corev1.ResourceList{q.Spec.Max, q.Spec.Min} {
			for written := range own {
				if IsModelKey(written) && Canonical(written) == name {
					return written
				}
			}
		}
		return name
	})
}

// Used returns status.used under the names of Min and Max.
func (q *ElasticQuota) Used() corev1.ResourceList { return respelled(q.Status.Used, Canonical) }

// Limits is Max, and has a key for each model that is only in Min. That is the max of all cards, or else Unlimited.
func (q *ElasticQuota) Limits() corev1.ResourceList {
	limits := corev1.ResourceList{}
	maps.Copy(limits, q.Max())
	all, limited := limits[GPUMilli]
	if !limited {
		all = Quantity(GPUMilli, Unlimited)
	}
	for name := range q.Min() {
		if _, listed := limits[name]; !listed && IsModelKey(name) {
			limits[name] = all
		}
	}
	return limits
}

// Unlimited is Koordinator's amount for no limit, which still fits an int64 as millicores.
const Unlimited = 4611686018427387
