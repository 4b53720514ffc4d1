package test

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

type trial struct {
	Pods, Bound           int
	CPUMillisecondsPerPod float64
	Backlog               struct {
		Waiting            int
		IdleSeconds        float64
		RefillMilliseconds []float64
	}
	Chaos struct {
		FailedNodes, FailedCards, PluginFailures, RefusedWrites, UnansweredWrites int
		Samples                                                                   []struct{ HeapMiB, Goroutines float64 }
	}
}

// runTrial also checks that both profiles are written. A violation, a lost pod or a lost card is an error.
func runTrial(t *testing.T, profile string, args ...string) trial {
	t.Helper()
	cpu, heap := filepath.Join(t.TempDir(), "cpu"), filepath.Join(t.TempDir(), "heap")
	stdout, stderr, err := inlayctl(t, append([]string{"bench", "--json", "--profile", write(t, "p.yaml", profile), "--cpu-profile", cpu, "--heap-profile", heap}, args...)...)
	require.NoError(t, err, stderr)
	for path, unit := range map[string]string{cpu: "nanoseconds", heap: "inuse_space"} {
		file, err := os.Open(path)
		require.NoError(t, err)
		defer file.Close()
		unpacked, err := gzip.NewReader(file)
		require.NoError(t, err)
		content, err := io.ReadAll(unpacked)
		require.NoError(t, err)
		require.Contains(t, string(content), unit)
	}
	var report struct{ Runs []trial }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	require.Positive(t, report.Runs[0].CPUMillisecondsPerPod)
	return report.Runs[0]
}

func TestABacklogsFreedCardsAreRefilled(t *testing.T) {
	backlog := runTrial(t, "backlog: {refills: 3}\nnodes: {count: 2, card: T4, cards: 2}\npods: {count: 10, vendor: nvidia}", "--engine=memory", "--duration=100ms").Backlog
	require.Equal(t, 6, backlog.Waiting)
	require.GreaterOrEqual(t, backlog.IdleSeconds, 0.1)
	require.Len(t, backlog.RefillMilliseconds, 3)
}

func TestChaosLosesNothing(t *testing.T) {
	run := runTrial(t, `
chaos: {duration: 6s, podsPerSecond: 15, outageEvery: 1s, failedWrites: 20, pluginCalls: 50}
nodes: {count: 8, card: T4, cards: 2}
pods: {count: 4, vendor: nvidia, cardMemoryMiB: [2000, 4000], cardCores: [10, 20], runFor: 1s}`)
	require.Equal(t, run.Pods, run.Bound)
	require.Positive(t, run.Chaos.FailedNodes)
	require.Positive(t, run.Chaos.Samples[0].Goroutines*run.Chaos.Samples[0].HeapMiB)
	t.Logf("%+v", run)
}
