package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

var wholeCard = GPU(1, 0, -1)

func member(group string, i, size int, want Want) *corev1.Pod {
	return annotated(Pod(fmt.Sprint(group, "-", i), want), podgroup.NameKey, group, podgroup.MinKey, fmt.Sprint(size))
}

// gang returns members that want a card each.
func gang(name string, size int, edits ...func(*corev1.Pod)) (pods []*corev1.Pod) {
	for i := range size {
		pods = append(pods, member(name, i, size, wholeCard))
		for _, edit := range edits {
			edit(pods[i])
		}
	}
	return pods
}

// those returns the pods whose names have a prefix.
func (r *rig) those(prefix string) []corev1.Pod {
	return slices.DeleteFunc(r.list(), func(pod corev1.Pod) bool { return !strings.HasPrefix(pod.Name, prefix) })
}

func (r *rig) boundOf(prefix string) (n int) {
	for _, pod := range r.those(prefix) {
		if pod.Spec.NodeName != "" {
			n++
		}
	}
	return n
}

func (r *rig) awaitBound(prefix string, n int) {
	r.t.Helper()
	r.eventually(fmt.Sprint(n, " of ", prefix, " are bound"), func() bool { return r.boundOf(prefix) == n })
}

// awaitReason returns once every waiting pod with the prefix has been told, and at least one.
func (r *rig) awaitReason(prefix, reason string) {
	r.t.Helper()
	r.eventually(prefix+" is told: "+reason, func() bool {
		pods := slices.DeleteFunc(r.those(prefix), func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" })
		return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !strings.Contains(message(&pod), reason) })
	})
}

func (r *rig) removeAll(prefix string) {
	for _, pod := range r.those(prefix) {
		r.remove(pod.Name)
	}
}

// held counts the pods that the ledger holds anything for.
func (r *rig) held() (n int) {
	for _, node := range r.core.Ledger.Nodes() {
		n += len(node.Pods)
	}
	return n
}

func eightCards(t *testing.T) *rig { return eightRealCards(t).virtual() }

// eightRealCards is for what depends on goroutines.
func eightRealCards(t *testing.T) *rig {
	return newRig(t, Node("m", "T4", 4), Node("n", "T4", 4)).withQuotas()
}

func TestOfTwoGroupsOneRunsAndTheOtherFollows(t *testing.T) {
	r := eightCards(t).start()
	firsts := map[string]int{}
	for seed := range uint64(100) {
		a, b := fmt.Sprint("a", seed), fmt.Sprint("b", seed)
		pods, random := slices.Concat(gang(a, 6), gang(b, 6)), rand.New(rand.NewPCG(seed, 0))
		random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		for _, pod := range pods {
			if random.IntN(4) == 0 {
				r.submit(pod)
			} else {
				r.create(pod)
			}
		}
		r.eventually("one of them runs", func() bool { return r.boundOf(a) == 6 || r.boundOf(b) == 6 })
		if r.boundOf(b) == 6 {
			a, b = b, a
		}
		firsts[a[:1]]++
		r.awaitReason(b, "needs 6 pods at once")
		require.Zero(t, r.boundOf(b), "seed %d", seed)
		r.removeAll(a)
		r.awaitBound(b, 6)
		r.removeAll(b)
	}
	require.Len(t, firsts, 2)
	r.eventually("all is given back", func() bool { return r.held() == 0 })
}

