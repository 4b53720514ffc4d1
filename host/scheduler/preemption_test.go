package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func cardsNode(name string, cards int) *corev1.Node {
	var entries []string
	for i := range cards {
		entries = append(entries, fmt.Sprintf(`{"id":"c%d","count":10,"devmem":1000,"devcore":100,"type":"NVIDIA A10","health":true}`, i))
	}
	return Registered(name, hal.NVIDIA, "["+strings.Join(entries, ",")+"]")
}

func important(priority int32, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Priority = &priority
	return pod
}

// A victim stays as terminating when it is evicted.
type victim struct {
	name, node string
	card       int
	memory     int64
	priority   int32
}

func (t victim) pod() *corev1.Pod {
	pod := important(t.priority, holding(Pod(t.name, GPU(1, t.memory, 0)), t.node, nvidiaKey, fmt.Sprintf("c%d,NVIDIA,%d,0:;", t.card, t.memory)))
	pod.Labels["name"], pod.Spec.TerminationGracePeriodSeconds = t.name, new(int64(30))
	return pod
}

func (r *rig) terminating() (names []string) {
	for _, pod := range r.list() {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

func TestWhoIsPreempted(t *testing.T) {
	for _, test := range []struct {
		name      string
		running   []victim
		protected string
		wants     Want
		victims   []string
	}{
		{
			name:    "one large share rather than four small",
			running: []victim{{"a", "n", 0, 900, 1}, {"b", "n", 1, 200, 1}, {"c", "n", 1, 200, 1}, {"d", "n", 1, 200, 1}, {"e", "n", 1, 200, 1}, {"top", "n", 2, 900, 9}},
			wants:   GPU(1, 0, -1), victims: []string{"a"},
		},
		{
			name:    "the card with one victim, though its share is the smallest",
			running: []victim{{"a", "n", 0, 100, 1}, {"b", "n", 1, 400, 1}, {"c", "n", 1, 400, 1}, {"top", "n", 2, 900, 9}},
			wants:   GPU(1, 0, -1), victims: []string{"a"},
		},
		{
			name:    "the least important, even if they are more",
			running: []victim{{"a", "n", 0, 900, 3}, {"b", "n", 1, 400, 1}, {"c", "n", 1, 400, 1}, {"top", "n", 2, 900, 9}},
			wants:   GPU(1, 0, -1), victims: []string{"b", "c"},
		},
		{
			name:    "only as much of a card as is needed",
			running: []victim{{"a", "n", 0, 200, 1}, {"b", "n", 0, 500, 1}, {"c", "n", 0, 200, 1}, {"top", "n", 1, 900, 9}, {"top2", "n", 2, 900, 9}},
			wants:   GPU(1, 600, 0), victims: []string{"b"},
		},
		{
			name:    "the two cheapest cards for a pod that wants two",
			running: []victim{{"a", "n", 0, 100, 1}, {"b", "n", 1, 400, 1}, {"c", "n", 1, 400, 1}, {"d", "n", 2, 100, 1}},
			wants:   GPU(2, 0, -1), victims: []string{"a", "d"},
		},
		{
			name:    "not a pod whose budget is spent, if others will do",
			running: []victim{{"a", "n", 0, 900, 1}, {"b", "n", 1, 400, 2}, {"c", "n", 1, 400, 2}, {"top", "n", 2, 900, 9}}, protected: "a",
			wants: GPU(1, 0, -1), victims: []string{"b", "c"},
		},
		{
			name:    "nobody, if every card keeps a more important victim",
			running: []victim{{"a", "n", 0, 500, 1}, {"top", "n", 0, 500, 9}, {"b", "n", 1, 500, 1}, {"top2", "n", 1, 500, 9}, {"top3", "n", 2, 900, 9}},
			wants:   GPU(1, 600, 0),
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, cardsNode("n", 3)).virtual()
			for _, victim := range test.running {
				r.create(victim.pod())
			}
			_, err := r.client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Create(t.Context(), &policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Name: "spent"},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"name": test.protected}}},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			r.start()

			preemptor := r.submit(important(5, Pod("preemptor", test.wants)))
			if test.victims == nil {
				require.Empty(t, preemptor.Status.NominatedNodeName)
				require.Empty(t, r.terminating())
				return
			}
			r.eventually("the evictions", func() bool { return len(r.terminating()) >= len(test.victims) })
			require.Equal(t, test.victims, r.terminating())
			for _, victim := range test.victims {
				r.remove(victim)
			}
			r.bound("preemptor")
			require.Empty(t, r.terminating())
			r.audit()
		})
	}
}

