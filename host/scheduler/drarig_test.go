package scheduler

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// The devices of four drivers, less their names.
const (
	inlayCard = `
allowMultipleAllocations: true
attributes: {vendor: {string: NVIDIA}, productName: {string: H100}}
capacity:
  memory: {value: 80Gi, requestPolicy: {default: 80Gi, validRange: {min: 1Mi, step: 1Mi}}}
  cores: {value: 100, requestPolicy: {default: 0, validRange: {min: 0, step: 1}}}
  slots: {value: 10, requestPolicy: {default: 1, validValues: [1]}}`
	hamiCard = `
allowMultipleAllocations: true
attributes: {type: {string: hami-gpu}, productName: {string: H100}}
capacity:
  memory: {value: 80Gi, requestPolicy: {default: 80Gi, validRange: {min: 1Mi, step: 1Mi}}}
  cores: {value: 100, requestPolicy: {default: 100, validRange: {min: 0, step: 1}}}`
	nvidiaCard = `
attributes: {type: {string: gpu}, productName: {string: H100}}
capacity: {memory: {value: 80Gi}}`
	amdCard = `
attributes: {type: {string: amdgpu}, productName: {string: MI300X}}
capacity: {memory: {value: 192Gi}, computeUnits: {value: 304}, simdUnits: {value: 1216}}`
	hygonCard = `
allowMultipleAllocations: true
attributes: {type: {string: hcu}, productName: {string: K100_AI}}
capacity: {memory: {value: 64Gi}, cores: {value: 120}}`
)

func parsed[T any](t *testing.T, text string) (object T) {
	t.Helper()
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &object))
	return object
}

// draRig has the policy bestfit, and a node n1 with the cards g0 and g1 of Inlay's driver.
func draRig(t *testing.T) *rig {
	r := emptyDRARig(t)
	r.addDRANode("n1", dra.Name, inlayCard, 2)
	return r
}

func emptyDRARig(t *testing.T) *rig { return realDRARig(t).virtual() }

func realDRARig(t *testing.T) *rig {
	r := newRig(t)
	r.client.ServeDRA()
	r.options.Policy = "bestfit"
	return r
}

func bareNode(name string) *corev1.Node {
	room := Amounts("cpu=64 memory=512Gi pods=110")
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Allocatable: room, Capacity: room},
	}
}

// sliceOf has devices g0, g1 and so on, with the uuids NODE-0, NODE-1.
func (r *rig) sliceOf(node, driver, device string, n int) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node + "-" + driver}, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1},
	}}
	for i := range n {
		d := parsed[resourcev1.Device](r.t, device)
		d.Name, d.Attributes["uuid"] = fmt.Sprint("g", i), resourcev1.DeviceAttribute{StringValue: new(fmt.Sprint(node, "-", i))}
		slice.Spec.Devices = append(slice.Spec.Devices, d)
	}
	return slice
}

func (r *rig) addDRANode(name, driver, device string, n int) {
	r.addNode(bareNode(name))
	r.publish(r.sliceOf(name, driver, device, n))
}

// publish creates or replaces a slice, and gives its driver a class.
func (r *rig) publish(slice *resourcev1.ResourceSlice) {
	r.t.Helper()
	slices := r.client.ResourceV1().ResourceSlices()
	var err error
	if _, missing := slices.Get(r.t.Context(), slice.Name, metav1.GetOptions{}); missing != nil {
		_, err = slices.Create(r.t.Context(), slice, metav1.CreateOptions{})
	} else {
		_, err = slices.Update(r.t.Context(), slice, metav1.UpdateOptions{})
	}
	require.NoError(r.t, err)
	if _, missing := r.client.ResourceV1().DeviceClasses().Get(r.t.Context(), slice.Spec.Driver, metav1.GetOptions{}); missing != nil {
		r.addClass(slice.Spec.Driver, slice.Spec.Driver, "")
	}
}

func (r *rig) addClass(name, driver, serves string) {
	r.t.Helper()
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	class.Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", driver)}}}
	if serves != "" {
		class.Spec.ExtendedResourceName = &serves
	}
	_, err := r.client.ResourceV1().DeviceClasses().Create(r.t.Context(), class, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

// wanting returns a claim's devices, with one request for so much of a card of Inlay's driver.
func wanting(capacity string, more ...string) string {
	return wantingOf(dra.Name, capacity, more...)
}

func wantingOf(class, capacity string, more ...string) string {
	if capacity != "" {
		more = append(more, "capacity: {requests: {"+capacity+"}}")
	}
	return fmt.Sprintf("requests: [{name: gpu, exactly: {%s}}]", strings.Join(append(more, "deviceClassName: "+class), ", "))
}

func (r *rig) addClaim(name, devices string) {
	r.t.Helper()
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec.Devices = parsed[resourcev1.DeviceClaim](r.t, devices)
	_, err := r.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Create(r.t.Context(), claim, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

// using makes a pod name some claims.
func using(pod *corev1.Pod, claims ...string) *corev1.Pod {
	for _, name := range claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: name, ResourceClaimName: &name})
	}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	return pod
}

// claiming makes a claim, and returns a pod of the same name that uses it.
func (r *rig) claiming(name, devices string) *corev1.Pod {
	r.addClaim(name, devices)
	return using(Pod(name), name)
}

func inQuota(quota string, pod *corev1.Pod) *corev1.Pod {
	pod.Labels[elasticquota.NameLabel] = quota
	return pod
}

// onG1 is a selector for the second card of n1.
const onG1 = `selectors: [{cel: {expression: 'device.attributes["gpu.inlay.dev"].uuid == "n1-1"'}}]`

// claim returns nil for one that is gone.
func (r *rig) claim(name string) *resourcev1.ResourceClaim {
	claim, err := r.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Get(r.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return claim
}

// results describes a claim's allocation as "pool/device memory cores" for each device.
func (r *rig) results(name string) (results []string) {
	allocation := cmp.Or(r.claim(name).Status.Allocation, &resourcev1.AllocationResult{})
	for _, result := range allocation.Devices.Results {
		text := result.Pool + "/" + result.Device
		if result.ShareID != nil {
			amount := func(q resource.Quantity, unit int64) int64 { return q.Value() / unit }
			text += fmt.Sprintf(" %dMi %d", amount(result.ConsumedCapacity["memory"], 1<<20), amount(result.ConsumedCapacity["cores"], 1))
		}
		results = append(results, text)
	}
	return results
}

// milliOf returns what a placed pod is charged.
func (r *rig) milliOf(name string) int64 {
	r.pass(0)
	return r.core.Ledger.PlacedPod(r.pod(name).UID).Cost.Milli
}

func (r *rig) used(quota string, name corev1.ResourceName) int64 {
	r.pass(0)
	return amount(r.summaries()[quota].Used, name)
}
