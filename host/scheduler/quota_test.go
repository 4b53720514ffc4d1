package scheduler

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const milli = "inlay.dev/gpu-milli"

// cards returns a quota with a min and a max in whole cards.
func cards(name string, least, most int, marks ...string) *elasticquota.ElasticQuota {
	return ElasticQuota(name, fmt.Sprintf("%s=%d", milli, 1000*least), fmt.Sprintf("%s=%d", milli, 1000*most), marks...)
}

func card(quota, name string, priority int32) *corev1.Pod {
	pod := PodOfQuota(quota, name, GPU(1, 0, -1))
	pod.Spec.Priority = &priority
	return pod
}

// withQuotas serves custom resources, and has a back-off that only a direct wake can beat.
func (r *rig) withQuotas(quotas ...*elasticquota.ElasticQuota) *rig {
	r.options.CustomResources = r.client.Dynamic()
	r.configYAML = "podInitialBackoffSeconds: 600\npodMaxBackoffSeconds: 600\n"
	for _, q := range quotas {
		r.createCustom(elasticquota.Resource, q)
	}
	return r
}

func (r *rig) createCustom(resource schema.GroupVersionResource, object metav1.Object) {
	r.t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	require.NoError(r.t, err)
	_, err = r.client.Dynamic().Resource(resource).Namespace(object.GetNamespace()).Create(r.t.Context(), &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func (r *rig) patchCustom(resource schema.GroupVersionResource, namespace, name, patch string) {
	r.t.Helper()
	_, err := r.client.Dynamic().Resource(resource).Namespace(namespace).Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

// getCustom returns the zero object for one that does not exist.
func getCustom[T any](r *rig, resource schema.GroupVersionResource, namespace, name string) (object T) {
	r.t.Helper()
	if stored, err := r.client.Dynamic().Resource(resource).Namespace(namespace).Get(r.t.Context(), name, metav1.GetOptions{}); err == nil {
		require.NoError(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &object))
	}
	return object
}

func (r *rig) summaries() map[string]*quota.Summary {
	r.t.Helper()
	summaries, err := r.core.Quotas.Summaries("", true)
	require.NoError(r.t, err)
	return summaries
}

func amount(list corev1.ResourceList, name corev1.ResourceName) int64 {
	return elasticquota.Units(name, list[name])
}

func (r *rig) names() (names []string) {
	for _, pod := range r.list() {
		names = append(names, pod.Name)
	}
	return names
}

func reason(pod *corev1.Pod) string {
	_, condition := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	return condition.Reason
}

func TestOnlyARefusalThatANodeCouldMendIsUnschedulable(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).withQuotas(cards("capped", 0, 1), cards("roomy", 0, 9)).start()
	r.placed(card("capped", "first", 0))
	r.refused(card("capped", "over-max", 0), "Insufficient quotas, quotaName: capped")
	require.Equal(t, "QuotaExceeded", reason(r.pod("over-max")))
	r.placed(card("roomy", "second", 0))
	r.refused(card("roomy", "over-share", 0), "Insufficient quotas, quotaName: roomy")
	require.Equal(t, corev1.PodReasonUnschedulable, reason(r.pod("over-share")))

	r.patchCustom(elasticquota.Resource, "default", "capped", `{"spec":{"max":{"`+milli+`":"2k"}}}`)
	r.eventually("a node would help now", func() bool { return reason(r.pod("over-max")) == corev1.PodReasonUnschedulable })
	r.addNode(Node("more", "T4", 2))
	r.bound("over-max")
	r.bound("over-share")
}

func TestAQuotaIsChargedTheCardsThatAPodGot(t *testing.T) {
	// 8 GiB is 534 thousandths of a T4's 15 GiB, and 100 of an A100's 80.
	r := newRig(t, Node("a-small", "T4", 1), Node("b-large", "A100", 1))
	r.withQuotas(ElasticQuota("q", "", milli+"=700 nvidia.com/gpumem=1M")).start()
	r.placed(on("a-small", PodOfQuota("q", "first", GPU(1, 8192, 0))))
	require.EqualValues(t, 534, amount(r.summaries()["q"].Used, milli))
	r.refused(on("a-small", PodOfQuota("q", "picky", GPU(1, 4096, 0))), "Insufficient quotas")
	require.Equal(t, "b-large", r.placed(PodOfQuota("q", "second", GPU(1, 4096, 0))).Spec.NodeName, "only there is its share small enough")
	require.EqualValues(t, 534+50, amount(r.summaries()["q"].Used, milli))
	require.EqualValues(t, 8192+4096, amount(r.summaries()["q"].Used, "nvidia.com/gpumem"))
	r.remove("first")
	r.bound("picky")
}

func TestAFreedQuotaWakesItsPods(t *testing.T) {
	r := newRig(t, Node("n", "T4", 16)).withQuotas(cards("q", 0, 1)).start()
	r.placed(card("q", "holder", 0))
	for i := range 12 {
		r.refused(card("q", fmt.Sprint("p", i), 0), "Insufficient quotas")
	}
	r.remove("holder")
	r.bound("p0")
	r.patchCustom(elasticquota.Resource, "default", "q", `{"spec":{"max":{"`+milli+`":"11k"}}}`)
	r.eventually("eleven run", func() bool { return amount(r.summaries()["q"].Used, milli) == 11_000 })
	r.update("p11", func(pod *corev1.Pod) { delete(pod.Labels, elasticquota.NameLabel) })
	r.bound("p11")
	require.Len(t, r.summaries()[elasticquota.Default].PodCache, 1)
}

func TestAQuotaWithoutALimitIsNotAskedAboutEachPodUntilItGetsOne(t *testing.T) {
	r := newRig(t, Node("n", "T4", 8)).virtual().withQuotas(cards("a", 0, 8)).start()
	registry := prometheus.NewRegistry()
	registry.MustRegister(r.core.Quotas)
	calls := func() (n uint64) {
		families, err := registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			for _, metric := range family.Metric {
				if family.GetName() == "scheduler_elastic_quota_hook_plugin_latency" && metric.Label[0].GetValue() == "Admit" {
					n += metric.Histogram.GetSampleCount()
				}
			}
		}
		return n
	}
	for i := range 3 {
		r.placed(card("", fmt.Sprint("free", i), 0))
	}
	require.EqualValues(t, 1, calls())
	r.placed(card("a", "a0", 0))
	r.placed(card("a", "a1", 0))
	require.EqualValues(t, 3, calls())

	limited := cards(elasticquota.Default, 0, 4)
	limited.Namespace = elasticquota.DefaultNamespace
	r.createCustom(elasticquota.Resource, limited)
	r.placed(card("", "last", 0))
	r.refused(card("", "over", 0), "Insufficient quotas")
}

