package scheduler

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func (r *rig) allocated() (names []string) {
	claims, err := r.client.ResourceV1().ResourceClaims("").List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, claim := range claims.Items {
		if claim.Status.Allocation != nil {
			names = append(names, claim.Name)
		}
	}
	return names
}

// waysToAsk make a pod p that wants both cards.
var waysToAsk = map[string]func(*rig) *corev1.Pod{
	"a claim":      func(r *rig) *corev1.Pod { return r.claiming("p", wanting("", "count: 2")) },
	"the fallback": func(r *rig) *corev1.Pod { return r.claiming("p", wanting("", "allocationMode: All")) },
	"a resource":   func(r *rig) *corev1.Pod { r.servingNVIDIA(); return Pod("p", GPU(2, 0, -1)) },
}

func TestABindingThatFailsLeavesNoAllocation(t *testing.T) {
	for name, ask := range waysToAsk {
		t.Run(name, func(t *testing.T) {
			r, refusing := draRig(t), true
			r.client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
				if refusing {
					return apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New("a webhook says no"))
				}
				return apply()
			}
			r.start().refused(ask(r), "a webhook says no")
			require.Empty(t, r.allocated())
			require.Empty(t, r.core.Ledger.Node("n1").Pods)
			refusing = false
			r.bound("p")
			require.Len(t, r.allocated(), 1)
			require.EqualValues(t, 2000, r.milliOf("p"))
		})
	}
}

func TestAWriteWithoutAnAnswerIsUndoneWhetherOrNotItLands(t *testing.T) {
	for name, ask := range waysToAsk {
		for failing := range 2 {
			for _, lands := range []string{"at once", "late", "never"} {
				t.Run(fmt.Sprint(name, "/write ", failing, "/", lands), func(t *testing.T) {
					r := draRig(t)
					pod, writes, late := ask(r), 0, func() error { return nil }
					r.client.AroundClaimWrite = func(_ memapi.Write, apply func() error) error {
						if writes++; writes != failing+1 {
							return apply()
						}
						switch lands {
						case "at once":
							require.NoError(t, apply())
						case "late":
							late = apply
						}
						return context.DeadlineExceeded
					}
					r.start().refused(pod, "deadline exceeded")
					_ = late()
					require.Empty(t, r.allocated())
					r.bound("p")
					r.pass(time.Minute)
					require.Len(t, r.allocated(), 1)
					require.Len(t, r.core.Ledger.Node("n1").Pods, 1)
				})
			}
		}
	}
}

// crashBeforeBinding leaves a pod's claim written, as a scheduler that stops before its Binding does.
func (r *rig) crashBeforeBinding(pod *corev1.Pod) {
	r.client.AroundBind = func(*corev1.Binding, func() error) error {
		r.stop()
		r.client.AroundClaimWrite = func(memapi.Write, func() error) error { return context.Canceled }
		return context.Canceled
	}
	r.start().create(pod)
	r.settle()
	r.client.AroundBind, r.client.AroundClaimWrite = nil, nil
	require.Len(r.t, r.allocated(), 1)
}

func TestANewLeaderFinishesOrReleasesWhatTheLastHadWritten(t *testing.T) {
	for name, ask := range waysToAsk {
		t.Run(name+"/the node still takes it", func(t *testing.T) {
			r := draRig(t).withQuotas(cards("default-ns", 0, 2))
			r.crashBeforeBinding(inQuota("default-ns", ask(r)))
			r.start().bound("p")
			r.pass(time.Minute)
			require.Len(t, r.allocated(), 1)
			require.EqualValues(t, 2000, r.used("default-ns", milli))
			require.Len(t, r.core.Ledger.Node("n1").Pods, 1)
		})
		t.Run(name+"/the node refuses it", func(t *testing.T) {
			r := draRig(t)
			r.crashBeforeBinding(ask(r))
			node := r.node("n1")
			node.Spec.Unschedulable = true
			_, err := r.client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
			require.NoError(t, err)
			r.start().pass(time.Minute)
			require.Empty(t, r.allocated())
			require.Empty(t, r.core.Ledger.Node("n1").Pods)
			r.addNode(Node("plugin", "A10", 2))
			r.pass(time.Minute)
			require.Empty(t, r.pod("p").Spec.NodeName, "its kubelet would wait for the claim")
			r.addDRANode("n2", dra.Name, inlayCard, 2)
			require.Equal(t, "n2", r.bound("p").Spec.NodeName)
		})
	}
}

