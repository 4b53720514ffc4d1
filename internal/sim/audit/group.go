package audit

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// A group counts its pods that have been bound since it last had none, and those of them that still are.
type group struct{ size, bound, holding int }

// join returns nil for a pod whose annotations give no group.
func (a *Auditor) join(pod *corev1.Pod) *group {
	name := pod.Annotations["gang.scheduling.koordinator.sh/name"]
	size, err := strconv.Atoi(pod.Annotations["gang.scheduling.koordinator.sh/min-available"])
	if name == "" || err != nil {
		return nil
	}
	name = pod.Namespace + "/" + name
	g := a.groups[name]
	// Pods that end at once must not be taken for a group that is gone before the rest of it has been bound.
	if g == nil || g.holding == 0 && g.bound >= g.size {
		g = &group{}
		a.groups[name] = g
	}
	g.size, g.bound, g.holding = max(g.size, size), g.bound+1, g.holding+1
	return g
}

func (g *group) leave(deleted bool) {
	if g == nil {
		return
	}
	if g.holding--; deleted && g.bound < g.size {
		g.bound--
	}
}

// CheckGroups is for the end of a run. It reports the groups of which too few pods were bound, and not deleted again.
func (a *Auditor) CheckGroups() {
	for _, name := range slices.Sorted(maps.Keys(a.groups)) {
		if g := a.groups[name]; 0 < g.bound && g.bound < g.size {
			a.report("group %s has had %d of its %d pods bound", name, g.bound, g.size)
		}
	}
}
