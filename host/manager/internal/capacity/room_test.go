package capacity

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestRoom(t *testing.T) {
	// Each node has 128 cores and two cards of 4 slots and 10,000 MiB. One card is unhealthy.
	shared := func() *corev1.Node {
		return Registered("shared", hal.NVIDIA, "a,4,10000,100,NVIDIA A10,0,true:b,4,10000,100,NVIDIA A10,0,false:")
	}
	plain := shared()
	plain.Annotations, plain.Status.Allocatable["nvidia.com/gpu"] = nil, Amounts("n=2")["n"]
	tainted := func(key string) *corev1.Node {
		node := shared()
		node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		return node
	}
	with := func(pod *corev1.Pod, key, value string) *corev1.Pod {
		pod.Annotations["nvidia.com/"+key] = value
		return pod
	}
	starting := func(pod *corev1.Pod, init corev1.Container) *corev1.Pod {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, init)
		return pod
	}
	dcus := Registered("dcus", hal.DCU, "a,4,32768,100,DCU-Z100,0,true:b,4,32768,100,DCU-Z100,0,true:")
	dcus.Annotations[hami.HandOverKey] = string(hami.HandOverAgent)
	const cards = "1 with too few suitable cards"
	card, both := GPU(1, 0, -1), GPU(2, 0, -1)
	for name, test := range map[string]struct {
		node   *corev1.Node
		pod    *corev1.Pod
		copies int64
		why    string
	}{
		"whole cards":                      {shared(), Pod("p", card), 2, ""},
		"memory bounds shares":             {shared(), Pod("p", GPU(1, 3000, 10)), 6, ""},
		"so do cores":                      {shared(), Pod("p", GPU(1, 1000, 40)), 4, ""},
		"and slots":                        {shared(), Pod("p", GPU(1, 1000, 0)), 8, ""},
		"and CPU":                          {shared(), Pod("p", GPU(1, 1000, 0).CPU(50_000)), 2, ""},
		"slots are not cards":              {shared(), Pod("p", GPU(3, 1000, 0)), 0, cards},
		"a share lies on one card":         {shared(), Pod("p", GPU(1, 10_001, 0)), 0, cards},
		"containers add up":                {shared(), Pod("p", both, card), 0, cards},
		"an init container does not":       {shared(), starting(Pod("p", both), card.Container("i")), 1, ""},
		"a sidecar does":                   {shared(), starting(Pod("p", both), card.Sidecar("s")), 0, cards},
		"another vendor":                   {shared(), Pod("p", AMD(1, 0, -1)), 0, cards},
		"another model":                    {shared(), with(Pod("p", card), "use-gputype", "H100"), 0, cards},
		"one card by its id":               {shared(), with(Pod("p", card), "use-gpuuuid", "b"), 1, ""},
		"a plain plugin gives whole cards": {plain, Pod("p", card), 2, ""},
		"and no share":                     {plain, Pod("p", GPU(1, 1000, 10)), 0, cards},
		"a share of one DCU":               {dcus, Pod("p", DCU(1, 1000, 50)), 4, ""},
		"but not of several":               {dcus, Pod("p", DCU(2, 1000, 50)), 0, cards},
		"a taint":                          {tainted("team"), Pod("p", card), 0, "1 with an untolerated taint"},
		"a taint that passes":              {tainted(corev1.TaintNodeUnschedulable), Pod("p", card), 2, ""},
		"a taint for the resource":         {tainted("nvidia.com/gpu"), Pod("p", card), 2, ""},
		"no nodes":                         {nil, Pod("p", card), 0, "the cluster has no nodes"},
	} {
		nodes := New(hami.DefaultVendors())
		if test.node != nil {
			nodes.Set(test.node)
		}
		copies, why := nodes.Room(test.pod, 100)
		require.Equal(t, test.copies, copies, name)
		require.Equal(t, test.why, why, name)
	}
}

func TestADRANodeHoldsPodsThatAskInTheirLimits(t *testing.T) {
	nodes, slice := New(hami.DefaultVendors()), AgentSlice("n", 2, 10_000)
	room := func(want Want) int64 {
		copies, _ := nodes.Room(Pod("p", want), 100)
		return copies
	}
	nodes.SetSlice(slice, true)
	nodes.Set(Node("n", "", 0))
	require.Equal(t, []int64{2, 6, 8, 0, 0}, []int64{room(GPU(1, 0, -1)), room(GPU(1, 3000, 10)), room(GPU(1, 100, 0)), room(GPU(3, 100, 0)), room(AMD(1, 0, -1))})

	newer := AgentSlice("n", 1, 10_000)
	newer.Name, newer.Spec.Pool.Generation = "newer", 2
	nodes.SetSlice(newer, true)
	require.EqualValues(t, 1, room(GPU(1, 0, -1)))
	nodes.SetSlice(slice, false)
	nodes.SetSlice(newer, false)
	require.Zero(t, room(GPU(1, 0, -1)))
}
