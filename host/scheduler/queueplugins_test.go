package scheduler

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

const moody = "host/scheduler/testdata/moody"

func inMood(mood, name string) *corev1.Pod {
	pod := Pod(name, wholeCard)
	pod.Labels["mood"] = mood
	return pod
}

func TestAFaultyQueuePluginStopsNoScheduling(t *testing.T) {
	for _, mood := range []string{"panic", "loop"} {
		t.Run(mood, func(t *testing.T) {
			r := newRig(t, Node("n", "T4", 1)).virtual()
			r.options.Plugins = []string{wasmtest.Build(t, moody)}
			r.start().refused(inMood("hold", "held"), "it waits its turn: not today")
			r.create(inMood(mood, "poison"))
			r.pass(0)
			require.Equal(t, 1, r.boundOf("held"), "the built-in policy's order holds meanwhile")
			r.remove("held")
			r.bound("poison")

			r.remove("poison")
			r.pass(2 * time.Minute)
			r.refused(inMood("hold", "again"), "not today")
		})
	}
}

func TestAQueuePluginIsExplainedAndSwappedOut(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	wasm, err := os.ReadFile(wasmtest.Build(t, moody))
	require.NoError(t, err)
	path := module(t, wasm)
	r.options.Plugins = []string{path}
	r.start().refused(inMood("hold", "held"), "not today")
	report := &explanation.Report{}
	require.NoError(t, r.explain(t.Context(), r.pod("held"), report))
	require.Equal(t, explanation.Waiting, report.State)
	require.Contains(t, report.Notes, "it is number 1 of 1 in line, and the queue policy holds it back: not today")
	require.Contains(t, report.Summary, "The queue policy holds it back: not today")

	wasm, err = os.ReadFile(wasmtest.Build(t, "examples/tenminutes"))
	require.NoError(t, err)
	replace(t, path, wasm)
	r.bound("held")
}

func TestAQueuePluginInShadowModeChangesNothing(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	r.options.Plugins = []string{wasmtest.Build(t, moody) + ",shadow"}
	r.start().placed(inMood("hold", "held"))
	var report *pluginset.Status
	r.eventually("a comparison", func() bool {
		report = new(r.awaitPlugin("moody", pluginset.Shadow, ""))
		return report.Shadow.Differed > 0
	})
	require.Equal(t, "default/held", report.Shadow.Recent[0].Pod)
	require.Contains(t, report.Shadow.Recent[0].Would, "held")
	require.NotContains(t, report.Shadow.Recent[0].Decided, "held")
}