func TestPreemptionStaysWithinAQuota(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).withQuotas(cards("a", 2, 2), cards("b", 2, 4)).start()
	protected := card("a", "protected", 0)
	protected.Labels[elasticquota.PreemptibleLabel] = "false"
	for _, pod := range []*corev1.Pod{protected, card("a", "low", 1), card("b", "b1", -5), card("b", "b2", -5)} {
		r.placed(pod)
	}
	r.create(card("a", "high", 9))
	r.bound("high")
	r.refused(card("a", "also-high", 9), "no pod has a lower priority in its quota")
	r.refused(card("", "outsider", 9), "no pod has a lower priority")
	require.ElementsMatch(t, []string{"protected", "high", "also-high", "outsider", "b1", "b2"}, r.names())
}

func TestReclaim(t *testing.T) {
	// a borrows one card of b's and one of c's. Its pods matter more than theirs, and a0 least.
	setUp := func(t *testing.T, change func(*rig)) *rig {
		r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas(cards("a", 2, 4), cards("b", 1, 4), cards("c", 1, 4))
		r.options.NoEvents = false
		change(r)
		r.start()
		for i := range int32(4) {
			pod := card("a", fmt.Sprint("a", i), 100+i)
			pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
			r.placed(pod)
		}
		return r
	}
	leaving := func(r *rig) (names []string) {
		for _, pod := range r.list() {
			if pod.DeletionTimestamp != nil {
				names = append(names, pod.Name)
			}
		}
		return names
	}
	awaitLeaving := func(r *rig, names ...string) {
		r.t.Helper()
		r.eventually(fmt.Sprint(names, " leave"), func() bool { return slices.Equal(leaving(r), names) })
	}

	t.Run("keeps the card from a borrower that matters more", func(t *testing.T) {
		r := setUp(t, func(r *rig) {
			r.configYAML += "profiles: [{pluginConfig: [{name: ElasticQuota, args: {enableRuntimeQuota: false}}]}]"
		})
		r.refused(card("b", "b0", 0), "taking back capacity that quota b has lent")
		awaitLeaving(r, "a0")
		r.awaitEvent("QuotaEviction", "for pod default/b0")
		again := card("a", "again", 100)
		r.refused(again, "")
		r.remove("a0")
		r.bound("b0")
		r.refused(card("b", "beyond-min", 0), "")
		r.refused(card("c", "c0", 0), "taking back")
		awaitLeaving(r, "a1")
		r.remove("a1")
		r.bound("c0")
		require.Empty(t, r.pod("again").Spec.NodeName)
		require.Empty(t, leaving(r))
	})
	t.Run("evicts nobody in vain", func(t *testing.T) {
		r := setUp(t, func(*rig) {})
		r.refused(on("elsewhere", card("b", "picky", 0)), "no borrower can be evicted")
		never := card("c", "polite", 0)
		never.Spec.PreemptionPolicy = new(corev1.PreemptNever)
		r.refused(never, "")
		require.Empty(t, leaving(r))
	})
	t.Run("passes over a pod whose eviction is refused", func(t *testing.T) {
		r := setUp(t, func(r *rig) {
			r.client.BeforeEvict = func(e *policyv1.Eviction) error {
				return map[string]error{"a0": errors.New("the budget allows no disruption")}[e.Name]
			}
		})
		r.create(card("b", "b0", 0))
		awaitLeaving(r, "a1")
	})
	t.Run("only says so in preview", func(t *testing.T) {
		r := setUp(t, func(r *rig) { r.options.QuotaReclaim = "preview" })
		r.create(card("b", "b0", 0))
		r.awaitEvent("QuotaReclaimPreview", "by evicting 1 pods, first [default/a0]")
		require.Empty(t, leaving(r))
	})
	t.Run("can be off", func(t *testing.T) {
		r := setUp(t, func(r *rig) { r.options.QuotaReclaim = "off" })
		r.refused(card("b", "b0", 0), "no pod has a lower priority")
	})
	t.Run("waits out the delay and the rate", func(t *testing.T) {
		var evictions [2]atomic.Int64
		r := setUp(t, func(r *rig) {
			r.options.QuotaReclaimDelay, r.options.QuotaReclaimRate = 500*time.Millisecond, 1
			r.client.BeforeEvict = func(e *policyv1.Eviction) error {
				evictions[e.Name[1]-'0'].Store(r.clock.Now().UnixMilli())
				return nil
			}
		})
		submitted := r.clock.Now().UnixMilli()
		r.create(card("b", "b0", 0), card("c", "c0", 0))
		awaitLeaving(r, "a0", "a1")
		require.GreaterOrEqual(t, evictions[0].Load()-submitted, int64(500))
		require.GreaterOrEqual(t, evictions[1].Load()-submitted, int64(1490))
	})
}