// allocateG0 does as another scheduler would.
func (r *rig) allocateG0() {
	r.addClaim("foreign", wanting(""))
	claim := r.claim("foreign")
	claim.Status.Allocation = new(parsed[resourcev1.AllocationResult](r.t, `devices: {results: [{request: gpu, driver: gpu.inlay.dev, pool: n1, device: g0}]}`))
	_, err := r.client.ResourceV1().ResourceClaims("default").UpdateStatus(r.t.Context(), claim, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}

func TestAClaimThatSomeoneElseAllocatedHoldsItsCardsAndCountsForItsNamespace(t *testing.T) {
	r := draRig(t).withQuotas(cards("default", 0, 9))
	r.allocateG0()
	r.start().placed(r.claiming("p", wanting("memory: 1Gi")))
	require.Equal(t, []string{"n1/g1 1024Mi 0"}, r.results("p"), "a result without a share id holds the whole card")
	require.EqualValues(t, 1013, r.used("default", milli))

	// It is never cleared, so it is no victim for long.
	r.create(important(10, r.claiming("urgent", wanting(""))))
	r.pass(2 * time.Minute)
	require.Equal(t, []string{"p"}, r.terminating())
}

func TestNoPodGetsACardThatWasAllocatedWhileTheWatchOfClaimsWasAway(t *testing.T) {
	t.Parallel()
	r := realDRARig(t)
	o := r.outageOf("resourceclaims")
	r.publish(r.sliceOf("n1", dra.Name, inlayCard, 2))
	r.start().refused(r.claiming("waiting", wanting("")), "no nodes")

	o.begin(r)
	r.allocateG0()
	r.addNode(bareNode("n1"))
	o.end()
	r.bound("waiting")
	require.Equal(t, []string{"n1/g1 81920Mi 0"}, r.results("waiting"))
}

func TestPodsThatComeAtOnceShareTheirClaims(t *testing.T) {
	r := realDRARig(t).servingNVIDIA()
	r.addDRANode("n1", dra.Name, inlayCard, 2)
	for i := range 4 {
		r.addClaim(fmt.Sprint("c", i), wanting("memory: 20Gi"))
		r.create(Pod(fmt.Sprint("p-resource-", i), GPU(1, 20480, 0)))
		for k := range 8 {
			r.create(using(Pod(fmt.Sprint("p-", i, "-", k)), fmt.Sprint("c", i)))
		}
	}
	r.start().awaitBound("p-", 36)
	for i := range 4 {
		require.Len(t, r.claim(fmt.Sprint("c", i)).Status.ReservedFor, 8)
	}
	r.refused(r.claiming("more", wanting("memory: 1Mi")), "CardInsufficientMemory")
}

func TestUpstreamsGroupsHaveTheirClaimsPacked(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.GenericWorkload, true)
	r := realDRARig(t)
	r.addDRANode("n1", dra.Name, inlayCard, 2)
	_, err := r.client.SchedulingV1beta1().PodGroups("default").Create(t.Context(), &schedulingv1beta1.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Name: "native", Namespace: "default", UID: "native"},
		Spec:       schedulingv1beta1.PodGroupSpec{SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: 2}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.start().placed(r.claiming("first", wanting("memory: 40Gi", onG1)))
	for _, name := range []string{"native-0", "native-1"} {
		pod := r.claiming(name, wanting("memory: 20Gi"))
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("native")}
		r.create(pod)
	}
	r.awaitBound("native", 2)
	require.Equal(t, []string{"n1/g1 20480Mi 0", "n1/g1 20480Mi 0"}, append(r.results("native-0"), r.results("native-1")...))
}

func TestAPodThatNamesAnotherNodeNeitherFreesNorBlocksCards(t *testing.T) {
	r := draRig(t)
	r.addNode(Node("plugin", "A10", 1))
	r.start().placed(r.claiming("both", wanting("", "count: 2")))
	stray := using(Pod("stray"), "both")
	stray.Spec.NodeName = "plugin"
	r.create(stray)
	r.remove("both")
	require.Len(t, r.results("both"), 2, "the claim controller keeps it for the stray pod")
	r.refused(r.claiming("next", wanting("")), "CardInsufficientMemory")
	r.placed(Pod("resource", wholeCard))
}
