// Package podgroup holds what makes pods a group, which binds together or not at all.
package podgroup

import "strings"

// Labels of pods. Each names a PodGroup of its own API group, which gives the minimum size.
const (
	Label       = "scheduling.x-k8s.io/pod-group"
	LegacyLabel = "pod-group.scheduling.sigs.k8s.io"
)

// Annotations of pods.
const (
	// NameKey names the group within the pod's namespace. See [NamedByLabel].
	NameKey = "gang.scheduling.koordinator.sh/name"
	// MinKey is the group's minimum size.
	MinKey = "gang.scheduling.koordinator.sh/min-available"
	// TopologyKey names a node label whose value all members must share. A workload passes it on to its pods.
	TopologyKey = "inlay.dev/group-topology"
)

// MaxSize bounds how long one group can keep the scheduling loop.
const MaxSize = 10_000

// NextKey is written with the Binding of each pod that is bound together with others. Its value is NextVersion and
// the UID of the next of them, in a ring, so that a scheduler can tell where another left off.
const (
	NextKey     = "inlay.dev/group-next"
	NextVersion = "v1/"
)

// OptInKey is an annotation of workloads: "true" makes their pods a group, and "false" keeps a Ray cluster from
// being one.
const OptInKey = "inlay.dev/group"

// NamedByLabel returns a value for NameKey whose end the scheduler replaces by the value of a pod's label. A
// template needs that, since it cannot know which running instance a pod belongs to.
func NamedByLabel(prefix, label string) string { return prefix + "{label:" + label + "}" }

// SplitName undoes NamedByLabel. The label is "" for any other name.
func SplitName(name string) (prefix, label string) {
	if rest, closed := strings.CutSuffix(name, "}"); closed {
		if prefix, label, _ = strings.Cut(rest, "{label:"); label != "" {
			return prefix, label
		}
	}
	return name, ""
}
