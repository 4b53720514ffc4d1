package audit

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

type capacities = map[resourcev1.QualifiedName]resource.Quantity

// claimAuditor has the nodes n and other. n has the card g0 of 1,000 MiB and two slots.
func claimAuditor() *Auditor {
	card := dra.Device(hal.Device{Vendor: hal.NVIDIA, Model: "T4"}, &dra.Sharing{Slots: 2})
	card.Name, card.Capacity[dra.Memory] = "g0", resourcev1.DeviceCapacity{Value: dra.MiB(1000)}
	a := New([]*corev1.Node{testkit.Node("n", "", 0), testkit.Node("other", "", 0)}, true)
	a.AddSlices([]*resourcev1.ResourceSlice{{Spec: resourcev1.ResourceSliceSpec{
		Driver: dra.Name, NodeName: new("n"), Pool: resourcev1.ResourcePool{Name: "n"}, Devices: []resourcev1.Device{card},
	}}})
	return a
}

// allocated returns a claim that holds some of g0, or with no memory all of it.
func allocated(name string, memoryMiB int64, pods ...string) *resourcev1.ResourceClaim {
	c := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Finalizers: []string{resourcev1.Finalizer}}}
	c.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{Count: 1}}}
	result := resourcev1.DeviceRequestAllocationResult{Request: "gpu", Driver: dra.Name, Pool: "n", Device: "g0"}
	if memoryMiB > 0 {
		result.ShareID, result.ConsumedCapacity = &c.UID, capacities{dra.Memory: dra.MiB(memoryMiB), dra.Slots: dra.Count(1)}
	}
	c.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{result}}}
	for _, pod := range pods {
		c.Status.ReservedFor = append(c.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod, UID: types.UID(pod)})
	}
	return c
}

func cleared(name string) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
}

func claimant(name, claim string) *corev1.Pod {
	pod := placed(name, nil, "")
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("template")}}
	pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: &claim}}
	return pod
}

// forHAMi returns a pod whose request the claim c serves.
func forHAMi(want testkit.Want) *corev1.Pod {
	pod := placed("p", want, "")
	pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
		ResourceClaimName: "c", RequestMappings: []corev1.ContainerExtendedResourceRequest{{ContainerName: "a", ResourceName: "nvidia.com/gpu", RequestName: "gpu"}},
	}
	return pod
}

func edited[T any](object *T, edit func(*T)) *T {
	edit(object)
	return object
}

// play takes claims and pods, and returns the violations at the end.
func play(a *Auditor, history ...metav1.Object) []string {
	for _, object := range history {
		if claim, isClaim := object.(*resourcev1.ResourceClaim); isClaim {
			a.ObserveClaim(claim, false)
		} else {
			a.Observe(object.(*corev1.Pod), object.GetDeletionTimestamp() != nil)
		}
	}
	a.CheckClaims()
	return a.Violations
}

func gone(pod *corev1.Pod) *corev1.Pod {
	pod.DeletionTimestamp = new(metav1.Now())
	return pod
}

