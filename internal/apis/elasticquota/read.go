package elasticquota

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// Parent returns the parent's name, which only the root lacks.
func (q *ElasticQuota) Parent() string {
	if q.Name == Root {
		return ""
	}
	return cmp.Or(q.Labels[ParentLabel], Root)
}

// IsParent reports whether the quota holds quotas rather than pods.
func (q *ElasticQuota) IsParent() bool { return q.Labels[IsParentLabel] == "true" || q.Name == Root }

// Lends reports whether others may use the quota's idle min.
func (q *ElasticQuota) Lends() bool { return q.Labels[LendsLabel] != "false" }

// Tree is "" for the default tree.
func (q *ElasticQuota) Tree() string { return q.Labels[TreeLabel] }

// IsTreeRoot reports whether the quota is the top of a named tree.
func (q *ElasticQuota) IsTreeRoot() bool { return q.Labels[IsRootLabel] == "true" }

// Min returns spec.min under the names that pods use.
func (q *ElasticQuota) Min() corev1.ResourceList { return renamed(q.Spec.Min) }

// Max returns spec.max under the names that pods use.
func (q *ElasticQuota) Max() corev1.ResourceList { return renamed(q.Spec.Max) }

func renamed(list corev1.ResourceList) corev1.ResourceList {
	for _, name := range []corev1.ResourceName{"batch-cpu", "batch-memory"} {
		if quantity, old := list["koordinator.sh/"+name]; old {
			list = maps.Clone(list)
			delete(list, "koordinator.sh/"+name)
			list["kubernetes.io/"+name] = quantity
		}
	}
	return respelled(list, Canonical)
}

// Weight returns the shared weight, or max if that is absent, malformed or all zero.
func (q *ElasticQuota) Weight() corev1.ResourceList {
	weight, _ := q.Resources(WeightKey) // Malformed reports the error.
	for _, quantity := range weight {
		if !quantity.IsZero() {
			return renamed(weight)
		}
	}
	return q.Max()
}

// Resources reads an annotation that holds a resource list. An absent one gives nil.
func (q *ElasticQuota) Resources(key string) (corev1.ResourceList, error) {
	text := q.Annotations[key]
	if text == "" {
		return nil, nil
	}
	var written map[corev1.ResourceName]json.RawMessage
	if err := json.Unmarshal([]byte(text), &written); err != nil {
		return nil, fmt.Errorf(`annotation %s is %.60q, which is not a JSON object such as {"cpu":"4"}: %w`, key, text, err)
	}
	list := make(corev1.ResourceList, len(written))
	for _, name := range slices.Sorted(maps.Keys(written)) {
		raw := written[name]
		quantity, err := configfile.Quantity(raw)
		if err != nil || quantity.Sign() < 0 {
			return nil, fmt.Errorf(`annotation %s gives %.64q as %.40s; write a quantity of 0 or more, such as "4" or "8Gi"`, key, name, raw)
		}
		list[Canonical(name)] = quantity
	}
	return list, nil
}

// Strings reads an annotation that holds an array of strings. An absent one gives nil.
func Strings(annotations map[string]string, key string) ([]string, error) {
	var items []string
	if text := annotations[key]; text != "" {
		if err := json.Unmarshal([]byte(text), &items); err != nil {
			return nil, fmt.Errorf(`annotation %s is %.60q, which is not a JSON array of strings such as ["a","b"]: %w`, key, text, err)
		}
	}
	return items, nil
}

// Namespaces returns those that the annotation binds to the quota, or none if it is malformed.
func (q *ElasticQuota) Namespaces() []string {
	namespaces, _ := Strings(q.Annotations, NamespacesKey) // Malformed reports the error.
	return namespaces
}

// Malformed returns what is wrong with the annotations that users write. The other methods ignore those.
func (q *ElasticQuota) Malformed() []error {
	var problems []error
	for _, key := range []string{WeightKey, AdmissionKey, TotalKey, UnschedulableKey} {
		if _, err := q.Resources(key); err != nil {
			problems = append(problems, err)
		}
	}
	for _, key := range []string{NamespacesKey, StrictKeysKey} {
		if _, err := Strings(q.Annotations, key); err != nil {
			problems = append(problems, err)
		}
	}
	if _, err := q.MinRuntime(); err != nil {
		problems = append(problems, err)
	}
	return problems
}

// MinRuntimeKey is an annotation of quotas: for how long after their start the quota's workloads are not to be evicted.
const MinRuntimeKey = "inlay.dev/min-runtime"

// MinRuntime returns 0 for a quota that asks for none.
func (q *ElasticQuota) MinRuntime() (time.Duration, error) {
	text, given := q.Annotations[MinRuntimeKey]
	if !given {
		return 0, nil
	}
	shield, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || shield < 0 {
		return 0, fmt.Errorf("annotation %s is %.40q; write a duration such as 10m", MinRuntimeKey, text)
	}
	return shield, nil
}

// MovableLabel is a label of pods and quotas. With "true", pods may be moved for a workload of the same priority. With "false"
// on a pod, it is never moved.
const MovableLabel = "inlay.dev/movable"

// Preemptible reports whether a pod may be evicted for a quota's sake.
func Preemptible(pod *corev1.Pod) bool { return pod.Labels[PreemptibleLabel] != "false" }

// Units returns a quantity in millicores of CPU or whole units of anything else, rounded up, from 0 to the
// largest int64.
func Units(name corev1.ResourceName, quantity resource.Quantity) int64 {
	scale, most := resource.Scale(0), int64(math.MaxInt64)
	if name == corev1.ResourceCPU {
		scale, most = resource.Milli, most/1000
	}
	switch {
	case quantity.Sign() <= 0:
		return 0
	case quantity.AsApproximateFloat64() > 2*float64(most) || quantity.CmpInt64(most) > 0:
		return math.MaxInt64
	}
	return quantity.ScaledValue(scale)
}

// Quantity is the reverse of Units, in Koordinator's formats.
func Quantity(name corev1.ResourceName, units int64) resource.Quantity {
	switch name {
	case corev1.ResourceCPU:
		return *resource.NewMilliQuantity(units, resource.DecimalSI)
	case corev1.ResourceMemory:
		return *resource.NewQuantity(units, resource.BinarySI)
	}
	return *resource.NewQuantity(units, resource.DecimalSI)
}
