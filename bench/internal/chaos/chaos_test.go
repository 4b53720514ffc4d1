package chaos

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func TestEveryInstanceOfAMortalModuleTrapsAtTheSameCall(t *testing.T) {
	wasm, err := builtin.Device()
	require.NoError(t, err)
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	defer runtime.Close(t.Context())
	plugin, err := guest.Load(t.Context(), runtime, Mortal(wasm, 100), guest.Config(nil))
	require.NoError(t, err)
	var failed []int64
	for plugin.Stats.Calls.Load() < 350 {
		require.NoError(t, plugin.Prepare())
		if _, err := plugin.Score(&abi.Query{Pod: &abi.Pod{}, Slots: []uint32{0}, Nodes: []*abi.Node{{}}}); err != nil {
			failed = append(failed, plugin.Stats.Calls.Load())
		}
	}
	require.Equal(t, []int64{100, 200, 300}, failed)
}

func TestTheProxyFailsWritesBeforeAndAfterTheyTakeEffect(t *testing.T) {
	var landed atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { landed.Add(1) }))
	defer server.Close()
	target, err := url.Parse(server.URL)
	require.NoError(t, err)
	proxy := NewProxy(target, server.Client().Transport)
	front := httptest.NewServer(proxy)
	defer front.Close()
	succeeds := func(ctx context.Context, method string) bool {
		request, _ := http.NewRequestWithContext(ctx, method, front.URL, nil)
		response, err := front.Client().Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	require.True(t, succeeds(t.Context(), http.MethodPost))
	proxy.Percent.Store(100)
	require.True(t, succeeds(t.Context(), http.MethodGet))

	const writes = 100
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for range writes {
		writers.Go(func() { assert.False(t, succeeds(ctx, http.MethodPost)) })
	}
	assert.Eventually(t, func() bool { return proxy.Refused.Load()+proxy.Unanswered.Load() == writes }, time.Minute, time.Millisecond)
	cancel()
	writers.Wait()
	require.Positive(t, proxy.Refused.Load())
	require.Positive(t, proxy.Unanswered.Load())
	require.Equal(t, 2+proxy.Unanswered.Load(), landed.Load())
}

func TestAFleetNoticesPodsOnWhatFailedAndMendsIt(t *testing.T) {
	client, ctx, node := memapi.New(), t.Context(), testkit.Node("n", "T4", 2)
	_, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	require.NoError(t, err)
	fleet, later := NewFleet(client, []*corev1.Node{node}), time.Now().Add(time.Hour)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{NodeName: "n"}}

	gone, err := fleet.Fail(ctx)
	require.NoError(t, err)
	require.True(t, gone == "n" && fleet.Gone("n"))
	require.Equal(t, "pod p is on node n, which had failed", fleet.Violation(pod, later))
	require.Empty(t, fleet.Violation(pod, time.Time{}), "its Binding may have been on its way")

	gone, err = fleet.Fail(ctx)
	require.NoError(t, err)
	require.False(t, gone != "" || fleet.Gone("n"))
	require.Empty(t, fleet.Violation(pod, later))
	pod.Annotations = map[string]string{"hami.io/vgpu-devices-allocated": fleet.down[0].id + ",NVIDIA,1000,10:;"}
	require.Contains(t, fleet.Violation(pod, later), "has card")
	annotations := func() map[string]string {
		now, err := client.CoreV1().Nodes().Get(ctx, "n", metav1.GetOptions{})
		require.NoError(t, err)
		return now.Annotations
	}
	require.NotEqual(t, node.Annotations, annotations())
	require.NoError(t, fleet.Mend(ctx))
	require.Equal(t, node.Annotations, annotations())
}

func TestAFleetFailsTheCardsOfASlice(t *testing.T) {
	client, ctx, create := memapi.New(), t.Context(), metav1.CreateOptions{}
	api, node := client.ResourceV1(), testkit.Node("n", "", 0)
	slice, err := simnode.Spec{Name: "n", Card: hal.Card{Vendor: hal.NVIDIA, Memory: 1000}, Cards: 2, DRA: true}.Slice(ctx)
	require.NoError(t, err)
	_, err = client.CoreV1().Nodes().Create(ctx, node, create)
	require.NoError(t, err)
	_, err = api.ResourceSlices().Create(ctx, slice, create)
	require.NoError(t, err)
	fleet := NewFleet(client, []*corev1.Node{node})
	fleet.AddSlices([]*resourcev1.ResourceSlice{slice})
	published := func() (cards int) {
		list, err := api.ResourceSlices().List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		for _, slice := range list.Items {
			cards += len(slice.Spec.Devices)
		}
		return cards
	}
	for _, want := range []int{0, 1} {
		_, err = fleet.Fail(ctx)
		require.NoError(t, err)
		require.Equal(t, want, published())
	}

	claim, err := api.ResourceClaims("").Create(ctx, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "c"}}, create)
	require.NoError(t, err)
	claim.Status.Allocation = &resourcev1.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{{Device: fleet.down[0].id}}
	_, err = api.ResourceClaims("").UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	require.NoError(t, err)
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", ResourceClaims: []corev1.PodResourceClaim{{ResourceClaimName: &claim.Name}}}}
	require.Contains(t, fleet.ClaimViolation(ctx, pod, time.Now().Add(time.Hour)), "which had failed")
	require.Empty(t, fleet.ClaimViolation(ctx, pod, time.Time{}))
	require.NoError(t, fleet.Mend(ctx))
	require.Equal(t, 2, published())
}
