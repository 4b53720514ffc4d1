package dashboard

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

var nvidia = hami.DefaultVendors().Find(string(hal.NVIDIA))

// stateOf has the panel of node n.
func stateOf(objects ...runtime.Object) *state {
	d := &Dashboard{Vendors: hami.DefaultVendors()}
	nodes, pods, quotas := d.nodes.init("", nil).records, d.pods.init("", nil).records, d.quotas.init("", nil).records
	slices, claims := d.slices.init("", nil).records, d.claims.init("", nil).records
	for i, object := range objects {
		switch key := cache.NewObjectName("", fmt.Sprint(i)); object := object.(type) {
		case *corev1.Node:
			nodes[key] = d.readNode(object)
		case *corev1.Pod:
			pods[key] = d.readPod(object)
		case *elasticquota.ElasticQuota:
			quotas[key] = object
		case *resourcev1.ResourceSlice:
			slices[key] = d.readSlice(object)
		case *resourcev1.ResourceClaim:
			claims[key] = d.readClaim(object)
		}
	}
	return d.state(view{node: "n"})
}

func TestACardsLevel(t *testing.T) {
	shared := Registered("n", hal.NVIDIA, "a,10,1000,100,A10,0,true:b,10,1000,100,A10,0,true:c,10,1000,100,A10,0,false:")
	plain, cordoned := Registered("n", hal.NVIDIA, ""), shared.DeepCopy()
	plain.Status.Allocatable[nvidia.Count], cordoned.Annotations[hami.CordonKey] = Amounts("n=3")["n"], "b"
	holder := func(allocated string, wants ...Want) *corev1.Pod {
		p := Pod("p", wants...)
		p.Spec.NodeName, p.Annotations[nvidia.AllocatedKey] = "n", allocated
		return p
	}
	one := GPU(1, 1, 0)
	starting, ended := holder("a,NVIDIA,600,0:;a,NVIDIA,300,0:;", one), holder("a,NVIDIA,600,0:;", one)
	starting.Spec.InitContainers, ended.Status.Phase = []corev1.Container{one.Container("init")}, corev1.PodSucceeded

	for _, c := range []struct {
		name string
		node *corev1.Node
		pods []*corev1.Pod
		want []int
	}{
		{"the larger of memory and cores", shared, []*corev1.Pod{holder("a,NVIDIA,100,30:;b,NVIDIA,400,5:;", one, one), holder("a,NVIDIA,100,20:;", one)}, []int{50, 40, -1}},
		{"a sliver is not idle", shared, []*corev1.Pod{holder("b,NVIDIA,1,0:;", one)}, []int{0, 1, -1}},
		{"an edited amount stays on the scale", shared, []*corev1.Pod{holder("a,NVIDIA,999999,0:;", one)}, []int{100, 0, -1}},
		{"an init container runs alone", shared, []*corev1.Pod{starting}, []int{60, 0, -1}},
		{"a pod that has ended holds nothing", shared, []*corev1.Pod{ended}, []int{0, 0, -1}},
		{"no slot is left, unless the card is full anyway", Registered("n", hal.NVIDIA, "a,1,1000,100,A10,0,true:b,1,1000,100,A10,0,true:"),
			[]*corev1.Pod{holder("a,NVIDIA,100,0:;b,NVIDIA,1000,0:;", one, one)}, []int{-1, 100}},
		{"a cordoned card", cordoned, nil, []int{0, -1, -1}},
		{"a plain device plugin's cards", plain, []*corev1.Pod{holder("", GPU(2, 0, -1))}, []int{100, 100, 0}},
	} {
		objects := []runtime.Object{c.node}
		for i, p := range c.pods {
			p.Name = fmt.Sprint("p", i)
			objects = append(objects, p)
		}
		require.Equal(t, c.want, stateOf(objects...).Models.Items[0].Tiles[0].Levels, c.name)
	}
}

// published has two H100s of 1000 MiB on node n, gpu-0 and gpu-1.
func published(driver string, generation int64, edits ...func(*resourcev1.ResourceSliceSpec)) *resourcev1.ResourceSlice {
	s := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: new("n"), Pool: resourcev1.ResourcePool{Name: "n", Generation: generation, ResourceSliceCount: 1},
	}}
	for i := range 2 {
		s.Spec.Devices = append(s.Spec.Devices, resourcev1.Device{
			Name: fmt.Sprint("gpu-", i), AllowMultipleAllocations: new(true),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
				"type": {StringValue: new("gpu")}, dra.VendorAttribute: {StringValue: new("NVIDIA")}, dra.ModelAttribute: {StringValue: new("NVIDIA H100")},
			},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{dra.Memory: {Value: dra.MiB(1000)}},
		})
	}
	for _, edit := range edits {
		edit(&s.Spec)
	}
	return s
}

// allocated holds a whole device of the agent's driver if memoryMiB is 0.
func allocated(name, device string, memoryMiB int64, pods ...string) *resourcev1.ResourceClaim {
	result := resourcev1.DeviceRequestAllocationResult{Driver: dra.Name, Pool: "n", Device: device}
	if memoryMiB > 0 {
		result.ShareID, result.ConsumedCapacity = new(types.UID(name)), map[resourcev1.QualifiedName]apiresource.Quantity{dra.Memory: dra.MiB(memoryMiB)}
	}
	c := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	c.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{result}}}
	for _, pod := range pods {
		c.Status.ReservedFor = append(c.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod})
	}
	return c
}

