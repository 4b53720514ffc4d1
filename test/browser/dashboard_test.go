package browser

import (
	_ "embed"
	"errors"
	"fmt"
	"image/color"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/cli/dashboard"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

//go:embed user.js
var user string

var nvidia = hami.DefaultVendors().Find(string(hal.NVIDIA))

// node has eight cards of 1000 MiB, named c0 to c7.
func node(name, model string, healthy bool) *corev1.Node {
	cards := make([]hami.Card, 8)
	for i := range cards {
		cards[i] = hami.Card{ID: fmt.Sprint("c", i), Slots: 10, MemoryMiB: 1000, Cores: 100, Type: model, Healthy: healthy}
	}
	return Registered(name, hal.NVIDIA, nvidia.EncodeCards(cards))
}

func placed(name, node string, card int, memoryMiB int64) *corev1.Pod {
	pod := Pod(name, GPU(1, memoryMiB, 0))
	pod.Spec.NodeName, pod.Annotations[nvidia.AllocatedKey] = node, fmt.Sprintf("c%d,NVIDIA,%d,0:;", card, memoryMiB)
	return pod
}

func refused(name, reason string) *corev1.Pod {
	pod := Pod(name, GPU(1, 0, -1))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: reason}}
	return pod
}

func cluster(t *testing.T, core []runtime.Object, quotas []*elasticquota.ElasticQuota, custom ...runtime.Object) *dashboard.Dashboard {
	t.Helper()
	plugins := schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "plugins"}
	client := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{plugins: "PluginList", elasticquota.Resource: "ElasticQuotaList"}, custom...)
	for _, quota := range quotas {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(quota)
		require.NoError(t, err)
		// The client would guess "elasticquota" as the plural.
		require.NoError(t, client.Tracker().Create(elasticquota.Resource, &unstructured.Unstructured{Object: content}, quota.Namespace))
	}
	return &dashboard.Dashboard{Name: "test", Client: fake.NewSimpleClientset(core...), Dynamic: client}
}

