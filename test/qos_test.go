package test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

// A qosSim has one node of 8 cores and two cards.
type qosSim struct {
	*sim
	custom   dynamic.Interface
	warnings bytes.Buffer
}

func TestNodeQoSInTheSimulator(t *testing.T) {
	profile := write(t, "p.yaml", "events: true\nnodes: {name: gpu, cpu: 8, card: MI210, cards: 2}")
	s := &qosSim{sim: startSim(t, "--profile", profile, "--collect-interval", "100ms")}
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	require.NoError(t, err)
	config.QPS, config.WarningHandler = -1, rest.NewWarningWriter(&s.warnings, rest.WarningWriterOptions{})
	s.custom = dynamic.NewForConfigOrDie(config)
	for name, run := range map[string]func(*testing.T){"webhooks": s.webhooks, "throttling": s.throttling, "a budget": s.budget, "cards": s.cards} {
		t.Run(name, func(t *testing.T) {
			s.t = t
			run(t)
			require.NoError(t, s.CoreV1().Pods("default").DeleteCollection(t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}))
		})
		s.t = t
		s.eventually("the taint goes with the rules", func() bool { return !s.tainted() })
	}
}

func (s *qosSim) webhooks(t *testing.T) {
	rule := func(metric, action string) string {
		return "nodeQualityProbe: {nodeLocalGet: {}}, rules: [{name: a, actionName: " + action + ", metricRule: {name: " + metric + ", value: 9000}}]"
	}
	require.NoError(t, ApplyQoS(t, s.custom, crane.NodeKind, "n", rule("gpu_power", "taint")))
	require.Contains(t, s.warnings.String(), "there is no such AvoidanceAction yet")
	require.NoError(t, ApplyQoS(t, s.custom, crane.ActionKind, "taint", ""))
	require.NoError(t, ApplyQoS(t, s.custom, crane.NodeKind, "n", rule("gpu_power", "taint")+", memLimit: {memPageCacheLimit: {pageCacheLimitRatio: 10}}"))
	require.Contains(t, s.warnings.String(), "spec.memLimit is ignored by Inlay")

	require.ErrorContains(t, ApplyQoS(t, s.custom, crane.NodeKind, "n", rule("gpu_powr", "taint")), `did you mean "gpu_power"?`)
	require.ErrorContains(t, ApplyQoS(t, s.custom, crane.ActionKind, "taint", "coolDownSeconds: 0"), "spec.coolDownSeconds is 0")
	require.ErrorContains(t, ApplyQoS(t, s.custom, crane.PodKind, "p", "scopeSelector: {matchExpressions: [{scopeName: Team, operator: In, values: [a]}]}"), `is "Team", which is unknown`)
	require.ErrorContains(t, ApplyQoS(t, s.custom, crane.PodKind, "p", "labelSelector: {matchLabels: {a: b}}, scopeSelectr: {}"), `unknown field "spec.scopeSelectr"`)
}

// run starts a batch pod with a scripted load.
func (s *qosSim) run(pod *corev1.Pod, load string) {
	pod.Labels["tier"], pod.Labels["name"], pod.Annotations["inlay.dev/load"] = "batch", pod.Name, load
	_, err := s.CoreV1().Pods("default").Create(s.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(s.t, err)
	s.eventually(pod.Name+" runs", func() bool { return len(s.pods("default", "name="+pod.Name, running)) == 1 })
}

func (s *qosSim) tainted() bool {
	node, err := s.CoreV1().Nodes().Get(s.t.Context(), "gpu-0", metav1.GetOptions{})
	require.NoError(s.t, err)
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "interference.crane.io" })
}

func (s *qosSim) awaitEvent(object, reason, says string) {
	s.t.Helper()
	s.eventually(object+" gets the event "+reason, func() bool {
		list, err := s.CoreV1().Events("").List(s.t.Context(), metav1.ListOptions{FieldSelector: "source=crane-agent,reason=" + reason + ",involvedObject.name=" + object})
		require.NoError(s.t, err)
		return slices.ContainsFunc(list.Items, func(event corev1.Event) bool { return strings.Contains(event.Message, says) })
	})
}

// awaitSurvivors waits for the pressure to come and go, after which only some pods may be left.
func (s *qosSim) awaitSurvivors(rule string, want ...string) {
	s.t.Helper()
	s.awaitEvent("gpu-0", "RestoreTriggered", rule)
	var names []string
	for _, pod := range s.pods("default", "", func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
		names = append(names, pod.Name)
	}
	require.Equal(s.t, want, names)
}

