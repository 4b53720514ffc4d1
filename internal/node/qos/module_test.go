package qos

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

func TestUsersPlugins(t *testing.T) {
	rogue := wasmtest.Build(t, "internal/node/qos/testdata/rogue")
	t.Run("the host refuses", func(t *testing.T) { testRefusals(t, rogue) })
	t.Run("swapping", func(t *testing.T) { testSwapping(t, rogue) })
}

func doing(t *testing.T, rogue, what string) pluginfile.Source {
	source := pluginfile.Source{Path: rogue, ConfigPath: filepath.Join(t.TempDir(), "config.yaml")}
	require.NoError(t, os.WriteFile(source.ConfigPath, []byte("does: "+what), 0o600))
	return source
}

func testRefusals(t *testing.T, rogue string) {
	annotated := func(key, value string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Annotations = map[string]string{key: value} }
	}
	untouchable := map[string]func(*corev1.Pod){
		"critical":   func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(2_000_000_000)) },
		"mirror":     annotated("kubernetes.io/config.mirror", "hash"),
		"static":     annotated("kubernetes.io/config.source", "file"),
		"unselected": func(pod *corev1.Pod) { pod.Labels = nil },
	}
	type attempt struct {
		does, rule, says string
		pod              func(*corev1.Pod)
	}
	both := cpuRule("both", "")
	attempts := []attempt{
		{"starve", both, "the least is 1000", limitOf4},
		{"unleash", both, "that Inlay did not lower", limitOf4},
		{"stray", both, "does not exist", limitOf4},
		{"hoard", both, "larger than the limit", limitOf4},
		{"evict", cpuRule("throttle", ""), "does not evict", limitOf4},
		{"lower", cpuRule("evict", ""), "does not throttle", limitOf4},
		{"evict", cpuRule("both", "strategy: Preview"), "is a preview", limitOf4},
		{"taint", cpuRule("both", "strategy: Preview"), "no rule may act", limitOf4},
		{"evict", `{name: blind, actionName: both, metricRule: {name: gpu_power, value: 1}}`, "has no sample", limitOf4},
	}
	for _, change := range untouchable {
		attempts = append(attempts, attempt{"evict", both, "not a candidate", change}, attempt{"lower", both, "not a candidate", change})
	}
	modules := map[string]*Module{}
	for _, attempt := range attempts {
		r := newRig(t, attempt.rule)
		if modules[attempt.does] == nil {
			require.NoError(t, r.Module.swap(doing(t, rogue, attempt.does)))
			modules[attempt.does] = r.Module
		}
		r.Module = modules[attempt.does]
		r.add("a", 1000, attempt.pod)
		r.cycles(0)
		report := r.try(7000)
		require.ErrorContains(t, report.Err, attempt.says, attempt.does)
		require.Empty(t, report.Steps)
	}

	r := newRig(t, both)
	r.Module = modules["evict"]
	for i := range 9 {
		r.add(fmt.Sprint(i), 1000)
	}
	r.cycles(0, 0)
	require.Len(t, r.asked(), DefaultMaxEvictions)
	require.ErrorContains(t, r.try(0).Err, "again")

	r = newRig(t, both)
	r.add("a", 1000, limitOf4)
	r.Module = modules["lower"]
	r.cycles(0, 0)
	r.Module = modules["unleash"]
	r.cycles(0)
	require.Equal(t, []string{"a=400000"}, r.writes, "a raise stops at the original quota")
}

func testSwapping(t *testing.T, rogue string) {
	r := newRig(t, cpuRule("both", ""))
	source := doing(t, rogue, "taint")
	require.NoError(t, r.Module.Follow(source))
	require.True(t, r.cycles(0, 0).UnderPressure)

	require.NoError(t, os.WriteFile(source.ConfigPath, []byte("does: nothing"), 0o600))
	plans := 1
	require.Eventually(t, func() bool { plans++; return !r.try(0).UnderPressure }, time.Minute, 20*time.Millisecond)
	require.Len(t, r.State.PluginState, plans, "no cycle is lost, and the state carries over")

	device, err := builtin.Device()
	require.NoError(t, err)
	for says, content := range map[string][]byte{"for the scheduler": device, "not WebAssembly": []byte("not a module")} {
		path := filepath.Join(t.TempDir(), "bad.wasm")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		require.ErrorContains(t, r.Module.swap(pluginfile.Source{Path: path}), says)
		r.cycles(0)
	}

	require.NoError(t, r.Module.swap(doing(t, rogue, "panic")))
	for range mostFaults {
		require.ErrorContains(t, r.try(0).Err, "the policy is broken")
	}
	require.Equal(t, 1, r.cycles(0).Plans, "the last good version is back")

	own, err := builtin.Qos()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "qos.wasm")
	require.NoError(t, os.WriteFile(path, own, 0o600))
	require.NoError(t, r.Module.swap(pluginfile.Source{Path: path}))
	require.True(t, r.cycles(7000).UnderPressure)
	name, digest := r.Module.Plugin()
	require.Equal(t, []string{"qos", guest.Digest(own)}, []string{name, digest})
}
