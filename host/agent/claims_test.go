package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	k8stesting "k8s.io/client-go/testing"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// newDRARig gives the cluster in memory what slices need: generated names, and deletion by selector.
func newDRARig(t *testing.T, card string) *rig {
	r := newRig(t, card)
	r.options.Interface, r.options.CDIDir = draInterface, filepath.Join(r.dir, "cdi")
	require.NoError(t, os.Mkdir(filepath.Join(r.dir, "plugins_registry"), 0o755))
	r.client.PrependReactor("create", "resourceslices", func(action k8stesting.Action) (bool, runtime.Object, error) {
		slice := action.(k8stesting.CreateAction).GetObject().(*resourcev1.ResourceSlice)
		slice.Name = slice.GenerateName + rand.String(5)
		return false, nil, nil
	})
	r.client.PrependReactor("delete-collection", "resourceslices", func(action k8stesting.Action) (bool, runtime.Object, error) {
		list, err := r.client.Tracker().List(action.GetResource(), resourcev1.SchemeGroupVersion.WithKind("ResourceSlice"), "")
		for _, slice := range list.(*resourcev1.ResourceSliceList).Items {
			err = errors.Join(err, r.client.Tracker().Delete(action.GetResource(), "", slice.Name))
		}
		return true, nil, err
	})
	return r
}

func (r *rig) devices() (devices []resourcev1.Device) {
	list, err := r.client.ResourceV1().ResourceSlices().List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, slice := range list.Items {
		devices = append(devices, slice.Spec.Devices...)
	}
	return devices
}

func (r *rig) awaitDevices(count int) (devices []resourcev1.Device) {
	r.t.Helper()
	r.eventually(fmt.Sprint("the pool has ", count, " devices"), func() bool {
		devices = r.devices()
		return len(devices) == count
	})
	return devices
}

func part(request string, device resourcev1.Device, memoryMiB int64, cores int32) resourcev1.DeviceRequestAllocationResult {
	return resourcev1.DeviceRequestAllocationResult{
		Request: request, Driver: dra.Name, Pool: nodeName, Device: device.Name, ShareID: new(uuid.NewUUID()),
		ConsumedCapacity: map[resourcev1.QualifiedName]resource.Quantity{dra.Memory: dra.MiB(memoryMiB), dra.Cores: dra.Count(cores)},
	}
}

// allocate creates an allocated claim, and a running pod of the same name whose container names it.
func (r *rig) allocate(name string, results ...resourcev1.DeviceRequestAllocationResult) *drapb.Claim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: uuid.NewUUID()}}
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: results}}
	_, err := r.client.ResourceV1().ResourceClaims(claim.Namespace).Create(r.t.Context(), claim, metav1.CreateOptions{})
	require.NoError(r.t, err)
	pod := Pod(name, Want{})
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name}}
	pod.Spec.Containers[0].Resources.Claims, pod.Status.Phase = []corev1.ResourceClaim{{Name: "gpu"}}, corev1.PodRunning
	r.bind(pod, "")
	return &drapb.Claim{Namespace: claim.Namespace, Name: name, Uid: string(claim.UID)}
}

func (r *rig) driver() drapb.DRAPluginClient {
	socket := filepath.Join(r.dir, "plugins", dra.Name, "dra.sock")
	r.eventually("the driver listens", func() bool { _, err := os.Stat(socket); return err == nil })
	connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = connection.Close() })
	return drapb.NewDRAPluginClient(connection)
}

// prepare returns what the runtime would add for a claim's first request, or the refusal.
func (r *rig) prepare(claim *drapb.Claim) (edits cdi.ContainerEdits, refusal string) {
	r.t.Helper()
	response, err := r.driver().NodePrepareResources(r.t.Context(), &drapb.NodePrepareResourcesRequest{Claims: []*drapb.Claim{claim}})
	require.NoError(r.t, err)
	answer := response.Claims[claim.Uid]
	if answer.Error != "" {
		return edits, answer.Error
	}
	var spec cdi.Spec
	require.NoError(r.t, json.Unmarshal([]byte(r.read(r.options.CDIDir, "inlay.dev-claim-"+claim.Uid+".json")), &spec))
	require.Equal(r.t, []string{spec.Kind + "=" + spec.Devices[0].Name}, answer.Devices[0].CdiDeviceIds)
	return spec.Devices[0].ContainerEdits, ""
}