func TestTheFreedShareIsKeptForThePreemptor(t *testing.T) {
	r := newRig(t, cardsNode("n", 2)).virtual()
	r.create(victim{"a", "n", 0, 400, 1}.pod(), victim{"b", "n", 0, 400, 1}.pod(), victim{"top", "n", 1, 900, 9}.pod())
	r.start()
	r.submit(important(5, Pod("preemptor", GPU(1, 900, 0))))
	r.eventually("the evictions", func() bool { return len(r.terminating()) == 2 })
	r.remove("a")

	// Card 0 has 600 free now, of which the preemptor leaves nothing until b has gone, and then 100.
	r.refused(Pod("thief", GPU(1, 300, 0)), "nodes are available")
	r.create(Pod("modest", GPU(1, 100, 0)))
	require.Equal(t, "c1,NVIDIA,100,0:;", r.bound("modest").Annotations[nvidiaKey])
	r.remove("b")
	require.Equal(t, "c0,NVIDIA,900,0:;", r.bound("preemptor").Annotations[nvidiaKey])
	require.Empty(t, r.pod("thief").Spec.NodeName)
}

func TestPodsKeptOffForAPreemptorGoOnWhenItIsDeleted(t *testing.T) {
	r := newRig(t, cardsNode("n", 1)).virtual()
	r.create(victim{"a", "n", 0, 600, 1}.pod())
	r.start()
	r.submit(important(5, Pod("preemptor", GPU(1, 900, 0))))
	r.eventually("the eviction", func() bool { return len(r.terminating()) == 1 })
	r.refused(Pod("small", GPU(1, 300, 0)), "nodes are available")
	r.remove("preemptor")
	r.bound("small")
}

func TestALeavingPodIsWaitedForInsteadOfEvictingAnother(t *testing.T) {
	r := newRig(t, cardsNode("n1", 1), cardsNode("n2", 1)).virtual()
	r.create(victim{"staying", "n1", 0, 900, 1}.pod(), victim{"leaving", "n2", 0, 900, 2}.pod())
	require.NoError(t, r.pods.Delete(t.Context(), "leaving", metav1.DeleteOptions{}))
	r.start()
	require.Equal(t, "n2", r.submit(important(5, Pod("preemptor", GPU(1, 900, 0)))).Status.NominatedNodeName)
	r.remove("leaving")
	r.bound("preemptor")
	require.Empty(t, r.terminating())
}

// Victims that go at once race with the preemptor's return to the queue.
func TestVictimsThatGoAtOnceAreEnough(t *testing.T) {
	r := newRig(t, cardsNode("n", 2)).start()
	r.placed(important(2, Pod("spared", GPU(1, 0, -1))))
	for i := range 100 {
		victim, preemptor := fmt.Sprint("victim", i), fmt.Sprint("preemptor", i)
		r.create(important(1, Pod(victim, GPU(1, 0, -1).CPU(100_000))))
		r.bound(victim)
		r.create(important(5, Pod(preemptor, GPU(1, 0, -1).CPU(100_000))))
		r.bound(preemptor)
		require.NotNil(t, r.pod("spared"))
		r.remove(preemptor)
	}
}

func TestPreemptionForCPU(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1)).virtual().start()
	r.placed(important(2, Pod("spared", Want{}.CPU(60_000))))
	r.placed(important(1, Pod("victim", Want{}.CPU(60_000))))
	r.refused(important(1, Pod("equal", Want{}.CPU(70_000))), "preemption: no pod has a lower priority")
	r.create(important(5, Pod("preemptor", Want{}.CPU(60_000))))
	r.bound("preemptor")
	require.Nil(t, r.pod("victim"))
	require.NotNil(t, r.pod("spared"))
}
