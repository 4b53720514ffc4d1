// Package podgroup reads what makes pods a group, which binds together or not at all, and which queue they name. The
// spellings of Koordinator, Volcano, KAI, Kueue and the controllers of sets of pods are rows in its tables.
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
	// PreferredKey is like TopologyKey, but gives way if no value has room.
	PreferredKey = "inlay.dev/group-preferred-topology"
)

// MaxSize bounds how long one group can keep the scheduling loop.
const MaxSize = 10_000

// NextKey is written with the Binding of each pod that is bound together with others. Its value is NextVersion and
// the UID of the next of them, in a ring, so that a scheduler can tell where another left off.
const (
	NextKey     = "inlay.dev/group-next"
	NextVersion = "v1/"
)

// StartedKey is written along with NextKey if the group's minimum follows its workload's size. Its value is NextVersion and
// the minimum with which the group started, which holds until it stops: scaling up is no reason to restart what runs.
const StartedKey = "inlay.dev/group-started-with"

// OptInKey is an annotation of workloads: "true" makes their pods a group, and "false" keeps them from being one
// by their kind alone.
const OptInKey = "inlay.dev/group"

// Other projects' keys.
const (
	// QueueKey is Volcano's annotation of pods, and so the one to write for a queue whose name need not fit in a label.
	QueueKey = "scheduling.volcano.sh/queue-name"
	// KueueGroupKey is a label or an annotation of pods.
	KueueGroupKey = "kueue.x-k8s.io/pod-group-name"

	kueueQueue     = "kueue.x-k8s.io/queue-name"
	kueueTotal     = "kueue.x-k8s.io/pod-group-total-count"
	kueueFast      = "kueue.x-k8s.io/pod-group-fast-admission"
	kueueRequired  = "kueue.x-k8s.io/podset-required-topology"
	kueuePreferred = "kueue.x-k8s.io/podset-preferred-topology"
	// Kueue puts this label on the pods that it has admitted.
	kueuePodSet = "kueue.x-k8s.io/podset"

	kaiwoManaged = "kaiwo.silogen.ai/managed"
	kubeflowName = "training.kubeflow.org/job-name"
	kubeflowRole = "training.kubeflow.org/job-role"
)

// Each of these may be a label or an annotation, of a pod or of its workload. The first that is there counts.
var (
	queueKeys     = []string{kueueQueue, QueueKey, "volcano.sh/queue-name", "kai.scheduler/queue", "runai/queue"}
	minimumKeys   = []string{"scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member"}
	requiredKeys  = []string{TopologyKey, kueueRequired, "kai.scheduler/topology-required-placement"}
	preferredKeys = []string{PreferredKey, kueuePreferred, "kai.scheduler/topology-preferred-placement"}
)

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
