package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const cards = "free,2,1000,100,NVIDIA A10,0,true:shared,2,1000,100,NVIDIA A10,1,true:sick,2,1000,100,NVIDIA A10,0,false:"

func newLedger() *Ledger {
	l := New(Options{
		Vendors: hami.DefaultVendors(), Serves: func(*corev1.Pod) bool { return true }, Matters: func(_, _ *corev1.Node) bool { return false },
		NodeFreed: func(string) {}, QuotaFreed: func(string) {}, NodeProblem: func(*corev1.Node, string) {}, PodProblem: func(*corev1.Pod, string) {},
	})
	l.SetNode(testkit.Registered("n", hal.NVIDIA, cards))
	return l
}

func bound(name, rows string) *corev1.Pod {
	pod := testkit.Pod(name, testkit.GPU(1, 1, 0))
	pod.UID, pod.Spec.NodeName, pod.Annotations["hami.io/vgpu-devices-allocated"] = types.UID(name), "n", rows
	return pod
}

func describe(t *testing.T, object *corev1.Pod) *Pod {
	t.Helper()
	object.UID = types.UID(object.Name)
	pod, err := Describe(hami.DefaultVendors(), object)
	require.NoError(t, err)
	return pod
}

func TestEveryWrongChoiceOfCardsIsCaught(t *testing.T) {
	l := newLedger()
	l.SetPod(bound("tenant", "shared,NVIDIA,400,0:;"))
	with := func(key, value string, wants ...testkit.Want) *corev1.Pod {
		pod := testkit.Pod("p", wants...)
		pod.Annotations[key] = value
		return pod
	}
	for _, test := range []struct {
		pod       *corev1.Pod
		positions []uint32
		want      string
	}{
		{testkit.Pod("p", testkit.GPU(2, 1, 1)), []uint32{0}, "named 1 cards for a pod that asks for 2"},
		{testkit.Pod("p", testkit.GPU(1, 1, 1)), []uint32{3}, "node n has 3 cards"},
		{testkit.Pod("p", testkit.GPU(2, 1, 1)), []uint32{0, 0}, "is named twice"},
		{testkit.Pod("p", testkit.DCU(1, 1, 1)), []uint32{0}, "is another vendor's"},
		{testkit.Pod("p", testkit.GPU(1, 1, 1)), []uint32{2}, "is unhealthy"},
		{testkit.Pod("p", testkit.GPU(1, 601, 1)), []uint32{1}, "too little memory"},
		{testkit.Pod("p", testkit.GPU(1, 500, 1), testkit.GPU(1, 501, 1)), []uint32{0, 0}, "too little memory"},
		{testkit.Pod("p", testkit.GPU(1, 1, 60), testkit.GPU(1, 1, 60)), []uint32{0, 0}, "too few cores"},
		{testkit.Pod("p", testkit.GPU(1, 1, 1), testkit.GPU(1, 1, 1)), []uint32{1, 1}, "no free slot"},
		{testkit.Pod("p", testkit.GPU(1, 1, 100)), []uint32{1}, "already has a tenant"},
		{with("nvidia.com/use-gputype", "T4", testkit.GPU(1, 1, 1)), []uint32{0}, "annotations rule out"},
		{with("nvidia.com/nouse-gpuuuid", "free", testkit.GPU(1, 1, 1)), []uint32{0}, "annotations rule out"},
		{with("nvidia.com/numa-bind", "true", testkit.GPU(2, 1, 1)), []uint32{0, 1}, "another NUMA node"},
	} {
		_, err := l.Reserve(describe(t, test.pod), l.Node("n"), test.positions)
		require.ErrorContains(t, err, test.want)
	}
	require.Len(t, l.Node("n").Pods, 1)
}

func TestAChoiceIsVerifiedAgainstTheNodeAsItIsNow(t *testing.T) {
	l, pod := newLedger(), describe(t, testkit.Pod("p", testkit.GPU(1, 600, 0)))
	seen := l.Node("n")
	l.SetPod(bound("intruder", "free,NVIDIA,600,0:;"))
	_, err := l.Reserve(pod, seen, []uint32{0})
	require.ErrorContains(t, err, "node n changed during scheduling")

	l.SetNode(testkit.Registered("n", hal.NVIDIA, "new,2,1000,100,NVIDIA A10,0,true:"+cards))
	_, err = l.Reserve(pod, seen, []uint32{0})
	require.ErrorContains(t, err, "the cards of node n changed")
}