func (r *rig) prepared(claim *drapb.Claim) cdi.ContainerEdits {
	r.t.Helper()
	edits, refusal := r.prepare(claim)
	require.Empty(r.t, refusal)
	return edits
}

func (r *rig) unprepare(claim *drapb.Claim) {
	response, err := r.driver().NodeUnprepareResources(r.t.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: []*drapb.Claim{claim}})
	require.NoError(r.t, err)
	require.Empty(r.t, response.Claims[claim.Uid].Error)
}

func (r *rig) leftOvers() []string {
	folders, _ := filepath.Glob(filepath.Join(r.dir, "vgpu/*/*_*"))
	specs, _ := filepath.Glob(filepath.Join(r.dir, "cdi/*"))
	copies, _ := filepath.Glob(filepath.Join(r.dir, "vdev/*"))
	return slices.Concat(folders, specs, copies)
}

func (r *rig) setAllocatable(slots int) {
	patch := fmt.Appendf(nil, `{"status": {"allocatable": {%q: "%d"}}}`, r.vendor.Count, slots)
	_, err := r.client.CoreV1().Nodes().Patch(r.t.Context(), nodeName, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	require.NoError(r.t, err)
}

func TestAClaimKeepsItsEquipmentAcrossAReboot(t *testing.T) {
	// Each is what the second claim on a card gets, so its mask starts where the first one's ends.
	for card, want := range map[string]string{
		"MI210": "HIP_DEVICE_MEMORY_LIMIT=2000m HSA_CU_MASK=0:26-77",
		"K100":  "cu_mask: 0xffffffffc0000000\ncu_mask: 0x0000000003ffffff\ncu_count: 60\nmem: 2000 MiB",
		"A100":  "CUDA_DEVICE_MEMORY_LIMIT_0=2000m",
	} {
		t.Run(card, func(t *testing.T) {
			r := newDRARig(t, card)
			r.write("vgpu/libvgpu.so", "")
			r.launch()
			device := r.awaitDevices(2)[0]
			require.True(t, *device.AllowMultipleAllocations)
			require.NotContains(t, r.node().Annotations, r.vendor.RegisterKey)
			require.Nil(t, r.kubelet.plugin(string(r.vendor.Count)))
			first, second := r.allocate("first", part("gpu", device, 1000, 25)), r.allocate("second", part("gpu/small", device, 2000, 50))
			r.prepared(first)
			before := r.prepared(second)
			seen := strings.Join(before.Env, " ")
			if card == "K100" {
				seen = r.read(before.Mounts[0].HostPath, "vdev0.conf")
			}
			require.Contains(t, seen, want)

			r.stop()
			require.Empty(t, r.devices(), "an agent that stops withdraws its cards")
			require.NoError(t, os.RemoveAll(r.options.CDIDir))
			r.launch()
			r.unprepare(first)
			require.Equal(t, before, r.prepared(second))
			r.unprepare(second)
			r.unprepare(second)
			require.Empty(t, r.leftOvers())
			require.NotContains(t, r.read(r.dir, "grants.json"), "claim")
		})
	}
}

func TestAClaimThatCannotBeServedIsRefusedAndLeavesNothing(t *testing.T) {
	r := newDRARig(t, "K100")
	r.launch()
	devices := r.awaitDevices(2)
	holder := r.allocate("holder", part("gpu", devices[0], 60_000, 60))
	r.prepared(holder)
	kept := r.leftOvers()
	whole := part("gpu", devices[0], 0, 0)
	whole.ShareID = nil
	for cause, results := range map[string][]resourcev1.DeviceRequestAllocationResult{
		"would hold 70000":             {part("gpu", devices[0], 10_000, 10)},
		"would hold 110":               {part("gpu", devices[0], 1000, 50)},
		"would hold 125520":            {whole},
		"offers no device n/gone":      {part("gpu", resourcev1.Device{Name: "gone"}, 1000, 10)},
		"all its cards in one request": {part("a", devices[0], 1000, 10), part("b", devices[1], 1000, 10)},
		"only one vDCU":                {part("gpu", devices[0], 1000, 10), part("gpu", devices[1], 1000, 10)},
	} {
		_, refusal := r.prepare(r.allocate(rand.String(8), results...))
		require.Contains(t, refusal, cause)
		require.Equal(t, kept, r.leftOvers(), cause)
	}

	whole.AdminAccess = new(true)
	require.Empty(t, r.prepared(r.allocate("admin", whole)).Mounts, "an administrator sees the card as it is, and holds nothing")

	// The holder goes by force, so the kubelet has yet to give its claim back.
	next := r.allocate("next", part("gpu", devices[0], 60_000, 60))
	require.NoError(t, r.client.CoreV1().Pods(holder.Namespace).Delete(t.Context(), holder.Name, metav1.DeleteOptions{}))
	require.NoError(t, r.client.ResourceV1().ResourceClaims(holder.Namespace).Delete(t.Context(), holder.Name, metav1.DeleteOptions{}))
	r.prepared(next)
}

func TestAFailedCardLeavesThePoolAndItsClaimsPodsHear(t *testing.T) {
	r := newDRARig(t, "MI210")
	r.launch()
	devices := r.awaitDevices(2)
	r.prepared(r.allocate("p", part("gpu", devices[0], 1000, 25)))
	r.script("{cards: 0, fault: lost}")
	require.Equal(t, devices[1].Name, r.awaitDevices(1)[0].Name)
	r.eventually("the pod hears of it", func() bool { return len(r.notes("p")) > 0 })
	require.Contains(t, r.notes("p")[0], *devices[0].Attributes[dra.UUIDAttribute].StringValue)
}

func TestEachInterfaceWaitsForTheOthersPods(t *testing.T) {
	r := newDRARig(t, "MI210")
	r.options.Interface = pluginInterface
	r.start().awaitHealth(true, true)
	r.setAllocatable(20)
	r.admit(Pod("old", AMD(1, 1000, 25)), "$0,AMD,1000,26:;")
	changingOver := func() bool { return slices.Equal(r.status().ChangingOver, []string{"AMD"}) }
	noneHealthy := func() bool {
		return len(r.cards()) == 2 && !slices.ContainsFunc(r.cards(), func(c hami.Card) bool { return c.Healthy })
	}

	r.stop()
	r.options.Interface = draInterface
	r.start().eventually("the agent changes over", changingOver)
	require.True(t, noneHealthy())
	require.Empty(t, r.devices())
	// This one has passed the scheduler by, and got nothing.
	r.setPhase(r.bind(Pod("stray", AMD(1, 1000, 25)), "").Name, corev1.PodRunning)
	r.setPhase("old", corev1.PodSucceeded)
	r.eventually("the plugin has gone", func() bool {
		sockets, _ := filepath.Glob(filepath.Join(r.dir, "device-plugins/inlay-*"))
		return len(sockets) == 0
	})
	require.True(t, noneHealthy(), "without its registration the node would seem to have a plain plugin")
	require.Empty(t, r.devices())
	r.setAllocatable(0)
	claim := r.allocate("new", part("gpu", r.awaitDevices(2)[0], 1000, 25))
	require.NotContains(t, r.node().Annotations, r.vendor.RegisterKey)
	require.NotContains(t, r.node().Annotations, hami.HandOverKey)
	r.prepared(claim)

	r.stop()
	r.options.Interface = pluginInterface
	r.launch()
	r.eventually("the agent changes back", func() bool { return changingOver() && !r.status().DRA })
	require.NotContains(t, r.node().Annotations, r.vendor.RegisterKey)
	require.Nil(t, r.kubelet.plugin(string(r.vendor.Count)))
	r.unprepare(claim)
	r.eventually("the cards are registered", func() bool { return r.node().Annotations[r.vendor.RegisterKey] != "" })
	r.awaitHealth(true, true)
}

func TestAnOldKubeletMustForgetTheDevicePluginFirst(t *testing.T) {
	r := newDRARig(t, "MI210")
	r.write("device-plugins/kubelet_internal_checkpoint", `{"Data": {"RegisteredDevices": {"amd.com/gpu": []}}}`)
	const status = `{"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}, "capacity": {"amd.com/gpu": "0"}, "allocatable": {"amd.com/gpu": "0"}}}`
	_, err := r.client.CoreV1().Nodes().Patch(t.Context(), nodeName, types.StrategicMergePatchType, []byte(status), metav1.PatchOptions{})
	require.NoError(t, err)
	r.launch()
	r.eventually("the agent waits", func() bool { return len(r.status().ChangingOver) == 1 })
	require.Contains(t, r.node().Status.Capacity, r.vendor.Count)
	r.write("device-plugins/kubelet_internal_checkpoint", `{"Data": {"RegisteredDevices": {}}}`)
	r.awaitDevices(2)
	require.Empty(t, r.node().Status.Capacity)
	require.Empty(t, r.node().Status.Allocatable)
}
