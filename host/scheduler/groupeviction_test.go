package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// of puts a pod in a quota unless that is "", and has it stay as terminating when it is evicted.
func of(quota string, priority int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		if pod.Spec.Priority, pod.Spec.TerminationGracePeriodSeconds = &priority, new(int64(30)); quota != "" {
			pod.Labels[elasticquota.NameLabel] = quota
		}
	}
}

func single(name string, edit func(*corev1.Pod)) *corev1.Pod {
	pod := Pod(name, wholeCard)
	edit(pod)
	return pod
}

func (r *rig) run(pods []*corev1.Pod) {
	r.t.Helper()
	r.create(pods...)
	for _, pod := range pods {
		r.bound(pod.Name)
	}
}

func (r *rig) awaitVictims(names ...string) {
	r.t.Helper()
	r.eventually(fmt.Sprint(names, " leave"), func() bool { return slices.Equal(r.terminating(), names) })
}

func TestAGroupPassesQuotaAsAWhole(t *testing.T) {
	t.Run("elastic", func(t *testing.T) {
		r := eightCards(t).withQuotas(cards("q", 0, 3), cards("other", 0, 8)).start()
		r.create(gang("g", 4, of("q", 0))...)
		r.awaitReason("g", "needs 4 pods at once: Insufficient quotas, quotaName: q")
		require.Equal(t, "QuotaExceeded", reason(r.pod("g-0")))
		require.Zero(t, amount(r.summaries()["q"].Used, milli))
		r.patchCustom(elasticquota.Resource, "default", "q", `{"spec":{"max":{"`+milli+`":"4k"}}}`)
		r.awaitBound("g", 4)
		require.EqualValues(t, 4000, amount(r.summaries()["q"].Used, milli))

		split := gang("split", 2, of("q", 0))
		of("other", 0)(split[1])
		r.create(split...)
		r.awaitReason("split", "it has pods in the quotas q and other")
	})
	t.Run("a ResourceQuota", func(t *testing.T) {
		r := eightCards(t)
		_, err := r.client.CoreV1().ResourceQuotas("default").Create(t.Context(), &corev1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: Amounts("limits.nvidia.com/gpucores=300")},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		r.start().placed(Pod("single", wholeCard))
		r.create(gang("g", 3)...)
		r.awaitReason("g", "has 200 of 300 left for nvidia.com/gpucores, and the pods need 300")
		r.remove("single")
		r.awaitBound("g", 3)
	})
	t.Run("though each of two has a share of only half the cards", func(t *testing.T) {
		r := eightCards(t).withQuotas(cards("a", 4, 8), cards("b", 4, 8))
		r.create(slices.Concat(gang("a", 6, of("a", 0)), gang("b", 6, of("b", 0)))...)
		r.start().awaitBound("", 6)
		first, second := "a", "b"
		if r.boundOf("a") == 0 {
			first, second = second, first
		}
		require.Equal(t, 6, r.boundOf(first))
		r.removeAll(first)
		r.awaitBound(second, 6)
	})
}

func TestAGroupPreemptsOnlyIfAllOfItThenFits(t *testing.T) {
	for name, quota := range map[string]string{"without quotas": "", "within a quota": "q"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Node("m", "T4", 3), Node("n", "T4", 3)).virtual()
			if quota != "" {
				r.withQuotas(cards("q", 6, 6))
			}
			r.start()
			for i, priority := range []int32{3, 1, 9, 2, 9} {
				r.placed(single(fmt.Sprint("p", i), of(quota, priority)))
			}
			r.create(gang("large", 5, of(quota, 5))...)
			r.awaitReason("large", "needs 5 pods at once")
			r.create(gang("polite", 2, of(quota, 5), func(pod *corev1.Pod) { pod.Spec.PreemptionPolicy = new(corev1.PreemptNever) })...)
			r.awaitReason("polite", "needs 2 pods at once")
			require.Empty(t, r.terminating())
			r.removeAll("polite")

			r.create(gang("g", 3, of(quota, 5))...)
			r.awaitReason("g", "preemption: evicting 2 less important pods")
			r.awaitVictims("p1", "p3")
			r.remove("p1")
			r.refused(single("thief", of(quota, 0)), "")
			r.remove("p3")
			r.awaitBound("g", 3)
			require.Empty(t, r.terminating())
		})
	}
}

func TestAGroupEvictsOnlyThoseInItsWay(t *testing.T) {
	r := newRig(t, Node("m", "T4", 2), Node("n", "T4", 2), Node("o", "T4", 2)).virtual().start()
	for name, priority := range map[string]int32{"m1": 1, "m2": 9, "n1": 2, "n2": 3} {
		r.placed(on(name[:1], single(name, of("", priority))))
	}
	for i := range 2 {
		r.create(important(5, member("g", i, 2, GPU(2, 0, -1))))
	}
	r.awaitVictims("n1", "n2")
	r.removeAll("n")
	r.awaitBound("g", 2)
	require.Empty(t, r.terminating())
}