func TestUnreserveSparesAPodThatHasBeenSeenBound(t *testing.T) {
	l := newLedger()
	for position, name := range []string{"landed", "failed"} {
		_, err := l.Reserve(describe(t, testkit.Pod(name, testkit.GPU(1, 600, 0))), l.Node("n"), []uint32{uint32(position)})
		require.NoError(t, err)
	}
	l.SetPod(bound("landed", "free,NVIDIA,600,0:;"))
	l.Unreserve("landed")
	l.Unreserve("failed")
	require.Equal(t, []Use{{1, 0, 600}, {}}, []Use{useOf(l.Node("n").Cards[0]), useOf(l.Node("n").Cards[1])})
}

func TestAPlacedPodKeepsNoOlderObjectAndChangesNothingElse(t *testing.T) {
	l, waiting := newLedger(), describe(t, testkit.Pod("p", testkit.GPU(1, 600, 0)))
	_, err := l.Reserve(waiting, l.Node("n"), []uint32{0})
	require.NoError(t, err)
	node, placed := l.Node("n"), l.PlacedPod("p")
	for _, phase := range []corev1.PodPhase{corev1.PodPending, corev1.PodRunning} {
		latest := bound("p", "free,NVIDIA,600,0:;")
		latest.Status.Phase = phase
		l.SetPod(latest)
		require.Same(t, latest, node.Pods[0].Object())
	}
	require.Same(t, node, l.Node("n"))
	require.Same(t, placed, l.PlacedPod("p"))
	require.Empty(t, waiting.Object().Spec.NodeName, "the pod that was placed is another")
}

func TestPodsOutlastTheirNodeAndNothingLeaks(t *testing.T) {
	l := newLedger()
	l.SetPod(bound("p", "free,NVIDIA,600,0:;"))
	l.RemoveNode("n")
	require.Nil(t, l.Node("n"))
	l.SetNode(testkit.Registered("n", hal.NVIDIA, cards))
	require.EqualValues(t, 600, l.Node("n").Cards[0].UsedMemoryMib)
	l.RemoveNode("n")
	l.RemovePod("p")
	require.Zero(t, len(l.nodes)+len(l.pods)+len(l.priorities)+len(l.charges))
}

func TestAForgedAllocationFreesNothing(t *testing.T) {
	l := newLedger()
	l.SetPod(bound("a", "free,NVIDIA,1,2147483647:free,NVIDIA,1,2147483647:;"))
	l.SetPod(bound("b", "garbage,x:;"))
	require.Greater(t, l.Node("n").Cards[0].UsedCores, int32(100))
	require.EqualValues(t, 1000, l.Node("n").Cards[1].UsedMemoryMib, "an allocation that cannot be read counts as a whole card")
}

func TestAnUnboundPodHoldsNothingWhateverItsAnnotationsSay(t *testing.T) {
	l, pod := newLedger(), bound("forged", "free,NVIDIA,1000,100:;")
	l.options.Serves = func(*corev1.Pod) bool { return false }
	pod.Spec.NodeName, pod.Annotations[hami.NodeKey] = "", "n"
	require.Nil(t, l.SetPod(pod))
	require.Zero(t, useOf(l.Node("n").Cards[0]))
}

func TestEditingABoundPodsAllocationChangesNothing(t *testing.T) {
	for _, edited := range []string{"free,NVIDIA,1,0:;", "shared,NVIDIA,600,30:;", "free,NVIDIA,1000,100:;", ""} {
		l := newLedger()
		l.SetPod(bound("p", "free,NVIDIA,600,30:;"))
		l.SetPod(bound("p", edited))
		require.Equal(t, []Use{{1, 30, 600}, {}}, []Use{useOf(l.Node("n").Cards[0]), useOf(l.Node("n").Cards[1])}, edited)
		require.EqualValues(t, 600, l.PlacedPod("p").Cost.Milli, edited)
	}
}

func TestAnAllocationThatWasShrunkBeforeTheStartCountsAsThePodAsks(t *testing.T) {
	l, pod := newLedger(), testkit.Pod("p", testkit.GPU(2, 600, 30))
	pod.UID, pod.Spec.NodeName, pod.Annotations["hami.io/vgpu-devices-allocated"] = "p", "n", "free,NVIDIA,1,0:;"
	l.SetPod(pod)
	require.Equal(t, []Use{{1, 30, 600}, {1, 100, 1000}}, []Use{useOf(l.Node("n").Cards[0]), useOf(l.Node("n").Cards[1])})
	require.EqualValues(t, 600+1000, l.PlacedPod("p").Cost.Milli, "nobody knows which the second card is")
}
