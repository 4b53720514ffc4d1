package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

type podEdit = func(*corev1.Pod)

func ownedBy(apiVersion, kind, name string) podEdit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

func labelled(key, value string) podEdit { return func(pod *corev1.Pod) { pod.Labels[key] = value } }

func within(nodes ...string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: nodes}},
			}},
		}}}
	}
}

var consenting = labelled(elasticquota.MovableLabel, "true")

// A fleet is a rig with replicas that the test scatters and recreates.
type fleet struct {
	*rig
	templates map[string]*corev1.Pod
}

func newFleet(t *testing.T, cards ...int) fleet {
	f := fleet{newRig(t).virtual(), map[string]*corev1.Pod{}}
	f.addNodes(cards)
	return f
}

func (f fleet) addNodes(cards []int) {
	for i, count := range cards {
		f.addNode(Node(fmt.Sprint("n", i), "T4", count))
	}
}

// put runs a replica of a ReplicaSet on a node, without tying it to that.
func (f fleet) put(node int, name string, want Want, edits ...podEdit) {
	f.t.Helper()
	pod := Pod(name, want)
	pod.Labels["app"], pod.Spec.TerminationGracePeriodSeconds = "web", new(int64(30))
	ownedBy("apps/v1", "ReplicaSet", "web")(pod)
	for _, edit := range edits {
		edit(pod)
	}
	f.templates[name] = pod.DeepCopy()
	pod.Status.NominatedNodeName = fmt.Sprint("n", node)
	require.Equal(f.t, pod.Status.NominatedNodeName, f.placed(pod).Spec.NodeName)
}

// scatter puts two replicas of one card on each of four nodes.
func (f fleet) scatter(edits ...podEdit) {
	f.t.Helper()
	for i := range 8 {
		f.put(i/2, fmt.Sprint("web-", i), wholeCard, edits...)
	}
}

func (f fleet) recreate(names ...string) {
	for _, name := range names {
		pod := f.templates[name].DeepCopy()
		pod.Name += "-again"
		f.templates[pod.Name] = pod
		f.create(pod)
	}
}

// finish recreates the pods that are leaving and then ends them, as a ReplicaSet and the kubelets would.
func (f fleet) finish() (moved []string) {
	f.pass(0)
	moved = f.terminating()
	f.recreate(moved...)
	f.pass(5 * time.Second)
	f.removeTerminating()
	f.pass(0)
	return moved
}

func (f fleet) notes(name string) string {
	return strings.Join(f.ask("", explanation.Question{Pod: name}).Notes, "\n")
}

func fourNodes(t *testing.T) fleet { return newFleet(t, 8, 8, 8, 8) }

func TestTwoMovesMakeRoomForEightCards(t *testing.T) {
	for _, policy := range []string{"fair", "fifo"} {
		t.Run(policy, func(t *testing.T) {
			f := fourNodes(t)
			f.options.QueuePolicy, f.options.NoEvents = policy, false
			f.start()
			f.scatter(consenting)
			f.pass(24 * time.Hour)
			require.Empty(t, f.terminating(), "nobody waits")

			f.refused(sized("", "big", 0, 8), "move: moving 2 pods")
			require.Contains(t, f.notes("big"), "room is kept for it on 1 nodes (move)")
			moved := f.terminating()
			f.recreate(moved...)
			f.pass(0)
			require.Equal(t, 10, f.boundOf("web"), "the replacements start at once")
			f.removeTerminating()
			f.bound("big")
			f.pass(time.Hour)
			require.Equal(t, [3]int{2, 8, 0}, [3]int{len(moved), f.boundOf("web"), len(f.terminating()) + f.core.Reservations.Len()})
			require.InDelta(t, 2, testutil.ToFloat64(f.core.Evictor.Moves.WithLabelValues("evicted")), 0)
			f.awaitEvent("Moved", "for pod default/big")
			f.awaitEvent("MovingPods", "Moving 2 pods")
		})
	}
}