func TestAGroupHoldsNothingWhileItCannotComplete(t *testing.T) {
	r := eightCards(t)
	r.options.GroupTimeout = time.Millisecond
	r.start()
	nine := gang("g", 9)
	r.create(nine[:8]...)
	r.awaitReason("g", "group default/g waits until it has 9 pods")
	require.Contains(t, r.ask("short", explanation.Question{Pod: "g-0"}).Notes[0], "0 are bound and 8 wait")
	r.create(nine[8])
	r.awaitReason("g", "group default/g needs 9 pods at once, and there is room for 8. For pod g-8: 2 ")
	report := r.ask("large", explanation.Question{Pod: "g-0"})
	require.Equal(t, explanation.Waiting, report.State, "though it would fit alone")
	require.Contains(t, report.Notes[0], "there is room for 8")
	require.Zero(t, r.held())
	for i := range 8 {
		r.placed(Pod(fmt.Sprint("single-", i), wholeCard))
	}
	r.removeAll("single")
	r.addNode(Node("o", "T4", 1))
	r.awaitBound("g", 9)
}

func TestFurtherMembersAndReplacementsGoAlone(t *testing.T) {
	r := newRig(t, Node("n", "T4", 3)).virtual()
	for i := range 4 {
		r.create(member("g", i, 2, wholeCard))
	}
	r.start().awaitBound("g", 3)
	r.awaitReason("g", "no pod has a lower priority")
	for _, pod := range r.those("g") {
		if pod.Name != "g-0" {
			r.remove(pod.Name)
		}
	}
	r.placed(Pod("other", wholeCard))
	r.create(member("g", 4, 2, wholeCard))
	r.bound("g-4")
}

func TestAJobsLastPodsDoNotWaitForThoseThatHaveSucceeded(t *testing.T) {
	r := eightCards(t).start()
	owned := func(pod *corev1.Pod) *corev1.Pod {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "Job", Name: "j", UID: "j", Controller: new(true)}}
		return pod
	}
	r.create(gang("g", 3, func(pod *corev1.Pod) { owned(pod) })...)
	r.awaitBound("g", 3)
	for _, pod := range r.those("g") {
		r.update(pod.Name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	}
	r.refused(owned(member("g", 3, 3, wholeCard)), "waits until it has 3 pods")
	r.bound("g-3")
}

func TestEachWayOfNamingAGroup(t *testing.T) {
	r := eightCards(t).start()
	for apiGroup, label := range map[string]string{"scheduling.x-k8s.io": podgroup.Label, "scheduling.sigs.k8s.io": podgroup.LegacyLabel} {
		resource := schema.GroupVersionResource{Group: apiGroup, Version: "v1alpha1", Resource: "podgroups"}
		labelled := func(name string) *corev1.Pod {
			pod := Pod(name, wholeCard)
			pod.Labels[label] = "g"
			return pod
		}
		r.refused(labelled("g-0"), "there is no PodGroup of that name in "+apiGroup)
		r.createCustom(resource, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": apiGroup + "/v1alpha1", "kind": "PodGroup", "metadata": map[string]any{"namespace": "default", "name": "g"},
		}})
		r.awaitReason("g", "in its PodGroup, spec.minMember is 0; write 1 to 10000")
		r.patchCustom(resource, "default", "g", `{"spec":{"minMember":3}}`)
		r.create(labelled("g-1"))
		r.awaitReason("g", "waits until it has 3 pods")
		r.patchCustom(resource, "default", "g", `{"metadata":{"annotations":{"inlay.dev/group-topology":"rack"}},"spec":{"minMember":2}}`)
		r.awaitReason("g", "one value of the label rack, which no node has")
		r.patchCustom(resource, "default", "g", `{"metadata":{"annotations":null}}`)
		r.awaitBound("g", 2)
		r.removeAll("g")
	}

	ofRun := func(name, run string) *corev1.Pod {
		pod := annotated(Pod(name, wholeCard), podgroup.NameKey, podgroup.NamedByLabel("job-", "run"), podgroup.MinKey, "2")
		pod.Labels["run"] = run
		return pod
	}
	r.refused(ofRun("one-0", "1"), "group default/job-1 waits")
	r.refused(ofRun("two-0", "2"), "group default/job-2 waits")
	r.refused(ofRun("none", ""), `needs the label "run"`)
	gated := ofRun("two-1", "2")
	gated.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/gate"}}
	r.create(gated, ofRun("one-1", "1"))
	r.awaitBound("one", 2)
	require.Zero(t, r.boundOf("two"))
	r.update("two-1", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
	r.awaitBound("two", 2)

	for i, size := range []string{"", "0", "-1", "two", "2.5", "10001", "99999999999999999999"} {
		r.refused(annotated(member("bad", i, 0, wholeCard), podgroup.MinKey, size),
			fmt.Sprintf("group default/bad: annotation %s is %q; write a number of pods, 1 to 10000", podgroup.MinKey, size))
	}
	r.update("bad-0", func(pod *corev1.Pod) { pod.Annotations[podgroup.MinKey] = "1" })
	r.bound("bad-0")
}

