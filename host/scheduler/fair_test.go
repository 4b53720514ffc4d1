package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAGroupIsNotStarvedBySmallPods(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas()
	r.options.GroupTimeout = 300 * time.Millisecond
	r.start()
	small := func(i int) string { return fmt.Sprint("small-", i) }
	for i := range 4 {
		r.placed(Pod(small(i), wholeCard))
	}
	r.create(gang("g", 3)...)
	r.awaitReason("g", "needs 3 pods at once")
	// A successor waits before each pod ends, so that there is never more than one free card for the taking.
	next := 4
	r.eventually("the group runs", func() bool {
		if r.boundOf("g") > 0 {
			return true
		}
		r.submit(Pod(small(next), wholeCard))
		next++
		pods := slices.DeleteFunc(r.those("small"), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
		r.remove(slices.MinFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name)
		r.eventually("the card is taken or kept", func() bool {
			return r.boundOf("") == 4 || slices.ContainsFunc(r.those("g"), func(pod corev1.Pod) bool { return strings.Contains(message(&pod), "room is kept") })
		})
		r.eventually("a small pod runs", func() bool { return r.boundOf("small") > 0 })
		return false
	})
	r.awaitBound("g", 3)
}

func TestRoomIsNotKeptForEver(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).virtual().withQuotas()
	r.options.GroupTimeout = 500 * time.Millisecond
	r.start().placed(Pod("earlier", wholeCard))
	r.create(gang("g", 2)...)
	r.awaitReason("g", "needs 2 pods at once")
	r.placed(Pod("service", wholeCard))
	r.remove("earlier")
	r.awaitReason("g", "room is kept")
	r.refused(Pod("small", wholeCard), "NodeKeptForGroup")
	r.pass(time.Minute)
	require.Zero(t, r.boundOf("small"))
	r.pass(5 * time.Minute)
	r.bound("small")
	require.Zero(t, r.boundOf("g"))
}

// runFor lets seconds go by, and ends each pod when it has run for its time. It calls each with the pods that are left.
func (r *rig) runFor(seconds int, lasts func(*corev1.Pod) int, each func(pods []corev1.Pod)) {
	ran := map[string]int{}
	for range seconds {
		r.pass(time.Second)
		for _, pod := range r.list() {
			if pod.Spec.NodeName == "" {
				continue
			}
			ran[pod.Name]++
			if ran[pod.Name] >= lasts(&pod) {
				r.remove(pod.Name)
			}
		}
		r.settle()
		each(r.list())
	}
}

func TestALargePodIsNotStarvedBySmallOnes(t *testing.T) {
	for policy, starts := range map[string]bool{"fair": true, "greedy": false} {
		r := newRig(t, Node("a", "T4", 8), Node("b", "T4", 8)).virtual().withQuotas()
		r.options.QueuePolicy, r.options.GroupTimeout = policy, time.Minute
		r.start()
		seconds := map[string]int{"large": 1000}
		lasts := func(pod *corev1.Pod) int { return seconds[pod.Name] }
		topUp := func(pods []corev1.Pod) {
			for range 24 - len(pods) {
				name := fmt.Sprint("small-", len(seconds))
				seconds[name] = 8 + len(seconds)*7%13
				r.create(Pod(name, wholeCard))
			}
		}
		r.runFor(2, lasts, topUp)
		r.create(Pod("large", GPU(8, 0, -1)))
		r.runFor(180, lasts, topUp)
		require.Equal(t, starts, r.boundOf("large") == 1, policy)
	}
}

func TestTwoQuotasThatWantTheWholeClusterGetHalfEach(t *testing.T) {
	for _, guarantee := range []int{0, 4} {
		r := newRig(t, Node("n", "T4", 8)).virtual().withQuotas(cards("a", guarantee, 8), cards("b", guarantee, 8)).start()
		for _, team := range []string{"a", "b"} {
			for i := range 40 {
				r.create(PodOfQuota(team, fmt.Sprint(team, "-", i), GPU(8, 0, -1)))
			}
			r.pass(time.Second)
		}
		held := map[byte]int{}
		r.runFor(400, func(pod *corev1.Pod) int { return map[byte]int{'a': 20, 'b': 10}[pod.Name[0]] }, func(pods []corev1.Pod) {
			for _, pod := range pods {
				if pod.Spec.NodeName != "" {
					held[pod.Name[0]]++
				}
			}
		})
		require.InDelta(t, 200, held['a'], 20, "guarantee %d", guarantee)
		require.InDelta(t, 200, held['b'], 20, "guarantee %d", guarantee)
	}
}