func TestWhoMayBeMoved(t *testing.T) {
	movableQuota := cards("movable", 8, 32)
	movableQuota.Labels[elasticquota.MovableLabel] = "true"
	inGroup := func(size int) podEdit {
		return func(pod *corev1.Pod) { annotated(pod, podgroup.NameKey, "g", podgroup.MinKey, fmt.Sprint(size)) }
	}
	f := fourNodes(t)
	f.withQuotas(cards("own", 8, 32), cards("other", 8, 32), movableQuota).start()
	for _, test := range []struct {
		name  string
		edits []podEdit
		moves bool
	}{
		{"without consent", []podEdit{of("own", 5)}, false},
		{"with consent", []podEdit{of("own", 5), consenting}, true},
		{"with consent, of another quota", []podEdit{of("other", 5), consenting}, true},
		{"with its quota's consent", []podEdit{of("movable", 5)}, true},
		{"that takes its quota's consent back", []podEdit{of("movable", 5), labelled(elasticquota.MovableLabel, "false")}, false},
		{"of a lower priority", []podEdit{of("own", 4)}, true},
		{"of a lower priority in another quota", []podEdit{of("other", 4)}, false},
		{"of a higher priority", []podEdit{of("own", 6), consenting}, false},
		{"that is not preemptible", []podEdit{of("own", 5), consenting, labelled(elasticquota.PreemptibleLabel, "false")}, false},
		{"without a controller", []podEdit{of("own", 5), consenting, func(pod *corev1.Pod) { pod.OwnerReferences = nil }}, false},
		{"of a workflow", []podEdit{of("own", 5), consenting, ownedBy("argoproj.io/v1alpha1", "Workflow", "w")}, false},
		{"of a group of one", []podEdit{of("own", 5), consenting, inGroup(1)}, true},
	} {
		f.scatter(test.edits...)
		big := f.submit(sized("own", "big", 5, 8))
		require.Equal(t, test.moves, strings.Contains(message(big), "moving 2 pods"), "a pod %s: %s", test.name, message(big))
		if moved := f.finish(); test.moves {
			require.Equal(t, [3]int{2, 8, 1}, [3]int{len(moved), f.boundOf("web"), f.boundOf("big")}, test.name)
		} else {
			f.pass(time.Hour)
			require.Empty(t, append(moved, f.terminating()...), test.name)
		}
		f.removeAll("")
		f.pass(time.Minute)
	}
}

func TestAGroupsMembersAreNotMoved(t *testing.T) {
	f := newFleet(t, 2, 2)
	f.start()
	for i, pod := range gang("g", 2, consenting, ownedBy("batch/v1", "Job", "g")) {
		pod.Status.NominatedNodeName = fmt.Sprint("n", i)
		f.create(pod)
	}
	f.awaitBound("g", 2)
	f.refused(sized("", "big", 0, 2), "0/2 nodes")
	f.pass(time.Hour)
	require.Empty(t, f.terminating())
}

func TestAsFewAreMovedAsWillDo(t *testing.T) {
	type replica struct {
		node int
		name string
		want Want
	}
	whole := func(node int, name string, cards int64) replica { return replica{node, name, GPU(cards, 0, -1)} }
	share := func(node int, name string, mib int64) replica { return replica{node, name, GPU(1, mib, 0)} }
	// Pods whose names begin with "stays" do not consent.
	f := newFleet(t)
	f.start()
	for name, test := range map[string]struct {
		nodes   []int
		running []replica
		wants   Want
		moved   []string
	}{
		"the node with fewer pods": {
			[]int{4, 4}, []replica{whole(0, "a", 1), whole(0, "b", 1), whole(1, "c", 2)}, GPU(4, 0, -1), []string{"c"},
		},
		"one large pod rather than two small": {
			[]int{8, 4}, []replica{whole(0, "a", 1), whole(0, "b", 1), whole(0, "c", 3), whole(1, "stays", 1)}, GPU(5, 0, -1), []string{"c"},
		},
		"two small if the large has no place": {
			[]int{8, 2, 2}, []replica{whole(0, "a", 1), whole(0, "b", 1), whole(0, "c", 2), whole(1, "stays-1", 1), whole(2, "stays-2", 1)},
			GPU(6, 0, -1), []string{"a", "b"},
		},
		"none if one has no place": {
			[]int{4, 2, 2}, []replica{whole(0, "a", 2), whole(1, "stays-1", 1), whole(2, "stays-2", 1)}, GPU(4, 0, -1), nil,
		},
		"none if two would need the same place": {
			[]int{8, 4, 2}, []replica{whole(0, "a", 2), whole(0, "b", 2), whole(1, "stays-1", 1), whole(2, "stays-2", 1)}, GPU(8, 0, -1), nil,
		},
		"a share to another card": {
			[]int{1, 1}, []replica{share(0, "a", 3000), share(0, "b", 3000), share(1, "c", 7000)}, wholeCard, []string{"c"},
		},
	} {
		f.addNodes(test.nodes)
		for _, r := range test.running {
			f.put(r.node, r.name, r.want, ownedBy("apps/v1", "ReplicaSet", r.name), labelled(elasticquota.MovableLabel, fmt.Sprint(!strings.HasPrefix(r.name, "stays"))))
		}
		f.create(Pod("waiting", test.wants))
		require.Equal(t, test.moved, f.finish(), name)
		require.Equal(t, len(test.running)+min(len(test.moved), 1), f.boundOf(""), name)
		f.removeAll("")
		for i := range test.nodes {
			require.NoError(t, f.client.CoreV1().Nodes().Delete(t.Context(), fmt.Sprint("n", i), metav1.DeleteOptions{}))
		}
		f.pass(time.Minute)
	}
}

