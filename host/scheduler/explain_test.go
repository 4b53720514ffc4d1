package scheduler

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func (r *rig) ask(name string, question explanation.Question) (report *explanation.Report) {
	r.t.Helper()
	if r.clock != nil {
		r.pass(0)
		report = &explanation.Report{State: explanation.Waiting}
		require.NoError(r.t, r.explain(r.t.Context(), r.pod(question.Pod), report))
		return report
	}
	r.createCustom(explanation.Resource, &explanation.Explanation{
		TypeMeta:   metav1.TypeMeta{APIVersion: "inlay.dev/v1alpha1", Kind: "Explanation"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault}, Spec: question,
	})
	r.eventually("an answer", func() bool {
		report = getCustom[explanation.Explanation](r, explanation.Resource, metav1.NamespaceDefault, name).Status
		return report != nil
	})
	return report
}

func (r *rig) try(pod *corev1.Pod) *explanation.Report {
	r.t.Helper()
	manifest, err := json.Marshal(pod)
	require.NoError(r.t, err)
	return r.ask(pod.Name, explanation.Question{Manifest: string(manifest)})
}

func TestExplanations(t *testing.T) {
	hot, tainted := Node("hot", "T4", 1), Node("tainted", "T4", 1)
	hot.Labels["example.com/inlet-celsius"] = "40"
	tainted.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	r := newRig(t, hot, tainted, Node("full", "T4", 1), Node("nearly", "T4", 1)).withQuotas(cards("q", 1, 3), cards("none", 0, 0))
	r.options.Plugins = []string{wasmtest.Build(t, "examples/coolest")}
	r.start().placed(on("full", Pod("a", GPU(1, 15000, 0))))
	r.placed(on("nearly", Pod("b", GPU(1, 8000, 0))))
	r.refused(PodOfQuota("q", "waits", GPU(1, 8000, 0)), "")

	report := r.ask("why", explanation.Question{Pod: "waits"})
	require.Equal(t, explanation.Waiting, report.State)
	require.Equal(t, []explanation.Refusal{
		{By: "plugin device", Reason: "1/1 CardInsufficientMemory", Meaning: "too little card memory is free", Nodes: 2, Example: "full"},
		{By: "plugin coolest", Reason: "InletTooHot", Nodes: 1, Example: "hot"},
		{By: "filter TaintToleration", Reason: "node(s) had untolerated taint(s)", Nodes: 1, Example: "tainted"},
	}, report.Refusals)
	require.Equal(t, "nearly", report.Nearest.Node)
	require.Contains(t, report.Nearest.Lacks[0], "it needs 8000 MiB and 0 cores, and 7360 MiB")
	require.Empty(t, report.Quota.Refusal)
	require.EqualValues(t, 3000, amount(report.Quota.Max, milli))

	before := r.summaries()
	report = r.try(PodOfQuota("q", "small", GPU(1, 1000, 0)))
	require.Equal(t, explanation.Fits, report.State)
	require.Equal(t, "nearly", report.Node)
	require.Len(t, report.Decision.Nodes, 1, "the tainted node is no runner-up")
	report = r.try(PodOfQuota("none", "capped", GPU(1, 1000, 0)))
	require.Equal(t, explanation.Waiting, report.State)
	require.Contains(t, report.Quota.Refusal, "Insufficient quotas")
	for name, summary := range r.summaries() {
		summary.RuntimeVersion = before[name].RuntimeVersion
		require.Equal(t, before[name], summary, "a dry run leaves no trace")
	}

	invalid := Pod("invalid", Want{})
	invalid.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{}}
	require.Contains(t, r.try(invalid).Notes[0], "the API server would refuse it")
	require.Contains(t, r.ask("gone", explanation.Question{Pod: "gone"}).Notes[0], "not found")
	require.Contains(t, r.ask("slow", explanation.Question{Manifest: `{"spec":{"overhead":{"cpu":"1e-999999999"}}}`}).Notes[0], "exponent")
	require.Contains(t, r.ask("padded", explanation.Question{Manifest: "{\"spec\":{\"overhead\":{\"cpu\":\"1e-99999\u00a0\"}}}"}).Notes[0], "exponent")

	r.remove("b")
	require.Equal(t, "nearly", r.bound("waits").Spec.NodeName, "being explained does not stop a pod from being woken")
}

func TestADryRunThatTripsAPluginDoesNotCountAgainstIt(t *testing.T) {
	r := newRig(t, Node("n", "T4", 8)).withQuotas()
	r.options.Plugins = []string{wasmtest.Build(t, "internal/testing/wasmtest/rogue")}
	r.start().placed(rogue("first", ""))
	for _, how := range []string{"panic", "nan", "exit"} {
		require.Contains(t, fmt.Sprint(r.try(rogue(how, how)).Notes), "plugin rogue failed")
	}
	r.awaitPlugin("rogue.wasm", pluginset.Active, "")
}
