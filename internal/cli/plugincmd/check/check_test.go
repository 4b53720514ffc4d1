package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func TestTheBuiltInPluginsPass(t *testing.T) {
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	defer runtime.Close(t.Context())
	for operation, read := range map[string]func() ([]byte, error){"assign": builtin.Device, "victims": builtin.Quota} {
		wasm, err := read()
		require.NoError(t, err)
		report, err := Run(t.Context(), runtime, wasm, Options{Log: t.Output()})
		require.NoError(t, err)
		require.NoError(t, report.Err(), "%+v", report)
		require.Zero(t, report.ClockReads)
		calls := map[string]int64{}
		for _, o := range report.Operations {
			calls[o.Name] = o.Calls
		}
		require.Greater(t, calls[operation], int64(100))
	}
}

func TestAModuleReadsNoFileOrEnvironmentAndItsCardsAreVerified(t *testing.T) {
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	defer runtime.Close(t.Context())
	require.FileExists(t, "/etc/passwd", "the module tries to read it")
	t.Setenv("SECRET", "1")
	rogue := wasmtest.Compile(t, "internal/testing/wasmtest/rogue")
	report, err := Run(t.Context(), runtime, rogue, Options{Values: []string{"snoop"}, Log: t.Output()})
	require.NoError(t, err)
	require.Contains(t, report.Refusals, "file=false env=0 pod= node= labels=1")
	require.Contains(t, report.Faults.Examples[0], "it named card")
}

func TestWrongCardsAreFaults(t *testing.T) {
	card := func(numa int32) *abi.Card { return &abi.Card{Slots: 10, MemoryMib: 1000, Numa: numa} }
	node := &abi.Node{Cards: []*abi.Card{card(0), card(0), card(1)}}
	pod := &abi.Pod{Requests: []*abi.Request{{Count: 2, MemoryMib: 600, SameNuma: true}, {Count: 1, MemoryMib: 600}}}
	require.NoError(t, verify(pod, node, []uint32{0, 1, 2}))
	for want, cards := range map[string][]uint32{
		"only 2 cards": {0, 1}, "1 cards too many": {0, 1, 2, 2}, "card 3 of a node with 3": {0, 1, 3}, "card 0 twice": {0, 0, 2},
		"another NUMA node": {0, 2, 1}, "too little memory": {0, 1, 1},
	} {
		require.ErrorContains(t, verify(pod, node, cards), want)
	}
	pod.Budgets = []*abi.Budget{{MemoryMib: 1799}}
	require.ErrorContains(t, verify(pod, node, []uint32{0, 1, 2}), "take 1800 MiB")
}