func TestPodsAreMovedForAGroup(t *testing.T) {
	f := fourNodes(t)
	f.start()
	f.scatter(consenting)
	f.create(gangOf("", "g", 3, 8)...)
	require.Len(t, f.finish(), 6)
	require.Equal(t, [2]int{3, 8}, [2]int{f.boundOf("g"), f.boundOf("web")})
}

func TestAMoversPlaceIsKeptForItsReplacement(t *testing.T) {
	moved := func(t *testing.T, spare ...int) fleet {
		f := newFleet(t, append([]int{2, 2}, spare...)...)
		f.withQuotas(cards("web", 2, 2), cards("other", 2, 8)).start()
		for i := range 2 {
			f.put(i, fmt.Sprint("web-", i), wholeCard, of("web", 0), consenting, ownedBy("apps/v1", "StatefulSet", "web"))
		}
		f.create(sized("other", "big", 0, 2))
		f.pass(0)
		require.Len(t, f.terminating(), 1)
		return f
	}
	t.Run("on its node", func(t *testing.T) {
		f := moved(t)
		name := f.terminating()[0]
		f.remove(name)
		f.bound("big")
		f.create(sized("other", "urgent", 9, 1), sized("web", "sibling", 0, 1))
		f.pass(30 * time.Second)
		require.Zero(t, f.boundOf("urgent")+f.boundOf("sibling"))
		f.placed(f.templates[name])
	})
	t.Run("in its quota", func(t *testing.T) {
		f := moved(t, 1)
		name := f.terminating()[0]
		f.refused(sized("web", "sibling", 0, 1), "Insufficient quotas")
		f.remove(name)
		f.pass(30 * time.Second)
		require.Zero(t, f.boundOf("sibling"))
		f.placed(f.templates[name])
	})
	t.Run("but not for ever", func(t *testing.T) {
		f := moved(t)
		f.removeTerminating()
		f.create(sized("web", "sibling", 0, 1))
		f.pass(91 * time.Second)
		require.Equal(t, [2]int{1, 0}, [2]int{f.boundOf("sibling"), f.core.Reservations.Len()})
	})
}

func TestAReplacementWaitsInItsPlaceWhileTheOldPodFillsTheQuota(t *testing.T) {
	f := newFleet(t, 2, 2)
	f.withQuotas(cards("web", 2, 2), cards("other", 2, 8)).start()
	for i := range 2 {
		f.put(i, fmt.Sprint("web-", i), wholeCard, of("web", 0), consenting)
	}
	f.refused(sized("other", "big", 0, 2), "moving 1 pods")
	f.recreate(f.terminating()...)
	f.awaitReason("web", "a place is kept for it")
	f.create(sized("other", "later", 0, 1))
	f.pass(20 * time.Second)
	f.removeTerminating()
	f.pass(0)
	require.Equal(t, [3]int{2, 1, 0}, [3]int{f.boundOf("web"), f.boundOf("big"), f.boundOf("later")})
}

func TestAPodThatItsQuotaWouldNotTakeBackStays(t *testing.T) {
	f := newFleet(t, 2, 2)
	f.withQuotas(cards("web", 0, 2), cards("other", 0, 8)).start()
	for i := range 2 {
		f.put(i, fmt.Sprint("web-", i), wholeCard, of("web", 0), consenting)
	}
	f.patchCustom(elasticquota.Resource, metav1.NamespaceDefault, "web", fmt.Sprintf(`{"spec":{"max":{%q:"1000"}}}`, milli))
	f.refused(sized("other", "big", 0, 2), "would have no other place")
	require.Empty(t, f.terminating())
}