func TestAGroupStaysWithinOneValueOfALabel(t *testing.T) {
	r := newRig(t, Node("a-unlabelled", "T4", 8)).virtual()
	for name, rack := range map[string]string{"b": "large", "c": "large", "d": "large", "e": "small", "f": "small"} {
		node := Node(name, "T4", 2)
		node.Labels["rack"] = rack
		r.addNode(node)
	}
	inOneRack := func(pod *corev1.Pod) { pod.Annotations[podgroup.TopologyKey] = "rack" }
	racks := func(prefix string) (racks []string) {
		for _, pod := range r.those(prefix) {
			racks = append(racks, r.node(r.bound(pod.Name).Spec.NodeName).Labels["rack"])
		}
		return slices.Compact(racks)
	}
	r.start().create(gang("seven", 7, inOneRack)...)
	r.awaitReason("seven", "needs 7 pods at once within one rack, and there is room for 6")
	r.create(gang("three", 3, inOneRack)...)
	require.Equal(t, []string{"small"}, racks("three"), "the tightest fit")
	r.create(gang("five", 5, inOneRack)...)
	require.Equal(t, []string{"large"}, racks("five"))
	r.create(annotated(member("three", 3, 3, wholeCard), podgroup.TopologyKey, "rack"))
	require.Equal(t, []string{"small"}, racks("three"))
	r.refused(annotated(member("three", 4, 3, wholeCard), podgroup.TopologyKey, "rack"), "outside the group's topology")
}

func TestMembersSeeEachOtherInUpstreamsFilters(t *testing.T) {
	r := eightCards(t).start()
	apart := func(pod *corev1.Pod) {
		pod.Labels["app"] = pod.Annotations[podgroup.NameKey]
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		}}}
	}
	r.create(gang("three", 3, apart)...)
	r.awaitReason("three", "room for 2. For pod three-2: 2 node(s) didn't match pod anti-affinity rules")
	r.create(gang("two", 2, apart)...)
	require.NotEqual(t, r.bound("two-0").Spec.NodeName, r.bound("two-1").Spec.NodeName)

	r.create(gang("soft", 3, func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"n"}}}},
		}}}}
	})...)
	for _, pod := range r.those("soft") {
		require.Equal(t, "n", r.bound(pod.Name).Spec.NodeName)
	}
}

func TestAWaitingMemberHoldsNoWriteSlot(t *testing.T) {
	r := eightRealCards(t)
	r.options.MaxWrites = 1
	var reserved atomic.Int64
	r.client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
		reserved.CompareAndSwap(0, int64(r.held()))
		return apply()
	}
	r.start().create(gang("g", 8)...)
	r.awaitBound("g", 8)
	require.EqualValues(t, 8, reserved.Load(), "all are reserved before the first is bound")
}