func TestEachKindOfViolationWithClaimsIsFound(t *testing.T) {
	p, q := claimant("p", "c"), claimant("q", "d")
	asking := func(edit func(*resourcev1.ExactDeviceRequest)) *resourcev1.ResourceClaim {
		c := allocated("c", 100, "p")
		edit(c.Spec.Devices.Requests[0].Exactly)
		return c
	}
	for want, history := range map[string][]metav1.Object{
		"memory of device gpu.inlay.dev/n/g0 to 1049624576 of 1048576000": {allocated("c", 500, "p"), allocated("d", 501, "q"), p, q},
		"slots of device gpu.inlay.dev/n/g0 to 3 of 2":                    {allocated("c", 1, "p"), allocated("d", 1, "q"), allocated("e", 1, "r"), cleared("e"), p, q},

		"d has device gpu.inlay.dev/n/g0, which another has too": {allocated("c", 1, "p"), allocated("d", 0, "q"), p, q},
		"c has device gpu.inlay.dev/n/g0, which another has too": {allocated("d", 0, "q"), allocated("c", 1, "p"), p, q},
		`pod p is bound without an allocation of its claim "c"`:  {allocated("c", 1, "q"), claimant("q", "c"), p},
		"pod p runs, but has lost its claim c":                   {allocated("c", 1, "p"), p, cleared("c")},
		"pod p is on node other, but its claim c has device":     {allocated("c", 1, "p"), edited(claimant("p", "c"), func(p *corev1.Pod) { p.Spec.NodeName = "other" })},
		"claim c keeps its devices for no pod":                   {allocated("c", 1, "p")},
		"claim d keeps its devices for no pod":                   {allocated("d", 1)},
		"lacks the finalizer":                                    {edited(allocated("c", 1, "p"), func(c *resourcev1.ResourceClaim) { c.Finalizers = nil }), p},
		"asks for 2 devices as gpu and has 1":                    {asking(func(r *resourcev1.ExactDeviceRequest) { r.Count = 2 }), p},
		"asks for 101 MiB and 0 cores, and has 100 and 0":        {allocated("c", 100, "p"), forHAMi(testkit.GPU(1, 101, 0))},
		"pod p asks for 2 cards and has 1":                       {allocated("c", 100, "p"), forHAMi(testkit.GPU(2, 100, 0))},
		"asks for 105906176 of memory of device": {asking(func(r *resourcev1.ExactDeviceRequest) {
			r.Capacity = &resourcev1.CapacityRequirements{Requests: capacities{dra.Memory: dra.MiB(101)}}
		}), p},
		"which its selectors leave out": {asking(func(r *resourcev1.ExactDeviceRequest) {
			r.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.attributes["gpu.inlay.dev"].productName == "A10"`}}}
		}), p},
	} {
		found := play(claimAuditor(), history...)
		require.Len(t, found, 1, want)
		require.Contains(t, found[0], want)
	}
}

func TestClaimsMayBeAheadOfPodsAndBeFreedLate(t *testing.T) {
	unbound := edited(claimant("r", "e"), func(p *corev1.Pod) { p.Spec.NodeName = "" })
	require.Empty(t, play(claimAuditor(),
		allocated("c", 0, "p"), cleared("c"), allocated("d", 500, "q"), allocated("e", 500, "r"),
		claimant("p", "c"), gone(claimant("p", "c")), claimant("q", "d"), gone(claimant("q", "d")), gone(unbound),
	))
}

func TestAClaimCountsOnceInItsQuota(t *testing.T) {
	inQuota := func(history ...metav1.Object) []string {
		a := claimAuditor()
		a.AddQuotas([]*unstructured.Unstructured{{Object: map[string]any{
			"metadata": map[string]any{"name": "default", "namespace": "default"},
			"spec":     map[string]any{"max": map[string]any{gpuMilli: "500", gpuMilli + ".T4": "500", gpuMilli + ".A10": "0", "nvidia.com/gpumem": "500", "nvidia.com/gpu": "2"}},
		}}})
		return play(a, history...)
	}
	require.Empty(t, inQuota(allocated("c", 500, "p"), allocated("c", 500, "p", "q"), claimant("p", "c"), claimant("q", "c")))
	require.Empty(t, inQuota(allocated("c", 400, "p"), allocated("d", 100, "q"), forHAMi(testkit.GPU(1, 400, 0)), claimant("q", "d")))
	require.ElementsMatch(t, []string{
		"pod q takes inlay.dev/gpu-milli in quota default to 501 of 500", "pod q takes nvidia.com/gpumem in quota default to 501 of 500",
		"pod q takes inlay.dev/gpu-milli.T4 in quota default to 501 of 500",
	}, inQuota(allocated("c", 400, "p"), allocated("d", 101, "q"), forHAMi(testkit.GPU(1, 400, 0)), claimant("q", "d")))
}
