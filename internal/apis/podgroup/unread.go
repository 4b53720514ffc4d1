package podgroup

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	protectAdvice  = `label the pods quota.scheduling.koordinator.sh/preemptible: "false"`
	priorityAdvice = "set priorityClassName on the pods"
	budgetAdvice   = "create a PodDisruptionBudget"
	waitingAdvice  = "the queue policy keeps room for a workload that has waited long"
	groupAdvice    = "name a group in annotation " + NameKey
)

// unread lists the labels and annotations by which other schedulers are asked for something that Inlay does not do.
var unread = []struct {
	key string
	// value, unless "", is the only one that asks for anything.
	value string
	// unless, if not "", is an annotation with which the pod gets what it asks for all the same.
	unless string
	advice string
}{
	{key: "volcano.sh/preemptable", value: "false", advice: protectAdvice},
	{key: "volcano.sh/task-topology-affinity", advice: "use pod affinity"},
	{key: "volcano.sh/task-topology-anti-affinity", advice: "use pod anti-affinity"},
	{key: "volcano.sh/cooldown-time"},
	{key: "volcano.sh/revocable-zone"},
	{key: "volcano.sh/jdb-min-available", advice: budgetAdvice},
	{key: "volcano.sh/jdb-max-unavailable", advice: budgetAdvice},
	{key: "volcano.sh/sla-waiting-time", advice: waitingAdvice},
	{key: "sla-waiting-time", advice: waitingAdvice},
	{key: "scheduling.volcano.sh/group-name", unless: Volcano.Annotation, advice: "name the PodGroup in annotation " + Volcano.Annotation},
	{key: "kai.scheduler/preemptibility", value: "non-preemptible", advice: protectAdvice},
	{key: "kai.scheduler/segment-size"},
	{key: "priorityClassName", advice: priorityAdvice},
	{key: "gpu-fraction", advice: "ask for nvidia.com/gpumem-percentage in the container's limits"},
	{key: "gpu-memory", advice: "ask for nvidia.com/gpumem in the container's limits"},
	{key: "kueue.x-k8s.io/priority-class", advice: priorityAdvice},
	{key: "kueue.x-k8s.io/job-min-parallelism", advice: "state the least number of pods in annotation scheduling.volcano.sh/group-min-member"},
	{key: "kueue.x-k8s.io/max-exec-time-seconds", unless: RunTimeKey, advice: "set activeDeadlineSeconds on the pods"},
	{key: "kueue.x-k8s.io/podset-slice-required-topology"},
	{key: "gang.scheduling.koordinator.sh/groups", advice: "give all of the pods one group"},
	{key: "yunikorn.apache.org/task-group-name", advice: groupAdvice},
	{key: "yunikorn.apache.org/queue", advice: "name a quota in label quota.scheduling.koordinator.sh/name"},
	{key: policyPriority, advice: priorityAdvice},
}

func unreadKeys() (keys []string) {
	for _, row := range unread {
		keys = append(keys, row.key)
	}
	return keys
}

// Unread says all that a pod and its owner, which may be nil, ask for in vain. It leaves out what Kueue has seen to.
func (d *Declaration) Unread(pod *corev1.Pod, owner *Owner) []string {
	r := &reading{pod: pod, owner: owner}
	r.Ignored = slices.Clone(d.Ignored)
	settled := func(key string) bool { return strings.HasPrefix(key, "kueue.x-k8s.io/") && AdmittedByKueue(pod) }
	for _, row := range unread {
		if value := r.value(row.key); value != "" && (row.value == "" || value == row.value) && !settled(row.key) && pod.Annotations[row.unless] == "" {
			r.ignore("%s", strings.TrimSuffix("Inlay does not read "+row.key+"; "+row.advice, "; "))
		}
	}
	for _, keys := range [][]string{requiredKeys, preferredKeys} {
		if key, _ := r.first(keys...); key != "" && d.Name == "" && !settled(key) {
			r.ignore("%s has no effect on a pod that is in no group", key)
		}
	}
	// One that has been deleted asks for nothing.
	if owner != nil && apierrors.IsForbidden(owner.Missing) && len(d.Ignored) == 0 {
		r.ignore("whatever %s declares is unknown: %v", owner.Ref, owner.Missing)
	}
	return r.Ignored
}
