package quota

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// A reach is the classes that pods of one shape could run on, by their size, selectors and tolerations. A pod demands no
// model beyond it, and room there is no room for the pod.
type reach struct {
	holds func(*ledger.Node) bool
	// witnesses names a node of each such class.
	witnesses map[*class]string
}

// usable leaves out the prices that are only for classes beyond a pod's reach, unless all are.
func (m *Manager) usable(pod *ledger.Pod, prices []price) []price {
	f := &m.fleet
	if !f.keys.any() || len(prices) == 1 {
		return prices
	}
	spec := corev1.PodSpec{NodeSelector: pod.Object().Spec.NodeSelector, Tolerations: pod.Object().Spec.Tolerations}
	if affinity := pod.Object().Spec.Affinity; affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	where, _ := spec.Marshal() // It has no field that can fail to encode.
	key := [2]string{string(where), fmt.Sprint(pod.CPUMilli, pod.MemoryBytes, " ", pod.RequestsKey())}
	r, known := f.reaches[key]
	if !known {
		if len(f.reaches) == mostShapes {
			clear(f.reaches)
			f.forgetful = true
		}
		r.holds = pod.MayEverFit()
		r.witnesses = m.witnesses(r.holds)
		f.reaches[key] = r
	}
	within := slices.DeleteFunc(slices.Clone(prices), func(p price) bool {
		return !slices.ContainsFunc(p.classes, func(c *class) bool { return r.witnesses[c] != "" })
	})
	if len(within) == 0 {
		return prices
	}
	return within
}

func (m *Manager) witnesses(holds func(*ledger.Node) bool) map[*class]string {
	found := map[*class]string{}
	for name, offer := range m.fleet.nodes {
		if found[offer.class] != "" {
			continue
		}
		if node := m.options.Ledger.Node(name); node != nil && holds(node) {
			found[offer.class] = name
		}
	}
	return found
}

// followReaches has the waiting pods priced again if a change of a node, which is nil once it is gone, has changed a reach.
func (m *Manager) followReaches(name string, node *ledger.Node, was, is *class) {
	f := &m.fleet
	if f.forgetful {
		f.reclassify()
	}
	for key, r := range f.reaches {
		if r.witnesses[was] == name {
			if was == is && r.holds(node) {
				continue
			}
		} else if node == nil || r.witnesses[is] != "" || !r.holds(node) {
			continue
		}
		now := m.witnesses(r.holds)
		if !maps.EqualFunc(now, r.witnesses, func(_, _ string) bool { return true }) {
			f.reclassify()
			return
		}
		f.reaches[key] = reach{r.holds, now}
	}
}
