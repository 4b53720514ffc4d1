package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// sized returns a pod of a quota, or of none, that wants whole cards.
func sized(quota, name string, priority int32, cards int64) *corev1.Pod {
	pod := Pod(name, GPU(cards, 0, -1))
	of(quota, priority)(pod)
	return pod
}

// gangOf returns members of a quota that want so many cards each.
func gangOf(quota, name string, size int, cards int64) (pods []*corev1.Pod) {
	for i := range size {
		pods = append(pods, member(name, i, size, GPU(cards, 0, -1)))
		of(quota, 0)(pods[i])
	}
	return pods
}

func (r *rig) removeTerminating() {
	for _, name := range r.terminating() {
		r.remove(name)
	}
}

func TestAVictimThatIsStuckIsGivenUpOn(t *testing.T) {
	for name, waiting := range map[string][]*corev1.Pod{
		"a preemptor": {sized("a", "w", 9, 2)}, "a reclaimer": {sized("b", "w", 0, 2)}, "a group that reclaims": gangOf("b", "w", 2, 1),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Node("m", "T4", 2), Node("n", "T4", 2)).virtual().withQuotas(cards("a", 0, 6), cards("b", 2, 4)).start()
			r.run([]*corev1.Pod{sized("a", "stuck", 0, 2), sized("a", "other", 1, 2)})
			r.create(waiting...)
			r.awaitVictims("stuck")
			r.pass(89 * time.Second)
			require.Equal(t, []string{"stuck"}, r.terminating(), "it has its grace period and a minute")
			r.pass(2 * time.Second)
			require.Equal(t, []string{"other", "stuck"}, r.terminating())
			r.remove("other")
			r.awaitBound("w", len(waiting))
		})
	}
}

// No time passes here, so all preemptors share what the first has found.
func TestEachOfARunOfPreemptorsTakesTheCheapestVictimsAsTheyAreThen(t *testing.T) {
	r := newRig(t).virtual().withQuotas(cards("other", 0, 8))
	for i := range 4 {
		r.addNode(Node(fmt.Sprint("n", i), "T4", 2))
	}
	r.start()
	for i := range int32(4) {
		for k := range 2 {
			r.run([]*corev1.Pod{sized("", fmt.Sprintf("low%d-%d", i, k), 1+i, 1)})
		}
	}
	preempt := func(name string) []string {
		before := r.terminating()
		r.create(sized("", name, 9, 2))
		r.pass(0)
		return slices.DeleteFunc(r.terminating(), func(victim string) bool { return slices.Contains(before, victim) })
	}
	require.Equal(t, []string{"low0-0", "low0-1"}, preempt("first"))
	for _, k := range []string{"0", "1"} {
		r.remove("low3-" + k)
		r.run([]*corev1.Pod{sized("", "new"+k, 0, 1)})
	}
	require.Equal(t, []string{"new0", "new1"}, preempt("second"), "its node has changed")
	r.update("low1-0", func(pod *corev1.Pod) { pod.Labels[elasticquota.PreemptibleLabel] = "false" })
	require.Equal(t, []string{"low2-0", "low2-1"}, preempt("third"), "what was found earlier is verified")
	require.Empty(t, preempt("fourth"))
	r.update("low1-0", func(pod *corev1.Pod) { delete(pod.Labels, elasticquota.PreemptibleLabel) })
	require.Len(t, preempt("fifth"), 2, "nobody is refused on what was found earlier")
}