// serve returns the address of a dashboard that has read its cluster. A script runs in the page, and calls act by
// asking for /act; await waits for a text in the state.
func serve(t *testing.T, d *dashboard.Dashboard, script string, act func(await func(string))) string {
	t.Helper()
	handler, mux := d.Handler(t.Context()), http.NewServeMux()
	get := func(path string) string {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
		return answer.Body.String()
	}
	await := func(want string) {
		assert.Eventually(t, func() bool { return strings.Contains(get("/state"), want) }, 3*time.Minute, 100*time.Millisecond, want)
	}
	await(`"loading":false`)
	mux.Handle("/", handler)
	if script != "" {
		mux.HandleFunc("/act", func(http.ResponseWriter, *http.Request) { act(await) })
		mux.HandleFunc("/dashboard.js", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/javascript")
			_, _ = io.WriteString(w, get("/dashboard.js")+script)
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheDashboardOf5000Nodes(t *testing.T) {
	browser := chromium(t)
	var objects []runtime.Object
	for i := range 5000 {
		name := fmt.Sprintf("node-%04d", i)
		objects = append(objects, node(name, "A100", i%500 != 499), placed("whole-"+name, name, i%8, 1000),
			placed("half-"+name, name, (i+1)%8, 500), refused(fmt.Sprintf("late-%04d", i), fmt.Sprint("reason ", i%7)))
	}
	var quotas []*elasticquota.ElasticQuota
	for i := range 1000 {
		quota := ElasticQuota(fmt.Sprint("q", i), "cpu=1", "cpu=8", "is-parent=true")
		if i >= 10 {
			quota.Labels[elasticquota.ParentLabel] = fmt.Sprint("q", i/10)
		}
		quotas = append(quotas, quota)
	}
	d := cluster(t, objects, quotas)
	page, screenshot := visit(t, browser, serve(t, d, user, func(await func(string)) {
		assert.NoError(t, d.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "late-0000", metav1.DeleteOptions{}))
		await(`"waiting":4999`)
	}))

	require.Equal(t, strings.Join([]string{
		"pointing: node-0000, card 1: 50%",
		"picked: node-0000 · 8 cards · close",
		"its second card: 1: c1|A100|50%|500 of 1,000|0 of 100|default/half-node-0000",
		"filtered: A100 · 1 node; default/late-4321",
		"closed and unfiltered: A100 · 5,000 nodes; 0",
	}, "\n"), attribute(find(page, "body")[0], "data-seen"))
	require.Equal(t, "18.8%|of GPU allocated|5,000|nodes|40,000|cards|29,940|idle|80|take no new pods|10,000|pods placed|4,999|waiting", text(page, "#totals"))
	require.Contains(t, text(page, "#waiting"), "Showing 100 of 4,999, by age; filter by name or reason for others.|Pod|Since|Reason|default/late-0001|")
	require.Contains(t, text(page, "#reasons"), "715|reason 1|714|reason 0")
	require.Contains(t, text(page, "#quotas"), "Showing 100 of 1,000")
	require.Less(t, len(find(page, "td")), 2000)
	drawn := colours(t, screenshot)
	require.GreaterOrEqual(t, drawn[color.RGBA{0x0a, 0x3d, 0x7a, 0xff}], 4990*9, "every full card is on the first screen")
	require.GreaterOrEqual(t, drawn[vermilion], 80*9)
}

func TestHostileTextStaysTextOnTheDashboard(t *testing.T) {
	browser := chromium(t)
	pod := placed(hostile, "n", 0, 500)
	decision := explanation.Decision{
		Version: 1, Plugins: []explanation.Weighted{{Name: "decided" + hostile}}, Nodes: []explanation.Scores{{Node: "n", Scores: []float32{1}}},
	}
	pod.Annotations[explanation.DecisionKey] = decision.Annotation()[explanation.DecisionKey]
	plugin := &unstructured.Unstructured{}
	require.NoError(t, plugin.UnmarshalJSON(fmt.Appendf(nil,
		`{"apiVersion": "inlay.dev/v1alpha1", "kind": "Plugin", "metadata": {"name": "p"}, "status": {"state": "Failed", "lastError": %q}}`, hostile)))
	d := cluster(t, []runtime.Object{
		node("n", hostile, true), Registered("garbled", hal.NVIDIA, "["+hostile), pod, refused("a", hostile), refused("b", strings.Repeat("é", 100_000)),
		refused("c", hostile), refused("d", hostile), refused("e", hostile),
	}, []*elasticquota.ElasticQuota{ElasticQuota(hostile, "", "cpu=1", "parent=missing")}, plugin)
	d.Name, d.Plugins = hostile, []string{"given" + hostile}
	page, _ := visit(t, browser, serve(t, d, "", nil)+"/#node=n")

	require.Equal(t, "Inlay", text(page, "title"))
	require.Len(t, find(page, "script"), 1)
	for _, part := range []string{"#cluster", "#map", "#node", "#quotas", "#reasons", "#waiting"} {
		require.Contains(t, text(page, part), hostile, part)
	}
	require.Contains(t, text(page, "#problems"), "Node garbled: annotation")
	require.Contains(t, text(page, "#waiting"), "|"+strings.Repeat("é", 200)+"…")
	require.Equal(t, "Plugin|Known from|Role|State|Pods scored|p|"+hostile+"|Plugin p|-|Failed|-|given"+hostile+"|--plugin|-|-|-|decided"+hostile+
		"|pods' decisions|-|-|1", text(page, "#plugins"))
}

func TestCardsAreNotShownAsIdleWhenPodsCannotBeRead(t *testing.T) {
	browser := chromium(t)
	d := cluster(t, []runtime.Object{node("n", "A100", true), placed("p", "n", 0, 500)}, nil)
	d.Client.(*fake.Clientset).PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("no role")
	})
	page, _ := visit(t, browser, serve(t, d, "", nil)+"/#node=n")

	require.Equal(t, "Cannot read pods: no role", text(page, "#problems"))
	for _, part := range []string{"#totals", "#map", "#node", "#waiting", "#plugins"} {
		require.Equal(t, "Unknown until the pods can be read.", text(page, part), part)
	}
	require.Equal(t, "No quotas.", text(page, "#quotas"))
}
