package scheduler

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/dryrun"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/gauges"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestGauges(t *testing.T) {
	r := newRig(t, Registered("n", hal.AMD, `[{"id":"g0","index":3,"count":10,"devmem":2048,"devcore":304,"type":"AMD MI300X","health":true}]`))
	_, err := r.client.CoreV1().ResourceQuotas(metav1.NamespaceDefault).Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "q"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"limits.amd.com/gpumem": resource.MustParse("1000")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.options.NoEvents, r.options.SuccessEvents = false, true
	r.start().placed(Pod("p", Want{}, AMD(1, 512, 15)))
	r.awaitEvent("FilteringSucceed", "find fit node(n), 0 nodes not fit, 1 nodes fit(n:")
	r.awaitEvent("BindingSucceed", "n")

	const card = `device_index="3",device_type="AMD MI300X",device_uuid="g0",node="n",zone="vGPU"`
	const container = `container_index="1",device_uuid="g0",namespace="default",node="n",pod="p",zone="vGPU"`
	collector := gauges.New(r.core.Ledger, r.core.ResourceQuotas, true)
	for name, want := range map[string]string{
		"hami_gpu_memory_limit_bytes":          `{` + card + `} 2.147483648e+09`,
		"hami_gpu_core_limit_ratio":            `{` + card + `} 100`,
		"hami_gpu_memory_allocated_bytes":      `{device_cores="15",` + card + `} 5.36870912e+08`,
		"hami_gpu_core_allocated_ratio":        `{` + card + `} 15`,
		"hami_gpu_shared_count":                `{` + card + `} 1`,
		"hami_node_gpu_overview":               `device_memory_limit="2048",`,
		"hami_node_gpu_memory_allocated_ratio": `{` + card + `} 0.25`,
		"hami_vgpu_memory_allocated_bytes":     `{` + container + `} 5.36870912e+08`,
		"hami_vgpu_core_allocated_ratio":       `{` + container + `} 15`,
		"hami_resource_quota_used":             `{limit="1000",namespace="default",quota_name="amd.com/gpumem",zone="vGPU"} 512`,
		"hami_resource_quota_limit":            `{namespace="default",quota_name="amd.com/gpumem",zone="vGPU"} 1000`,
		"hami_build_info":                      `zone="vGPU"} 1`,
		"GPUDeviceSharedNum":                   `{deviceidx="3",devicetype="AMD MI300X",deviceuuid="g0",nodeid="n",zone="vGPU"} 1`,
	} {
		text, err := testutil.CollectAndFormat(collector, expfmt.TypeTextPlain, name)
		require.NoError(t, err)
		require.Contains(t, string(text), want, name)
	}
	require.Zero(t, testutil.CollectAndCount(gauges.New(r.core.Ledger, r.core.ResourceQuotas, false), "GPUDeviceSharedNum"))
}

func TestTheDryRunFilter(t *testing.T) {
	r := newRig(t, Node("live", "A100", 1)).withQuotas(cards("closed", 0, 0)).start()
	r.placed(Pod("holder", GPU(1, 0, -1)))
	post := func(body []byte) (int, extenderv1.ExtenderFilterResult) {
		response := httptest.NewRecorder()
		handler := dryrun.Handler{Ledger: r.core.Ledger, Between: r.dryRun, Judge: r.core.Judge}
		handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/filter", bytes.NewReader(body)))
		var result extenderv1.ExtenderFilterResult
		require.NoError(t, json.Unmarshal(response.Body.Bytes(), &result))
		return response.Code, result
	}
	filter := func(args extenderv1.ExtenderArgs) extenderv1.ExtenderFilterResult {
		body, err := json.Marshal(args)
		require.NoError(t, err)
		code, result := post(body)
		require.Equal(t, http.StatusOK, code)
		return result
	}

	pod := Pod("p", GPU(1, 40000, 0))
	templates := &corev1.NodeList{Items: []corev1.Node{*Node("live", "A100", 1), *Node("small", "T4", 1)}}
	for range 3 { // Nothing is reserved.
		result := filter(extenderv1.ExtenderArgs{Pod: pod, Nodes: templates})
		require.Equal(t, "live", result.Nodes.Items[0].Name, "a template is empty, whatever its name")
		require.Equal(t, extenderv1.FailedNodesMap{"small": "1/1 CardInsufficientMemory"}, result.FailedNodes)
	}
	overQuota := filter(extenderv1.ExtenderArgs{Pod: PodOfQuota("closed", "p", GPU(1, 0, -1)), Nodes: templates})
	require.Empty(t, overQuota.Nodes.Items)
	require.Contains(t, overQuota.FailedNodes["live"], "Insufficient quotas")
	names := &[]string{"live", "unknown"}
	require.Equal(t, extenderv1.FailedNodesMap{"live": "1/1 CardInsufficientMemory", "unknown": "node unregistered"},
		filter(extenderv1.ExtenderArgs{Pod: pod, NodeNames: names}).FailedNodes)
	require.Equal(t, names, filter(extenderv1.ExtenderArgs{Pod: Pod("cpu", Want{}), NodeNames: names}).NodeNames)

	for body, want := range map[string]int{"{": http.StatusBadRequest, "{}": http.StatusBadRequest, strings.Repeat(" ", 2<<20): http.StatusRequestEntityTooLarge} {
		code, result := post([]byte(body))
		require.Equal(t, want, code)
		require.NotEmpty(t, result.Error)
	}
}
