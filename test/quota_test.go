package test

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

const (
	shortOfQuota = "Insufficient quotas, quotaName: "
	keepsMin     = "allow-lent-resource=false"
	holdsQuotas  = "is-parent=true"
)

// The scheduler has its default settings. Upstream retries a refused pod unprompted only after five minutes, which
// is past every deadline here, so a pod that runs was woken.
func TestQuotas(t *testing.T) {
	t.Parallel()
	rig := startQuotaRig(t, "--profile", "empty", "--no-scheduler")
	var daemon *exec.Cmd
	start := func() {
		daemon = command(t, t.TempDir(), "inlay", "scheduler", "--kubeconfig", rig.kubeconfig, "--leader-elect=false",
			"--secure-port=0", "--metrics-bind-address=", "--plugin-cache-dir", wasmtest.CacheDir(t))
		require.NoError(t, daemon.Start())
	}
	kill := func() {
		require.NoError(t, daemon.Process.Kill())
		require.Error(t, daemon.Wait())
	}
	start()
	defer kill()

	rig.scenario("the webhook refuses with the cause", webhookRefusals)
	rig.scenario("a lender takes one card back", func(t *testing.T, r *quotaRig) { reclaim(t, r, false) })
	rig.scenario("a Deployment's new pod causes no second eviction", func(t *testing.T, r *quotaRig) { reclaim(t, r, true) })
	rig.scenario("shares too small for anyone leave no card idle", unusableShares)
	rig.scenario("a new quota's first pod needs one attempt", firstAttempt)
	rig.scenario("any growth of a runtime wakes its pods", growth)
	rig.scenario("a refused pod is told why", refusalReasons)
	rig.scenario("a stored broken quota affects only its subtree", storedBrokenQuotas)
	rig.scenario("deleting a quota loses no usage", deletedQuota)
	rig.scenario("a restart changes no figure", func(t *testing.T, r *quotaRig) { restart(t, r, kill, start) })
}

func reclaim(t *testing.T, r *quotaRig, recreated bool) {
	r.setUp(Node("n", "A10", 5), gpuQuota("a", 4, 5), gpuQuota("b", 1, 5))
	if recreated {
		pod := gpuPod("a", "", 1)
		_, err := r.AppsV1().Deployments(pod.Namespace).Create(t.Context(), &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: "a"},
			Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(5)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	} else {
		for i := range 5 {
			r.submit(gpuPod("a", fmt.Sprint("a", i), 1))
		}
	}
	r.await(5, "a borrows b's card", podVersion.runs)

	r.run(gpuPod("b", "lender", 1))
	gone := r.await(1, "a pod goes", func(v podVersion) bool { return v.gone })[0]
	t.Logf("b's pod ran %v after a's had gone; the bound is 2 s", r.awaitRunning("lender").seen.Sub(gone.seen))
	request := 4
	if recreated {
		request++
		r.await(1, "the new pod is refused", func(v podVersion) bool { return v.told(shortOfQuota + "a") })
	}
	r.awaitCards("a", request, 4, 4)
	r.awaitCards("b", 1, 1, 1)
	require.Equal(t, []string{gone.Name}, r.evicted())
	require.Equal(t, "a", gone.Labels[elasticquota.NameLabel])
}

func unusableShares(t *testing.T, r *quotaRig) {
	// The node is cordoned until both pods count, so that neither has it to itself.
	node := Node("n", "A100", 8)
	node.Spec.Unschedulable = true
	r.setUp(node, gpuQuota("a", 0, 8), gpuQuota("b", 0, 8))
	r.submit(gpuPod("a", "a", 8), gpuPod("b", "b", 8))
	r.awaitCards("a", 8, 4, 0)
	r.awaitCards("b", 8, 4, 0)
	_, err := r.CoreV1().Nodes().Patch(t.Context(), "n", types.MergePatchType, []byte(`{"spec":{"unschedulable":false}}`), metav1.PatchOptions{})
	require.NoError(t, err)

	winner := r.await(1, "one of them runs", podVersion.runs)[0].Name
	r.awaitFigures(winner, map[string]string{"used": "inlay.dev/gpu-milli=8000"})
	require.Empty(t, r.evicted())
	r.remove(winner)
	r.await(2, "the other follows", podVersion.runs)
}

func firstAttempt(t *testing.T, r *quotaRig) {
	const quotas = 8
	r.setUp(Node("n", "A100", quotas+1))
	for i := range quotas {
		name := fmt.Sprint("q", i)
		r.applyQuotas(gpuQuota(name, i%2, 1))
		r.submit(gpuPod(name, name, 1))
	}
	r.await(quotas, "all pods run", podVersion.runs)
	for i := range quotas {
		r.awaitCards(fmt.Sprint("q", i), 1, 1, 1)
	}
	require.Empty(t, r.first(func(v podVersion) bool { return v.refusal() != nil }))

	// Nor does a first pod slip through before its quota is known.
	r.applyQuotas(gpuQuota("closed", 0, 0))
	r.submit(gpuPod("closed", "closed", 1))
	r.awaitRefusal("closed", shortOfQuota+"closed")
}

