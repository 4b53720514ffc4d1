package test

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	// Of the 14 pods, 4 fit in serve's max and 3 in train's.
	quotaProfile = `
events: true
nodes: {card: A100, cards: 8}
quotas:
  name: org
  min: {inlay.dev/gpu-milli: 4000}
  max: {inlay.dev/gpu-milli: 8000}
  children:
    - {name: serve, min: {inlay.dev/gpu-milli: 1000}, max: {inlay.dev/gpu-milli: 1000}}
    - {name: train, max: {inlay.dev/gpu-milli: 6000}}
pods:
  - {count: 10, quota: serve, vendor: nvidia, cardMemoryMiB: 1024, cardCores: 25}
  - {count: 4, quota: train, vendor: nvidia, cards: 2}`

	revoking = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: inlay
    pluginConfig:
      - name: ElasticQuota
        args: {monitorAllQuotas: true, delayEvictTime: 100ms, revokePodInterval: 100ms}`
)

func TestQuotasWithRevocationAndTrees(t *testing.T) {
	t.Parallel()
	rig := startQuotaRig(t, "--profile", write(t, "p.yaml", quotaProfile), "--feature-gates", "MultiQuotaTree=true",
		"--", "--config", write(t, "config.yaml", revoking), "--quota-reclaim", "off")
	for name, value := range map[string]int32{"middle": 10, "high": 20} {
		_, err := rig.SchedulingV1().PriorityClasses().Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	rig.scenario("inlayctl draws the profile's tree", drawnTree)
	rig.scenario("a CPU-only pod is admitted and spared", cpuOnlyPod)
	rig.scenario("a victim whose budget refuses is passed over", protectedVictim)
	rig.scenario("a profile makes a tree of its nodes", profileTree)
}

func drawnTree(t *testing.T, r *quotaRig) {
	const want = `org inlay.dev/gpu-milli 4 cards 8 cards 7 cards 7 cards 7
├─ serve inlay.dev/gpu-milli 1 card 1 card 1 card 1 card 6
└─ train inlay.dev/gpu-milli 0 cards 6 cards 6 cards 6 cards 1
`
	show := func(args ...string) string {
		stdout, stderr, err := inlayctl(t, append([]string{"quota", "org", "--kubeconfig", r.kubeconfig}, args...)...)
		require.NoError(t, err, stderr)
		return stdout
	}
	r.awaitCards("org", 7, 7, 7)
	r.eventually("the tree is\n"+want, func() bool {
		return regexp.MustCompile(" +").ReplaceAllString(show(), " ") == "QUOTA RESOURCE MIN MAX RUNTIME USED WAITING\n"+want
	})
	var report struct {
		Quotas []struct{ Children []json.RawMessage }
	}
	require.NoError(t, json.Unmarshal([]byte(show("--json")), &report))
	require.JSONEq(t, `{"name":"train","namespace":"default","parent":"org","waiting":1,"min":{},"max":{"inlay.dev/gpu-milli":"6k"},
		"runtime":{"inlay.dev/gpu-milli":"6k"},"used":{"inlay.dev/gpu-milli":"6k"}}`, string(report.Quotas[0].Children[1]))
}

func withPriority(class string, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.PriorityClassName = class
	return pod
}

func cpuOnlyPod(t *testing.T, r *quotaRig) {
	r.setUp(Node("n", "A10", 3), ElasticQuota("a", "inlay.dev/gpu-milli=2000", "cpu=8 inlay.dev/gpu-milli=2000"), gpuQuota("b", 0, 1))
	// A pod that cannot be revoked keeps the quota over its runtime.
	firm := gpuPod("a", "firm", 2)
	firm.Labels[elasticquota.PreemptibleLabel] = "false"
	r.run(firm, withPriority("high", gpuPod("b", "newcomer", 1)))
	r.applyQuotas(ElasticQuota("a", "", "cpu=8 inlay.dev/gpu-milli=1000"))
	r.awaitCards("a", 2, 1, 2)
	r.run(PodOfQuota("a", "least-important", Want{}.CPU(1000)))

	// Nothing checks a pod that is relabelled, so this gives revocation a GPU pod to take.
	require.NoError(t, r.label("newcomer", elasticquota.NameLabel, "a"))
	r.await(1, "a pod goes", func(v podVersion) bool { return v.gone })
	r.awaitFigures("a", map[string]string{"used": "cpu=1 inlay.dev/gpu-milli=2000"})
	require.Equal(t, []string{"newcomer"}, r.evicted())
}

func protectedVictim(t *testing.T, r *quotaRig) {
	r.setUp(Node("n", "A10", 3), gpuQuota("a", 0, 3))
	low := gpuPod("a", "low", 1)
	low.Labels["protected"] = "true"
	r.run(low)
	budgets := r.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: low.Labels}, MinAvailable: new(intstr.FromInt32(1))},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.eventually("the budget is in force", func() bool {
		budget, err := budgets.Get(t.Context(), "budget", metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy == 1
	})
	r.run(withPriority("middle", gpuPod("a", "middle", 1)), withPriority("high", gpuPod("a", "high", 1)))
	r.awaitCards("a", 3, 3, 3)
	r.applyQuotas(gpuQuota("a", 0, 2))
	r.awaitCards("a", 2, 2, 2)
	r.await(1, "a pod goes", func(v podVersion) bool { return v.gone })
	require.Equal(t, []string{"middle"}, r.evicted())
}

func profileTree(t *testing.T, r *quotaRig) {
	pooled := Node("z-pooled", "A10", 4)
	pooled.Labels["pool"] = "x"
	r.addNode(pooled)
	r.setUp(Node("a-common", "A10", 4), gpuQuota("outside", 8, 8, keepsMin))
	profile := &unstructured.Unstructured{}
	require.NoError(t, profile.UnmarshalJSON([]byte(`{"apiVersion":"quota.koordinator.sh/v1alpha1","kind":"ElasticQuotaProfile",
		"metadata":{"name":"x","annotations":{"quota.scheduling.koordinator.sh/resource-keys":"[\"inlay.dev/gpu-milli\"]"}},
		"spec":{"quotaName":"pool","resourceRatio":"0.5","nodeSelector":{"matchLabels":{"pool":"x"}},
			"quotaLabels":{"quota.scheduling.koordinator.sh/is-parent":"true"}}}`)))
	_, err := r.custom.Resource(elasticquota.ProfileResource).Namespace(metav1.NamespaceDefault).Create(t.Context(), profile, metav1.CreateOptions{})
	require.NoError(t, err)
	r.awaitCards("outside", 8, 6, 0)

	r.applyQuotas(gpuQuota("inside", 1, 4, "parent=pool", keepsMin))
	r.awaitCards("inside", 1, 1, 0)
	r.run(gpuPod("inside", "first", 2))
	require.Equal(t, pooled.Name, r.awaitRunning("first").Spec.NodeName)
	r.submit(gpuPod("inside", "second", 1))
	r.awaitRefusal("second", shortOfQuota+"inside")
}

func TestABenchmarkWithQuotas(t *testing.T) {
	t.Parallel()
	profile, with := write(t, "p.yaml", quotaProfile), run{Scheduler: "inlay", Nodes: 1, Pods: 14, Bound: 7}
	require.Equal(t, []run{with}, bench(t, "--profile", profile))
	runs := bench(t, "--profile", profile, "--engine", "memory", "--against", "inlay-without-quotas", "--rounds", "1")
	require.Equal(t, with, runs[0])
	require.Equal(t, "inlay-without-quotas", runs[1].Scheduler)
	require.Greater(t, runs[1].Bound, with.Bound)
}