func TestQuotaOutputs(t *testing.T) {
	team := ElasticQuota("team", "cpu=2", "cpu=3", "parent=org", `namespaces: ["default"]`)
	team.Annotations[elasticquota.RuntimeKey] = "not JSON"
	r := newRig(t, Node("n", "T4", 1)).withQuotas(ElasticQuota("org", "cpu=2", "cpu=8", "is-parent=true"), team).start()
	r.placed(Pod("runs", Want{}.CPU(2500)))
	r.refused(Pod("waits", Want{}.CPU(1000)), "Insufficient quotas")
	stored := func(namespace, name string) *elasticquota.ElasticQuota {
		return new(getCustom[elasticquota.ElasticQuota](r, elasticquota.Resource, namespace, name))
	}
	r.eventually("the status", func() bool {
		q, root := stored("default", "team"), stored(elasticquota.DefaultNamespace, elasticquota.Root)
		return q.Annotations[elasticquota.RequestKey] == `{"cpu":"3500m"}` && q.Annotations[elasticquota.RuntimeKey] == `{"cpu":"3"}` &&
			q.Annotations[elasticquota.WaitingKey] == "1" && amount(q.Status.Used, "cpu") == 2500 && amount(root.Status.Used, "cpu") == 2500
	})
	require.NotContains(t, stored("default", "team").Annotations, elasticquota.GuaranteedKey, "it has always been zero")
	require.NotEmpty(t, stored(elasticquota.DefaultNamespace, elasticquota.System).Spec.Max)

	mux := http.NewServeMux()
	r.core.Quotas.Register(mux)
	get := func(path string) (int, []byte) {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, quota.Route+path, nil))
		return response.Code, response.Body.Bytes()
	}
	var summary quota.Summary
	_, body := get("/team?includePods=true")
	require.NoError(t, json.Unmarshal(body, &summary))
	require.Equal(t, "org", summary.ParentName)
	require.True(t, summary.PodCache["default/runs"].IsAssigned)
	require.EqualValues(t, 1000, amount(summary.PodCache["default/waits"].Resource, "cpu"))
	code, body := get("/nobody")
	require.Equal(t, http.StatusNotFound, code)
	require.JSONEq(t, `{"message":"cannot find quota nobody"}`, string(body))
	_, body = get("?tree=other")
	require.JSONEq(t, `{}`, string(body))

	text, err := testutil.CollectAndFormat(r.core.Quotas, expfmt.TypeTextPlain, "scheduler_elastic_quota_status", "scheduler_elastic_quota_spec")
	require.NoError(t, err)
	const labels = `is_parent="false",name="team",parent="org",resource="cpu",tree=""}`
	require.Contains(t, string(text), `scheduler_elastic_quota_status{field="used",`+labels+" 2500")
	require.Contains(t, string(text), `scheduler_elastic_quota_spec{field="max",`+labels+" 3000")

	r.remove("waits")
	r.remove("runs")
	r.eventually("the status is cleared", func() bool {
		q := stored("default", "team")
		return amount(q.Status.Used, "cpu") == 0 && q.Annotations[elasticquota.WaitingKey] == ""
	})
}

func TestKoordinatorsConfigurationIsChecked(t *testing.T) {
	for args, says := range map[string]string{
		"{kind: ElasticQuotaArgs, apiVersion: kubescheduler.config.k8s.io/v1, monitorAllQuotas: true, enableQueueHint: true}": "",
		"{delayEvictTime: -1s}":               "neither may be negative",
		"{defaultQuotaGroupMax: {cpu: -1}}":   "max of cpu is -1",
		"{hookPlugins: [{key: a}]}":           "load a Wasm plugin with the quota role instead",
		"{monitorAllQuota: true}":             `unknown key "monitorAllQuota"; did you mean "monitorAllQuotas"?`,
		"{revokePodInterval: 'every minute'}": "invalid duration",
	} {
		_, err := prepare(t.Context(), newRig(t).options, configFile(t, `profiles:
- plugins: {preFilter: {enabled: [{name: ElasticQuota}]}, postFilter: {enabled: [{name: ElasticQuota}]}}
  pluginConfig: [{name: ElasticQuota, args: `+args+`}]`), false)
		if says == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, says)
		}
	}
}