func TestAQuotaLosesWorkOnlyWhileItIsAboveItsMin(t *testing.T) {
	t.Run("groups stop being taken at the min", func(t *testing.T) {
		r := newRig(t).virtual().withQuotas(cards("a", 48, 72), cards("b", 24, 72))
		for i := range 6 {
			r.addNode(Node(fmt.Sprint("h", i), "H100", 8))
			r.addNode(Node(fmt.Sprint("t", i), "T4", 4))
		}
		r.start().run(slices.Concat(gangOf("b", "b1", 2, 8), gangOf("b", "b2", 2, 8), gangOf("b", "b3", 2, 8)))
		r.create(gangOf("a", "a", 6, 8)...)
		r.pass(10 * time.Minute)
		require.Empty(t, r.terminating(), "it would take all three, and the last from 16 cards")

		r.removeAll("a")
		r.create(gangOf("a", "a", 4, 8)...)
		r.eventually("two groups leave", func() bool { return len(r.terminating()) == 4 })
		r.removeTerminating()
		r.awaitBound("a", 4)
		require.Equal(t, 2, r.boundOf("b"))
	})
	t.Run("a pod is taken though that leaves less than the min", func(t *testing.T) {
		r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas(cards("a", 3, 4), cards("b", 1, 4)).start()
		r.placed(sized("b", "large", 0, 4))
		r.create(sized("a", "owner", 0, 1))
		r.awaitVictims("large")
		r.remove("large")
		r.create(sized("b", "large", 0, 4))
		r.bound("owner")
		r.pass(10 * time.Minute)
		require.Empty(t, r.terminating())
	})
	t.Run("an elastic group loses its surplus first", func(t *testing.T) {
		r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas(cards("a", 2, 4), cards("b", 0, 4)).start()
		for i := range 4 {
			pod := member("g", i, 2, wholeCard)
			of("b", 0)(pod)
			r.create(pod)
		}
		r.awaitBound("g", 4)
		r.create(sized("a", "owner", 0, 2))
		r.pass(0)
		require.Len(t, r.terminating(), 2)
		r.removeTerminating()
		r.bound("owner")
		r.pass(10 * time.Minute)
		require.Equal(t, 2, r.boundOf("g"))
	})
}

func TestAnUrgentPodInAFullQuotaDisplacesPodsOnDifferentNodes(t *testing.T) {
	r := newRig(t, Node("m", "T4", 2), Node("n", "T4", 2)).virtual().withQuotas(cards("q", 0, 2)).start()
	r.run([]*corev1.Pod{on("m", sized("q", "low-m", 0, 1)), on("n", sized("q", "low-n", 0, 1))})
	r.create(sized("q", "urgent", 9, 2))
	r.awaitVictims("low-m", "low-n")
	r.remove("low-m")
	r.refused(sized("q", "low-again", 0, 1), "Insufficient quotas")
	r.remove("low-n")
	r.bound("urgent")
}

func TestACriticalPriorityReachesOtherQuotasOnlyFromASystemNamespace(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1)).virtual().withQuotas(cards("a", 1, 1), cards("b", 0, 1)).start()
	r.placed(sized("a", "owner", 0, 1))
	r.create(sized("b", "pretender", scheduling.SystemCriticalPriority, 1))
	r.pass(10 * time.Minute)
	require.Empty(t, r.terminating())

	system := sized("", "system", scheduling.SystemCriticalPriority, 1)
	system.Namespace = metav1.NamespaceSystem
	r.create(system)
	r.awaitVictims("owner")
}

func TestAWaitingPodThatMatchesNoNodeLendsItsShare(t *testing.T) {
	for name, pod := range map[string]*corev1.Pod{
		"by its selector": on("nowhere", sized("a", "lost", 0, 1)), "by its model": annotated(sized("a", "lost", 0, 1), "nvidia.com/use-gputype", "H100"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Node("n", "T4", 2)).virtual().withQuotas(cards("a", 1, 2), cards("b", 1, 2)).start()
			r.refused(pod, "0/1 nodes")
			r.run([]*corev1.Pod{sized("b", "own", 0, 1), sized("b", "borrowed", 0, 1)})
		})
	}
}

func TestAPodThatMayNotBeEvictedAndIsOverItsMinLendsItsShare(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas(cards("a", 1, 4), cards("b", 0, 4)).start()
	pod := sized("a", "protected", 0, 2)
	pod.Labels[elasticquota.PreemptibleLabel] = "false"
	r.refused(pod, "Insufficient non-preemptible quotas")
	r.placed(sized("b", "borrower", 0, 4))
}

func TestTwoQuotasThatEachNeedTheOthersShareTakeTurns(t *testing.T) {
	half := milli + "=2k cpu=64"
	r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas(ElasticQuota("a", half, milli+"=4k cpu=128"), ElasticQuota("b", half, milli+"=4k cpu=128"))
	r.create(PodOfQuota("a", "p-cards", GPU(3, 0, -1).CPU(60_000)), PodOfQuota("b", "p-cpu", GPU(2, 0, -1).CPU(100_000)))
	r.start().awaitBound("p", 1)
	for _, pod := range r.list() {
		if pod.Spec.NodeName != "" {
			r.remove(pod.Name)
		}
	}
	r.awaitBound("p", 1)
}