func (s *qosSim) throttling(t *testing.T) {
	s.run(Pod("hog", Want{}), "{cpu: 8}")
	Protect(t, s.custom, "slow", "coolDownSeconds: 1, throttle: {cpuThrottle: {stepCPURatio: 50}}", "metricRule: {name: cpu_total_usage, value: 3000}")
	s.awaitEvent("gpu-0", "AvoidanceTriggered", "slow/rule")
	s.awaitEvent("hog", "CPUThrottled", "")
	s.eventually("the node is tainted", s.tainted)
	s.awaitEvent("gpu-0", "RestoreTriggered", "slow/rule")
	_, err := s.CoreV1().Pods("default").Patch(t.Context(), "hog", types.MergePatchType, []byte(`{"metadata":{"annotations":{"inlay.dev/load":"cpu: 1"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	s.awaitEvent("hog", "CPURestored", "")
	s.eventually("the taint goes", func() bool { return !s.tainted() })
}

func (s *qosSim) budget(t *testing.T) {
	s.run(Pod("guarded", Want{}), "{cpu: 3}")
	s.run(Pod("next", Want{}), "{cpu: 2}")
	s.run(Pod("spared", Want{}), "{cpu: 1}")
	budgets := s.PolicyV1().PodDisruptionBudgets("default")
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "b"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"name": "guarded"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.eventually("the budget is counted", func() bool {
		budget, err := budgets.Get(t.Context(), "b", metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy == 1
	})
	Protect(t, s.custom, "busy", "eviction: {terminationGracePeriodSeconds: 1}", "metricRule: {name: cpu_total_usage, value: 5000}")
	s.awaitSurvivors("busy/rule", "guarded", "spared")
	s.awaitEvent("guarded", "EvictionRefused", "disruption budget")
}

func (s *qosSim) cards(t *testing.T) {
	// Two such shares do not fit on one card.
	s.run(Pod("elsewhere", AMD(1, 60_000, 10)), "{cardMemoryMiB: 50000}")
	s.run(Pod("greedy", AMD(1, 20_000, 10)), "{cardMemoryMiB: 21000}")
	s.run(Pod("large", AMD(1, 30_000, 10)), "{cardMemoryMiB: 30000, cardUtilization: 60}")
	s.run(Pod("small", AMD(1, 10_000, 10)), "{cardUtilization: 35}")
	Protect(t, s.custom, "share", "eviction: {}", "avoidanceThreshold: 3, metricRule: {name: pod_gpu_memory_share_utilization, value: 100}")
	s.awaitSurvivors("share/rule", "elsewhere", "large", "small")
	Protect(t, s.custom, "card", "eviction: {}", "metricRule: {name: gpu_utilization, value: 90}")
	s.awaitSurvivors("card/rule", "elsewhere", "small")
}

func TestBenchPlaysTheLoadWithAndWithoutQoS(t *testing.T) {
	// For 100 s the job wants 8 cores of the 4 that are allowed. One step takes it to 4, and the cooldown outlasts that.
	profile := write(t, "p.yaml", `
nodes: {cpu: 16}
pods:
  - {name: job, labels: {tier: batch}, load: [{cpu: 1}, {after: 20s, cpu: 8}, {after: 2m, cpu: 1}]}
  - {name: leak, labels: {tier: leaky}, load: [{cpu: 0}, {after: 5m, memory: 500Gi}]}
qos:
  objects:
    - {kind: AvoidanceAction, metadata: {name: slow}, spec: {coolDownSeconds: 120, throttle: {cpuThrottle: {stepCPURatio: 50}}}}
    - {kind: AvoidanceAction, metadata: {name: evict}, spec: {coolDownSeconds: 120, eviction: {terminationGracePeriodSeconds: 20}}}
    - {kind: PodQOS, metadata: {name: batch}, spec: {labelSelector: {matchLabels: {tier: batch}}, allowedActions: [slow]}}
    - {kind: PodQOS, metadata: {name: leaky}, spec: {labelSelector: {matchLabels: {tier: leaky}}, allowedActions: [evict]}}
    - kind: NodeQOS
      metadata: {name: n}
      spec:
        nodeQualityProbe: {nodeLocalGet: {}}
        rules:
          - {name: cpu, actionName: slow, metricRule: {name: cpu_total_usage, value: 4000}}
          - {name: memory, actionName: evict, metricRule: {name: memory_total_utilization, value: 90}}`)
	type result struct {
		SimulatedSeconds, SecondsOverWatermark, SecondsOverWatermarkWithoutQoS          int
		Evictions, QuotasLowered, QuotasRaised, StillThrottled, StillTainted, Decisions int
	}
	play := func(args ...string) result {
		stdout, stderr, err := inlayctl(t, append([]string{"bench", "--json", "--profile", profile, "--engine", "memory"}, args...)...)
		require.NoError(t, err, stderr)
		var report struct{ Runs []struct{ QoS result } }
		require.NoError(t, json.Unmarshal([]byte(stdout), &report))
		return report.Runs[0].QoS
	}
	// Unattended, the CPU is high for 10 samples and the memory for 31. The job comes back by 6, 9 and 13.5 cores to no quota.
	require.Equal(t, result{600, 10 + 30, 100 + 310, 1, 1, 4, 0, 0, 60}, play())
	template := play("--plugin", wasmtest.Build(t, "plugins-wasm/templates/go/qos"))
	require.Zero(t, template.Evictions, "that plugin only throttles")
	require.Positive(t, template.QuotasLowered)
}
