package packing

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func smallTrace(pods int) *workload.Trace {
	trace := &workload.Trace{}
	for i := range 10 {
		trace.Nodes = append(trace.Nodes, workload.TraceNode{Name: fmt.Sprint("Node ", i), CPUMilli: 64_000, MemoryMiB: 1 << 18, Cards: 4, Model: "T4"})
	}
	for i := range pods {
		trace.Pods = append(trace.Pods, workload.TracePod{Name: fmt.Sprint("pod-", i), CPUMilli: 2000, Cards: 1, Milli: []int64{300, 700, 1000, 450}[i%4]})
	}
	return trace
}

func TestDemandIsBroughtTo130Percent(t *testing.T) {
	for _, pods := range []int{4, 400} {
		trace := smallTrace(pods)
		drawn := Draw(trace, FirstSeed)
		require.LessOrEqual(t, demand(drawn.Pods), int64(52_000))
		require.Greater(t, demand(drawn.Pods), int64(51_000))
		require.ElementsMatch(t, trace.Nodes, drawn.Nodes)
		require.Equal(t, drawn, Draw(trace, FirstSeed))
		require.NotEqual(t, drawn, Draw(trace, FirstSeed+1))
	}
}

func TestAllocationIsTheMeanWhereArrivalsRoundToThePercentage(t *testing.T) {
	arrive := func(milli int64, node string) Placement {
		return Placement{Pod: workload.TracePod{Cards: 1, Milli: milli}, Node: node}
	}
	// Arrived: 90, 99.6, 100.4, 101. Allocated: 90, 90, 90.8, 91.4.
	placements := []Placement{arrive(900, "n"), arrive(96, ""), arrive(8, "n"), arrive(6, "n")}
	require.InDelta(t, 90.4, allocationAt(placements, 1000, 100), 1e-9)
	require.InDelta(t, 91.4, allocationAt(placements, 1000, 130), 1e-9)
}

func measure(t *testing.T, trace *workload.Trace, policy string) Result {
	t.Helper()
	result, err := Measure(t.Context(), trace, policy, scheduler.Options{Policy: policy, CacheDir: wasmtest.CacheDir(t)}, 1, progress.New(io.Discard))
	require.NoError(t, err)
	require.Zero(t, result.Violations)
	return result
}

func TestRunsRepeatAndDropOnlyPodsThatDoNotFit(t *testing.T) {
	trace := smallTrace(40)
	for _, policy := range []string{"pack", "random"} {
		placements := measure(t, trace, policy).Runs[0].Placements
		require.Equal(t, placements, measure(t, trace, policy).Runs[0].Placements)
		used := map[string]*[4]int64{}
		for _, node := range trace.Nodes {
			used[node.Name] = &[4]int64{}
		}
		for _, p := range placements {
			if p.Node != "" {
				used[p.Node][p.Cards[0]] += p.Pod.Milli
				require.LessOrEqual(t, used[p.Node][p.Cards[0]], int64(1000))
				continue
			}
			for _, cards := range used {
				require.Greater(t, min(cards[0], cards[1], cards[2], cards[3])+p.Pod.Milli, int64(1000))
			}
		}
	}
}

// One seed lies within three deviations of the published mean of ten.
func TestTheOpenbTrace(t *testing.T) {
	dir := os.Getenv("INLAY_OPENB")
	if dir == "" {
		testkit.Lacks(t, "INLAY_OPENB, the folder with the openb trace's CSV files")
	}
	trace, err := workload.LoadTrace(filepath.Join(dir, "openb_node_list_gpu_node.csv"), filepath.Join(dir, "openb_pod_list_default.csv"))
	require.NoError(t, err)
	require.EqualValues(t, 6_212_000, capacity(trace))
	require.InDelta(t, 95.23, measure(t, trace, "fgd").AllocationAt100, 0.33)
	require.InDelta(t, 92.86, measure(t, trace, "bestfit").AllocationAt100, 0.33)
	require.Greater(t, measure(t, trace, "pack").AllocationAt100, 95.23+0.3)
}