// In each step the node has a free card, and team's runtime grows by one.
func growth(t *testing.T, r *quotaRig) {
	r.setUp(Node("n", "A10", 9), gpuQuota("org", 0, 1, holdsQuotas), gpuQuota("team", 0, 0, "parent=org"), gpuQuota("other", 6, 9, keepsMin))
	r.run(Pod("without-quota", GPU(1, 0, -1)))
	for name, cards := range map[string]int64{"waits-for-one": 1, "waits-for-three": 3} {
		pod := gpuPod("other", name, cards)
		pod.Spec.SchedulerName = "nobody"
		r.submit(pod)
	}
	spare := Node("spare", "A10", 1)
	spare.Spec.Unschedulable = true
	for i, step := range []struct {
		cause string
		do    func()
	}{
		{"its max rose", func() { r.applyQuotas(gpuQuota("team", 0, 9, "parent=org")) }},
		{"its parent's max rose", func() { r.applyQuotas(gpuQuota("org", 0, 9, holdsQuotas)) }},
		{"another's min fell", func() { r.applyQuotas(gpuQuota("other", 5, 9, keepsMin)) }},
		{"the cluster grew", func() { r.addNode(spare) }},
		{"another began to lend", func() { r.applyQuotas(gpuQuota("other", 5, 9)) }},
		{"another's waiting pod went", func() { r.remove("waits-for-one") }},
		{"a pod without a quota went", func() { r.remove("without-quota") }},
	} {
		name := fmt.Sprint("p", i)
		r.submit(gpuPod("team", name, 1))
		r.awaitRefusal(name, shortOfQuota+"team")
		began := time.Now()
		step.do()
		bound := r.await(1, "a pod is bound after "+step.cause, func(v podVersion) bool { return v.Name == name && v.Spec.NodeName != "" })[0]
		t.Logf("a pod was bound %v after %s; the bound is 1 s", bound.seen.Sub(began), step.cause)
	}
}

func refusalReasons(t *testing.T, r *quotaRig) {
	r.setUp(Node("n", "A10", 4), gpuQuota("a", 4, 4), gpuQuota("b", 4, 4, keepsMin))
	r.submit(gpuPod("a", "within-min", 3))
	refusal := r.awaitRefusal("within-min", shortOfQuota+"a").refusal()
	require.Contains(t, refusal.Message, "min of a was scaled down from 4k to 2k, since the cluster has 4k for mins that add up to 8k")
	require.Equal(t, corev1.PodReasonUnschedulable, refusal.Reason, "a new node would help")

	r.submit(gpuPod("a", "above-max", 5))
	require.Equal(t, "QuotaExceeded", r.awaitRefusal("above-max", shortOfQuota+"a").refusal().Reason, "no node would help")
}

func deletedQuota(t *testing.T, r *quotaRig) {
	bound := ElasticQuota("bound", "", "cpu=100 inlay.dev/gpu-milli=4000", `namespaces: ["default"]`)
	r.setUp(Node("n", "A10", 4), bound, gpuQuota("other", 0, 4))
	r.run(Pod("tenant", GPU(3, 0, -1).CPU(7000)))
	used := map[string]string{"used": "cpu=7 inlay.dev/gpu-milli=3000"}
	r.awaitFigures("bound", used)

	require.NoError(t, r.quotaAPI().Delete(t.Context(), "bound", metav1.DeleteOptions{}))
	r.submit(gpuPod("other", "late", 2))
	r.awaitFigures(elasticquota.Default, map[string]string{"used": "cpu=7"})
	r.awaitCards("other", 2, 1, 0)

	r.applyQuotas(bound)
	r.awaitFigures("bound", used)
	r.awaitFigures(elasticquota.Default, map[string]string{"used": "cpu=0"})
	require.Empty(t, r.evicted())
}

func restart(t *testing.T, r *quotaRig, kill, start func()) {
	r.setUp(Node("n", "A10", 4), gpuQuota("org", 3, 3, holdsQuotas), gpuQuota("a", 1, 3, "parent=org"), gpuQuota("b", 2, 3, "parent=org"), gpuQuota("c", 1, 1, keepsMin))
	firm := gpuPod("b", "firm", 1)
	firm.Labels[elasticquota.PreemptibleLabel] = "false"
	r.run(firm, gpuPod("a", "whole", 1), PodOfQuota("a", "quarter", GPU(1, 1024, 25)))
	r.submit(gpuPod("a", "waiting", 1))
	r.awaitRefusal("waiting", shortOfQuota+"a")
	want := map[string]map[string]string{
		"org": {"request": "3250", "child-request": "3250", "runtime": "3000", "used": "2250", "non-preemptible-used": "1000"},
		"a":   {"request": "2250", "runtime": "2000", "used": "1250"},
		"b":   {"request": "1000", "runtime": "1000", "used": "1000", "non-preemptible-request": "1000"},
		"c":   {"request": "1000", "runtime": "1000", "used": "0"},
	}
	figures := func() (all []string) {
		for _, q := range r.quotas() {
			all = append(all, fmt.Sprint(q.Name, q.Annotations, q.Status.Used.Name(elasticquota.GPUMilli, "")))
		}
		return all
	}
	for name, amounts := range want {
		for key, amount := range amounts {
			r.awaitFigures(name, map[string]string{key: "inlay.dev/gpu-milli=" + amount})
		}
	}
	before := figures()

	// What was written is wiped, so that the same figures can only come from working them out again.
	kill()
	for _, q := range r.quotas() {
		wipe := fmt.Sprintf(`[{"op":"add","path":"/status","value":{}},{"op":"add","path":"/metadata/annotations","value":{%q:%q}}]`,
			elasticquota.WeightKey, q.Annotations[elasticquota.WeightKey])
		_, err := r.quotaAPI().Patch(t.Context(), q.Name, types.JSONPatchType, []byte(wipe), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	require.NotEqual(t, before, figures())
	start()
	r.eventually(fmt.Sprint("the figures are again ", before), func() bool { return slices.Equal(before, figures()) })
	require.Empty(t, r.evicted())
	require.Len(t, r.first(podVersion.runs), 3)
}
