package elasticquota

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// CheckResources returns an error for a key of min or max that is meant to be Inlay's own, but is not.
func (q *ElasticQuota) CheckResources() error {
	for _, list := range []corev1.ResourceList{q.Spec.Max, q.Spec.Min} {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			if err := CheckResource(name); err != nil {
				return fmt.Errorf("quota %s: %w", q.Name, err)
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
	case strings.HasPrefix(string(name), milli+"."):
		return fmt.Errorf("%.80q is a limit for one model of card, which is not supported; use %s", name, milli)
	case strings.Contains(key, "inlay.dev/") || key == "gpu-milli" || strings.HasPrefix(key, "inlay.") && strings.HasSuffix(key, "/gpu-milli"),
		strings.Contains(key, "mil") && configfile.Nearest(key, []string{milli}) != "":
		return fmt.Errorf("%.80q is no resource, and would limit nothing; did you mean %s?", name, milli)
	}
	return nil
}
