package elasticquota

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// CheckResources returns an error for a key of min or max that is meant to be Inlay's own, but is not.
func (q *ElasticQuota) CheckResources() error {
	for _, list := range []corev1.ResourceList{q.Spec.Max, q.Spec.Min} {
		names := slices.Sorted(maps.Keys(list))
		for i, name := range names {
			if err := CheckResource(name); err != nil {
				return fmt.Errorf("quota %s: %w", q.Name, err)
			}
			if !IsModelKey(name) {
				continue
			}
			if k := slices.IndexFunc(names[:i], func(other corev1.ResourceName) bool { return Canonical(other) == Canonical(name) }); k >= 0 {
				return fmt.Errorf("quota %s: %s and %s name the same model; keep one", q.Name, names[k], name)
			}
		}
	}
	return nil
}

// CheckResource is CheckResources for one key. A key in another's domain may be a resource that no node offers yet.
func CheckResource(name corev1.ResourceName) error {
	const milli = string(GPUMilli)
	key := strings.ToLower(string(name))
	switch {
	case name == GPUMilli:
		return nil
	case IsModelKey(name) && len(validation.IsQualifiedName(string(name))) > 0:
		return fmt.Errorf("%.80q names no model; write a word of the model's name, as in %sH100, of at most 53 letters, digits and dashes", name, modelPrefix)
	case IsModelKey(name):
		return nil
	case strings.Contains(key, "inlay.dev/") || strings.HasPrefix(key, "gpu-milli") || strings.HasPrefix(key, "inlay.") && strings.Contains(key, "/gpu-milli"),
		strings.Contains(key, "mil") && configfile.Nearest(key, []string{milli}) != "":
		return fmt.Errorf("%.80q is no resource, and would limit nothing; did you mean %s?", name, milli)
	}
	return nil
}