func TestAPartlyBoundGroupCompletesOrIsReleased(t *testing.T) {
	refusal := apierrors.NewForbidden(corev1.Resource("pods"), "g", errors.New("not now"))
	// Only the first three are bound until mended is set.
	setUp := func(t *testing.T) (r *rig, mended *atomic.Bool) {
		r, mended = eightCards(t), &atomic.Bool{}
		r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
			if binding.Name >= "g-3" && binding.Name <= "g-5" && !mended.Load() {
				return refusal
			}
			return apply()
		}
		r.start().create(gang("g", 6)...)
		r.awaitReason("g", "could not be bound")
		r.awaitBound("g", 3)
		return r, mended
	}
	t.Run("a Binding fails for a while", func(t *testing.T) {
		r, mended := setUp(t)
		mended.Store(true)
		r.awaitBound("g", 6)
	})
	t.Run("the scheduler restarts", func(t *testing.T) {
		r, mended := setUp(t)
		r.stop()
		mended.Store(true)
		r.start().awaitBound("g", 6)
	})
	t.Run("the scheduler restarts and the room is gone", func(t *testing.T) {
		r, mended := setUp(t)
		r.stop()
		mended.Store(true)
		require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), map[string]string{"m": "n", "n": "m"}[r.pod("g-0").Spec.NodeName], metav1.DeleteOptions{}))
		r.options.GroupTimeout, r.options.NoEvents = 50*time.Millisecond, false
		r.start().pass(time.Second)
		r.awaitEvent("GroupIncomplete", "the rest of group default/g was not bound")
		r.eventually("the cards are free", func() bool { return r.held() == 0 })
		require.Equal(t, []string{"g-3", "g-4", "g-5"}, r.names(), "not even the one that had room")
	})
	for name, replaced := range map[string]bool{"a member is deleted": false, "a member is replaced": true} {
		t.Run(name, func(t *testing.T) {
			r := eightCards(t)
			r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
				if binding.Name == "g-4" {
					r.remove(binding.Name)
				}
				return apply()
			}
			if !replaced {
				r.options.GroupTimeout = 50 * time.Millisecond
				r.start().create(gang("g", 6)...)
				r.eventually("all are released", func() bool { return len(r.list())+r.held() == 0 })
				return
			}
			r.start().create(gang("g", 6)...)
			r.awaitBound("g", 5)
			r.create(member("g", 6, 6, wholeCard))
			r.awaitBound("g", 6)
		})
	}
}

func TestGroupsBesideUpstreamsOwn(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.GenericWorkload, true)
	r := eightRealCards(t)
	r.configYAML = "" // Upstream's groups wait out their back-off.
	_, err := r.client.SchedulingV1beta1().PodGroups("default").Create(t.Context(), &schedulingv1beta1.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Name: "native", Namespace: "default", UID: "native"},
		Spec:       schedulingv1beta1.PodGroupSpec{SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: 6}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.start().create(gang("g", 6)...)
	r.awaitBound("g", 6)
	r.create(gang("native", 6, func(pod *corev1.Pod) {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("native")}
	})...)
	r.eventually("upstream has tried its group", func() bool { return message(r.pod("native-0")) != "" })
	require.Zero(t, r.boundOf("native"))
	r.removeAll("g")
	r.awaitBound("native", 6)
	r.create(gang("h", 6)...)
	r.awaitReason("h", "there is room for 2")
	r.removeAll("native")
	r.awaitBound("h", 6)
}

func TestUpstreamsGroupIsWokenByAQuotaChange(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.GenericWorkload, true)
	r := eightRealCards(t).withQuotas(cards("q", 0, 1))
	r.configYAML = ""
	_, err := r.client.SchedulingV1beta1().PodGroups("default").Create(t.Context(), &schedulingv1beta1.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Name: "native", Namespace: "default", UID: "native"},
		Spec:       schedulingv1beta1.PodGroupSpec{SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: 2}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.start().create(gang("native", 2, of("q", 0), func(pod *corev1.Pod) {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("native")}
	})...)
	r.eventually("upstream has tried its group", func() bool { return message(r.pod("native-0")) != "" })
	require.Zero(t, r.boundOf("native"))
	r.patchCustom(elasticquota.Resource, "default", "q", `{"spec":{"max":{"`+milli+`":"2k"}}}`)
	r.awaitBound("native", 2)
}