func TestMovesBeginWhenTheyBecomePossible(t *testing.T) {
	t.Run("by consent", func(t *testing.T) {
		f := fourNodes(t)
		f.start()
		f.scatter()
		f.refused(sized("", "big", 0, 8), "0/4 nodes")
		require.Contains(t, f.notes("big"), "enough cards are free, but not where it fits, and no pod that may be moved is in its way")
		for _, name := range []string{"web-4", "web-5"} {
			f.pass(time.Hour)
			f.update(name, consenting)
		}
		f.awaitVictims("web-4", "web-5")
	})
	t.Run("by a card that comes free elsewhere", func(t *testing.T) {
		f := newFleet(t, 2, 1)
		f.options.QueuePolicy = "greedy"
		f.start()
		f.put(0, "web", wholeCard, consenting)
		f.put(1, "other", wholeCard)
		f.refused(sized("", "big", 0, 2), "0/2 nodes")
		f.pass(time.Hour)
		f.remove("other")
		f.awaitVictims("web")
	})
	t.Run("once waiting has cost as much as the work that is lost", func(t *testing.T) {
		f := newFleet(t, 4, 1)
		f.options.QueuePolicy = "greedy"
		f.start()
		f.put(0, "job", wholeCard, consenting, ownedBy("batch/v1", "Job", "job"), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
		// The move costs 605 card-minutes and one more each minute. The budget is 240 and four more each minute.
		f.pass(10 * time.Hour)
		f.refused(sized("", "big", 0, 4), "would cost too much")
		f.pass(365*time.Minute/3 - time.Minute)
		require.Empty(t, f.terminating())
		f.pass(2 * time.Minute)
		require.Equal(t, []string{"job"}, f.terminating())
	})
}

func TestMovesKeepToDisruptionBudgets(t *testing.T) {
	f := fourNodes(t)
	_, err := f.client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 3},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	// The watches are slow to show the evictions.
	f.distort = func(pod *corev1.Pod, _ bool) *corev1.Pod {
		if pod.DeletionTimestamp != nil {
			return nil
		}
		return pod
	}
	f.start()
	f.scatter(consenting)
	f.create(gangOf("", "g", 2, 8)...)
	f.awaitReason("g", "would break a disruption budget")
	f.removeAll("g")
	f.refused(sized("", "first", 0, 8), "moving 2 pods")
	f.refused(sized("", "second", 0, 8), "would break a disruption budget")
	require.Len(t, f.terminating(), 2)
}

func TestARefusedEvictionMovesOthers(t *testing.T) {
	f := fourNodes(t)
	f.client.BeforeEvict = func(eviction *policyv1.Eviction) error {
		if slices.Contains([]string{"web-1", "web-3", "web-7"}, eviction.Name) {
			return errors.New("not this one")
		}
		return nil
	}
	f.start()
	f.scatter(consenting)
	f.create(sized("", "big", 0, 8))
	require.Equal(t, []string{"web-4", "web-5"}, f.finish())
	require.Equal(t, [2]int{1, 0}, [2]int{f.boundOf("big"), f.core.Reservations.Len()})
}

func TestMovesKeepToTheirRate(t *testing.T) {
	for rate, want := range map[int][2]int{1: {0, 0}, 3: {2, 2}, 4: {4, 0}} {
		f := newFleet(t, 8, 8, 4)
		f.options.MoveRate = &rate
		f.start()
		// Each pair can go only to the small node.
		for i := range 4 {
			f.put(i/2, fmt.Sprint("web-", i), wholeCard, consenting, ownedBy("apps/v1", "ReplicaSet", fmt.Sprint(i/2)), within(fmt.Sprint("n", i/2), "n2"))
		}
		f.create(sized("", "big-0", 0, 8), sized("", "big-1", 0, 8))
		first := len(f.finish())
		f.pass(54 * time.Second)
		require.Empty(t, f.terminating())
		f.pass(2 * time.Second)
		require.Equal(t, want, [2]int{first, len(f.finish())}, "at a rate of %d", rate)
	}
}

func TestANewLeaderKeepsTheRoomThatMovesHaveMade(t *testing.T) {
	f := newFleet(t, 2, 2)
	f.options.QueuePolicy = "greedy"
	f.start()
	for i := range 2 {
		f.put(i, fmt.Sprint("web-", i), wholeCard, consenting)
	}
	f.refused(sized("", "big", 0, 2), "moving 1 pods")
	moved := f.terminating()
	f.recreate(moved...)
	f.pass(0)
	f.stop()
	f.create(sized("", "small", 0, 1))
	f.start().pass(5 * time.Second)
	require.Equal(t, moved, f.terminating())
	f.removeTerminating()
	f.bound("big")
}

func TestAQueuePluginChoosesAmongTheMoves(t *testing.T) {
	f := fourNodes(t)
	f.options.Plugins = []string{wasmtest.Build(t, moody)}
	f.start()
	for i, mood := range []string{"settled", "restless", "", "", "restless", "restless", "", ""} {
		f.put(i/2, fmt.Sprint("web-", i), wholeCard, consenting, labelled("mood", mood))
	}
	patient := sized("", "patient", 0, 8)
	patient.Labels["mood"] = "settled"
	f.refused(patient, "0/4 nodes")
	require.Empty(t, f.terminating())
	f.remove("patient")
	f.create(sized("", "big", 0, 8))
	require.Equal(t, []string{"web-4", "web-5"}, f.finish())
}
