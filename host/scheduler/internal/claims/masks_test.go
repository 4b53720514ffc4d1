package claims

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// twoVariants has nodes with two H100s or two A10s, in turn.
func twoVariants(t *testing.T, nodes int) *Store {
	vendors := hami.DefaultVendors()
	s := New(t.Context(), Options{
		Vendors: vendors, Ledger: ledger.New(ledger.Options{Vendors: vendors}), Features: structured.Features{ConsumableCapacity: true},
		PluginKnows: func() bool { return true },
	})
	s.SetClass(nil, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: dra.Name}})
	for i := range nodes {
		s.SetSlice(nil, sliceOf(i))
	}
	return s
}

func sliceOf(i int) *resourcev1.ResourceSlice {
	name := fmt.Sprint("n", i)
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.ResourceSliceSpec{
		Driver: dra.Name, NodeName: &name, Pool: resourcev1.ResourcePool{Name: name, ResourceSliceCount: 1},
	}}
	for k := range 2 {
		slice.Spec.Devices = append(slice.Spec.Devices, dra.Device(hal.Device{
			ID: fmt.Sprint(name, "-", k), Vendor: hal.NVIDIA, Model: []string{"H100", "A10"}[i%2], Address: fmt.Sprint("0000:0", k, ":00.0"),
			Memory: hal.Reading[hal.MiB]{Value: []hal.MiB{81920, 24576}[i%2], Known: true}, NUMA: hal.Reading[int]{Value: k, Known: true},
		}, &dra.Sharing{Slots: 10}))
	}
	return slice
}

func (s *Store) described(t *testing.T, name string, request resourcev1.ExactDeviceRequest) *ledger.Pod {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	request.DeviceClassName = dra.Name
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &request}}
	s.SetClaim(claim)
	pod, err := ledger.Describe(s.Vendors, &corev1.Pod{Spec: corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name}}}})
	require.NoError(t, err)
	require.NoError(t, s.Complete(pod))
	return pod
}

func TestEqualClaimsCostOneEvaluationForEachVariant(t *testing.T) {
	s := twoVariants(t, 5000)
	capacity := &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{dra.Cores: dra.Count(10)}}
	for i := range 10_000 {
		pod := s.described(t, fmt.Sprint(i), resourcev1.ExactDeviceRequest{Capacity: capacity})
		require.Equal(t, []*abi.Grant{{Variant: 1, MemoryMib: 81920, Cores: 10}, {Variant: 2, MemoryMib: 24576, Cores: 10}}, pod.Requests[0].Grants)
	}
	require.Equal(t, 2, s.trials)
}

func TestASelectorThatTellsCardsApartIsAskedOfEach(t *testing.T) {
	s := twoVariants(t, 200)
	const attributes = `device.attributes["gpu.inlay.dev"]`
	for expression, want := range map[string]struct {
		ids      int
		fallback bool
	}{
		attributes + `.productName == "A10"`:                                  {},
		`cel.bind(a, ` + attributes + `, a.productName.startsWith("A"))`:      {},
		attributes + `.uuid == "n7-1"`:                                        {ids: 1},
		attributes + `["uu" + "id"].startsWith("n7-")`:                        {ids: 2},
		attributes + `.exists(k, string(` + attributes + `[k]) == "n199-0")`:  {ids: 1},
		`device.attributes["resource.kubernetes.io"].numaNode == 1`:           {ids: 200},
		`device.attributes["resource.kubernetes.io"].pciBusID.contains(":0")`: {fallback: true},
	} {
		pod := s.described(t, expression, resourcev1.ExactDeviceRequest{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}})
		require.Equal(t, want.fallback, pod.Fallback, expression)
		if !want.fallback {
			require.Len(t, pod.Requests[0].UseIds, want.ids, expression)
		}
	}
}

func TestNothingStaysOfDevicesThatAreGone(t *testing.T) {
	s := twoVariants(t, 4)
	for i := range 4 {
		s.SetSlice(sliceOf(i), nil)
	}
	require.Zero(t, len(s.pools)+len(s.onNode)+len(s.devices)+len(s.variants))
}
