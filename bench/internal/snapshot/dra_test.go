package snapshot

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	typedresource "k8s.io/client-go/kubernetes/typed/resource/v1"
	k8stesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

var (
	draNode  = simnode.Spec{Name: "n", Card: hal.Card{Vendor: hal.NVIDIA, Model: "T4", Memory: 16000}, Cards: 3, DRA: true}
	draShare = workload.Pod{Vendor: hami.DefaultVendors()[0], Cards: 1, CardMemoryMiB: 4000, Claim: true}
)

// draCluster has a quarter of one card in a template's claim, and a quarter of another in a claim for a pod written for HAMi.
func draCluster(t *testing.T) *memapi.Client {
	t.Helper()
	ctx, live, w := t.Context(), memapi.New(), &workload.Workload{Nodes: []simnode.Spec{draNode}, Pods: []workload.Pod{draShare, draShare, draShare}}
	w.Pods[0].Name, w.Pods[1].Name, w.Pods[2].Name, w.Pods[1].Claim = "claimant", "hami", "waiting", false
	_, err := w.CreateNodes(ctx, live, func() {})
	require.NoError(t, err)
	published, err := w.CreateDRA(ctx, live)
	require.NoError(t, err)
	require.NoError(t, w.CreatePods(ctx, live, "inlay", func() {}))

	secret := resourcev1.DeviceConfiguration{Opaque: &resourcev1.OpaqueDeviceConfiguration{Parameters: runtime.RawExtension{Raw: []byte(`"hunter2"`)}}}
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "newer"}}
	class.Spec.Config, class.Spec.ExtendedResourceName = []resourcev1.DeviceClassConfiguration{{DeviceConfiguration: secret}}, new("nvidia.com/gpu")
	_, err = live.ResourceV1().DeviceClasses().Create(ctx, class, metav1.CreateOptions{})
	require.NoError(t, err)
	claims, pods := live.ResourceV1().ResourceClaims("default"), live.CoreV1().Pods("default")
	made := &resourcev1.ResourceClaim{Spec: draShare.ClaimSpec(), ObjectMeta: metav1.ObjectMeta{
		Name: "made", Annotations: map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true", "note": "hunter2"},
	}}
	made.Spec.Devices.Config = []resourcev1.DeviceClaimConfiguration{{DeviceConfiguration: secret}}
	_, err = claims.Create(ctx, made, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = pods.Patch(ctx, "hami", types.StrategicMergePatchType, []byte(`{"status":{"extendedResourceClaimStatus":{"resourceClaimName":"made",
		"requestMappings":[{"containerName":"main","resourceName":"nvidia.com/gpu","requestName":"gpu"}]}}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	for i, name := range []string{"claimant", "hami"} {
		pod, err := pods.Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		claim, err := claims.Get(ctx, claimsOf(pod)[0], metav1.GetOptions{})
		require.NoError(t, err)
		claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
			Config: []resourcev1.DeviceAllocationConfiguration{{DeviceConfiguration: secret}},
			Results: []resourcev1.DeviceRequestAllocationResult{{
				Request: "gpu", Driver: dra.Name, Pool: "n", Device: published[0].Spec.Devices[i].Name, ShareID: &pod.UID,
				ConsumedCapacity: map[resourcev1.QualifiedName]resource.Quantity{dra.Memory: dra.MiB(4000)},
			}},
		}}
		claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: pod.UID}}
		claim.Status.Devices = []resourcev1.AllocatedDeviceStatus{{Data: &secret.Opaque.Parameters}}
		_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.NoError(t, pods.Bind(ctx, &corev1.Binding{ObjectMeta: pod.ObjectMeta, Target: corev1.ObjectReference{Name: "n"}}, metav1.CreateOptions{}))
	}
	return live
}

func TestClaimsAreSavedAndRestored(t *testing.T) {
	ctx, live := t.Context(), draCluster(t)
	saved, err := Take(ctx, live, live.Dynamic(), nil)
	require.NoError(t, err)
	require.Empty(t, saved.Notes)
	require.NotContains(t, text(t, saved), "hunter2")
	saved, err = load(t, text(t, saved))
	require.NoError(t, err)
	before, tally := text(t, saved), saved.Tally()
	require.Equal(t, Use{Running: 2, Waiting: 1, CardsAllocated: 0.5}, tally.Use)
	require.Equal(t, [2]int{3, 1}, [2]int{tally.Cards, tally.IdleCards})
	require.Equal(t, []workload.TraceNode{{Name: "n", Cards: 3, Model: "T4"}}, saved.TraceNodes())

	added, more := draShare, draNode
	added.Name, more.Name = "added", "more"
	start, err := saved.With(ctx, &workload.Workload{Nodes: []simnode.Spec{more}, Pods: []workload.Pod{added}}, "inlay", false)
	require.NoError(t, err)
	require.NoError(t, start.check())
	require.Len(t, start.DeviceClasses, 5)
	copied, steps := memapi.New(), make(chan struct{}, 100)
	_, err = start.Restore(ctx, copied, copied.Dynamic(), func() { steps <- struct{}{} })
	require.NoError(t, err)
	require.Len(t, steps, start.Objects())
	usesAfter := func(pods ...string) Use {
		for _, pod := range pods {
			require.NoError(t, copied.CoreV1().Pods("default").Delete(ctx, pod, metav1.DeleteOptions{}))
		}
		list, err := copied.ResourceV1().ResourceClaims("").List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		again, err := Take(ctx, copied, copied.Dynamic(), nil)
		require.NoError(t, err)
		require.Len(t, again.ResourceClaims, len(list.Items), "a claim that was made for a pod goes with it")
		require.Equal(t, 6, again.Tally().Cards)
		return again.Tally().Use
	}
	require.Equal(t, Use{Running: 2, Waiting: 2, CardsAllocated: 0.5}, usesAfter())
	require.Equal(t, Use{Waiting: 2}, usesAfter("claimant", "hami"))

	for _, profile := range []*workload.Workload{{}, {Nodes: []simnode.Spec{draNode}}} {
		freed, err := saved.With(ctx, profile, "inlay", len(profile.Nodes) == 0)
		require.NoError(t, err)
		require.Len(t, freed.ResourceSlices, 1)
		require.Len(t, freed.ResourceClaims, 2)
		require.Equal(t, Use{Waiting: 3}, freed.Tally().Use)
	}
	require.Equal(t, before, text(t, saved))
}

func TestOnlyTheNewestClassOfAResourceKeepsIt(t *testing.T) {
	s, err := load(t, `{"kind":"InlaySnapshot","version":3,"deviceClasses":[
		{"metadata":{"name":"a","creationTimestamp":"2026-01-01T00:00:00Z"},"spec":{"extendedResourceName":"nvidia.com/gpu"}},
		{"metadata":{"name":"b","creationTimestamp":"2026-02-01T00:00:00Z"},"spec":{"extendedResourceName":"nvidia.com/gpu"}}]}`)
	require.NoError(t, err)
	start, err := s.With(t.Context(), &workload.Workload{Nodes: []simnode.Spec{draNode}}, "inlay", false)
	require.NoError(t, err)
	var serving []string
	for _, class := range start.DeviceClasses {
		if class.Spec.ExtendedResourceName != nil {
			serving = append(serving, class.Name)
		}
	}
	require.ElementsMatch(t, []string{"b", "amd.gpu.inlay.dev", "dcu.gpu.inlay.dev"}, serving)
}

// otherDRA takes DRA's objects from another client.
type otherDRA struct {
	kubernetes.Interface
	other kubernetes.Interface
}

func (o otherDRA) ResourceV1() typedresource.ResourceV1Interface { return o.other.ResourceV1() }

func TestWithoutTheRightToListClaimsPodsLoseThem(t *testing.T) {
	live, refusing := draCluster(t), fake.NewClientset()
	refusing.PrependReactor("list", "resourceclaims", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", nil)
	})
	s, err := Take(t.Context(), otherDRA{live, refusing}, live.Dynamic(), nil)
	require.NoError(t, err)
	require.Len(t, s.Notes, 2)
	require.Contains(t, s.Notes[1], "do not limit where they go: 3")
	require.NoError(t, s.check())
	require.NotContains(t, text(t, s), `laims":`)
}

func TestABadClaimOrSliceIsNamed(t *testing.T) {
	live := draCluster(t)
	s, err := Take(t.Context(), live, live.Dynamic(), nil)
	require.NoError(t, err)
	for want, edit := range map[string][2]string{
		`a device's capacity: "1e-999999999" is not a usable amount`: {`"step":"1Mi"`, `"step":"1e-999999999"`},
		`resource "memory" is -1Gi`:                                  {`"consumedCapacity":{"memory":"4000Mi"`, `"consumedCapacity":{"memory":"-1Gi"`},
		`runs with claim "made", which is not among`:                 {`"name":"made"`, `"name":"other"`},
		"entry 1 of resourceSlices has no name":                      {`"resourceSlices":[`, `"resourceSlices":[null,`},
	} {
		_, err := load(t, strings.Replace(text(t, s), edit[0], edit[1], 1))
		require.ErrorContains(t, err, want)
	}
}