func onN(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.NodeName = "n"
	return pod
}

func TestTheCardsOfADRANode(t *testing.T) {
	bare, plugged, own := Node("n", "", 0), Registered("n", hal.NVIDIA, "a,10,1000,100,A10,0,true:"), published(dra.Name, 1)
	leftover := plugged.DeepCopy()
	delete(leftover.Status.Allocatable, nvidia.Count)
	mapped := onN(Pod("p", GPU(1, 300, 0)))
	mapped.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: "c"}
	type spec = resourcev1.ResourceSliceSpec
	counters := []resourcev1.DeviceCounterConsumption{{CounterSet: "gpu-0"}}

	for name, c := range map[string]struct {
		objects []runtime.Object
		want    []int
	}{
		"shares add up, and a claim needs no pod":             {[]runtime.Object{bare, own, allocated("a", "gpu-0", 300), allocated("b", "gpu-0", 200), allocated("c", "gpu-1", 0)}, []int{50, 100}},
		"a claim of two pods counts once":                     {[]runtime.Object{bare, own, allocated("c", "gpu-0", 300, "p", "q"), onN(Pod("p")), onN(Pod("q"))}, []int{30, 0}},
		"a claim that stands for a pod's request counts once": {[]runtime.Object{bare, own, allocated("c", "gpu-0", 300, "p"), mapped}, []int{30, 0}},
		"a device plugin that runs comes first":               {[]runtime.Object{plugged, own}, []int{0}},
		"its leftover registration does not":                  {[]runtime.Object{leftover, own}, []int{0, 0}},
		"the device plugin waits for the last claim":          {[]runtime.Object{plugged, own, allocated("c", "gpu-0", 300)}, []int{-1}},
		"the driver waits for the last pod":                   {[]runtime.Object{leftover, own, onN(Pod("p", GPU(1, 0, -1)))}, []int{-1, -1}},
		"the first of two drivers counts":                     {[]runtime.Object{bare, published("gpu.nvidia.com", 1), own, allocated("c", "gpu-1", 0)}, []int{0, 100}},
		"the newest generation counts":                        {[]runtime.Object{bare, own, published(dra.Name, 2, func(s *spec) { s.Devices = s.Devices[:1] })}, []int{0}},
		"an incomplete pool":                                  {[]runtime.Object{bare, published(dra.Name, 1, func(s *spec) { s.Pool.ResourceSliceCount = 2 })}, []int{-1, -1}},
		"a tainted device": {[]runtime.Object{bare, published(dra.Name, 1, func(s *spec) {
			s.Devices[1].Taints = []resourcev1.DeviceTaint{{Key: "broken", Effect: resourcev1.DeviceTaintEffectNoSchedule}}
		})}, []int{0, -1}},
		"a partition is in use": {[]runtime.Object{bare, allocated("c", "part", 0), published(dra.Name, 1, func(s *spec) {
			s.Devices[0].ConsumesCounters = counters
			s.Devices = append(s.Devices, resourcev1.Device{Name: "part", ConsumesCounters: counters})
		})}, []int{-1, 0}},
	} {
		models := stateOf(c.objects...).Models.Items
		require.Len(t, models, 1, name)
		require.Equal(t, c.want, models[0].Tiles[0].Levels, name)
	}
}

func TestTeamsAreCountedWithoutAScheduler(t *testing.T) {
	const milli = " inlay.dev/gpu-milli"
	stale := ElasticQuota("a", milli+"=200"+milli+".h100=100", milli+"=4k cpu=8", "parent=org")
	stale.Status.Used = Amounts(milli + "=3k")
	s := stateOf(Node("n", "", 0), published(dra.Name, 1), ElasticQuota("org", milli+"=1k", milli+"=8k", "is-parent=true"), stale,
		allocated("shared", "gpu-0", 300, "first", "second"), onN(PodOfQuota("a", "first", Want{}.CPU(1500))), onN(Pod("second")),
		allocated("orphan", "gpu-1", 0), PodOfQuota("a", "waits"))

	var rows []string
	for _, team := range s.Teams.Items {
		for _, r := range team.Resources {
			rows = append(rows, fmt.Sprintf("%s, %d waiting, %s: %s used, %s guaranteed, %s borrowed, of %s", team.Name, team.Waiting, r.Name, r.Used, r.Guarantee, r.Borrowed, r.Limit))
		}
	}
	require.Equal(t, []string{
		"org, 1 waiting, cards: 0.3 used, 1 guaranteed, 0 borrowed, of 8",
		"a, 1 waiting, cards: 0.3 used, 0.2 guaranteed, 0.1 borrowed, of 4",
		"a, 1 waiting, H100 cards: 0.3 used, 0.1 guaranteed, 0.2 borrowed, of 4",
		"a, 1 waiting, cpu: 1.5 used, 0 guaranteed, 1.5 borrowed, of 8",
		"koordinator-default-quota, 0 waiting, cards: 1 used,  guaranteed,  borrowed, of none",
	}, rows)
	require.Equal(t, running{Name: "default/second", Node: "n", Holds: []string{"0.3 cards of NVIDIA H100, 0.29 GiB"}}, s.Running.Items[0])
}