func TestAGroupIsAVictimAsAWhole(t *testing.T) {
	fourCards := func(t *testing.T) *rig { return newRig(t, Node("m", "T4", 2), Node("n", "T4", 2)).virtual() }
	t.Run("of a pod, unless a single one will do", func(t *testing.T) {
		r := fourCards(t).start()
		r.run(gang("low", 3, of("", 1)))
		r.placed(single("lone", of("", 1)))
		r.create(single("first", of("", 5)))
		r.awaitVictims("lone")
		r.remove("lone")
		r.bound("first")
		r.create(single("second", of("", 5)))
		r.awaitVictims("low-0", "low-1", "low-2")
		r.removeAll("low")
		r.bound("second")
	})
	t.Run("of a group, and then starts as a whole again", func(t *testing.T) {
		r := fourCards(t).start()
		r.run(gang("low", 4, of("", 1)))
		r.create(gang("high", 2, of("", 5))...)
		r.awaitVictims("low-0", "low-1", "low-2", "low-3")
		r.removeAll("low")
		r.create(gang("low", 4, of("", 1))...)
		r.awaitBound("high", 2)
		r.awaitReason("low", "needs 4 pods at once")
		require.Zero(t, r.boundOf("low"))
	})
	t.Run("or not at all", func(t *testing.T) {
		r := fourCards(t).start()
		mixed := gang("mixed", 4, of("", 1))
		of("", 9)(mixed[3])
		r.run(mixed)
		r.refused(single("pod", of("", 5)), "")
		r.create(gang("g", 2, of("", 5))...)
		r.awaitReason("g", "needs 2 pods at once")
		require.Empty(t, r.terminating())
	})
	t.Run("of reclaim", func(t *testing.T) {
		r := fourCards(t).withQuotas(cards("a", 3, 4), cards("b", 1, 4)).start()
		r.run(gang("a", 4, of("a", 9)))
		r.create(single("b", of("b", 0)))
		r.awaitVictims("a-0", "a-1", "a-2", "a-3")
		r.removeAll("a")
		r.bound("b")
	})
	t.Run("of revocation", func(t *testing.T) {
		r := fourCards(t).withQuotas(cards("a", 0, 4))
		r.configYAML += "profiles: [{pluginConfig: [{name: ElasticQuota, args: {monitorAllQuotas: true, delayEvictTime: 1ms, revokePodInterval: 10ms}}]}]"
		r.start().run(gang("g", 3, of("a", 0)))
		r.placed(single("kept", of("a", 9)))
		r.patchCustom(elasticquota.Resource, "default", "a", `{"spec":{"max":{"`+milli+`":"3k"}}}`)
		r.awaitVictims("g-0", "g-1", "g-2")
	})
}

func TestGroupsAmidEvictionsAllRunWhole(t *testing.T) {
	r := eightCards(t).withQuotas(cards("a", 4, 8), cards("b", 4, 8)).start()
	random := rand.New(rand.NewPCG(1, 0))
	for round := range 10 {
		sizes := map[string]int{}
		var pods []*corev1.Pod
		for i := range 8 {
			name, size := fmt.Sprint("g", round, "x", i), 1+random.IntN(6)
			sizes[name] = size
			pods = append(pods, gang(name, size, of([]string{"a", "b"}[random.IntN(2)], random.Int32N(3)))...)
		}
		for _, pod := range pods {
			r.submit(pod)
		}
		// Victims end, and so does each group that runs, until none is left.
		r.eventually(fmt.Sprint("round ", round, " is over"), func() bool {
			require.LessOrEqual(t, r.boundOf(""), 8)
			for name, size := range sizes {
				bound := r.boundOf(name)
				staying := slices.DeleteFunc(r.those(name), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
				if len(staying) == 0 || bound == size && len(staying) == size {
					for _, pod := range r.those(name) {
						_ = r.pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
					}
					delete(sizes, name)
				}
			}
			return len(sizes) == 0
		})
	}
	r.eventually("all is given back", func() bool { return r.held()+r.core.Reservations.Len() == 0 })
}

func TestAGroupReclaimsOnlyIfAllOfItThenFits(t *testing.T) {
	setUp := func(t *testing.T, change func(*rig)) *rig {
		r := newRig(t, Node("m", "T4", 2), Node("n", "T4", 2)).virtual().withQuotas(cards("a", 1, 4), cards("b", 3, 4))
		change(r)
		r.start()
		for i := range int32(4) {
			r.placed(single(fmt.Sprint("a", i), of("a", 100+i)))
		}
		return r
	}
	t.Run("within its min", func(t *testing.T) {
		r := setUp(t, func(*rig) {})
		r.create(gang("beyond", 4, of("b", 0))...)
		r.awaitReason("beyond", "needs 4 pods at once")
		r.create(gang("picky", 3, of("b", 0), func(pod *corev1.Pod) { on("m", pod) })...)
		r.awaitReason("picky", "needs 3 pods at once")
		require.Empty(t, r.terminating())

		r.create(gang("g", 3, of("b", 0))...)
		r.awaitReason("g", "taking back capacity that quota b has lent, from 3 pods")
		r.awaitVictims("a0", "a1", "a2")
		r.remove("a0")
		r.refused(single("again", of("a", 100)), "")
		r.remove("a1")
		r.remove("a2")
		r.awaitBound("g", 3)
	})
	t.Run("past a pod whose eviction is refused", func(t *testing.T) {
		r := setUp(t, func(r *rig) {
			r.client.BeforeEvict = func(e *policyv1.Eviction) error {
				return map[string]error{"a1": errors.New("the budget allows no disruption")}[e.Name]
			}
		})
		r.create(gang("g", 2, of("b", 0))...)
		r.awaitVictims("a0", "a2")
	})
	t.Run("in preview", func(t *testing.T) {
		r := setUp(t, func(r *rig) { r.options.QuotaReclaim = "preview" })
		r.create(gang("g", 2, of("b", 0))...)
		r.awaitReason("g", "by evicting 2 pods, first [default/a0 default/a1]")
		require.Empty(t, r.terminating())
	})
}
