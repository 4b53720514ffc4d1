package check

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

func checkModule(t *testing.T, wasm []byte, config string) (report *Report, printed string) {
	t.Helper()
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	defer runtime.Close(t.Context())
	report, err = Run(t.Context(), runtime, wasm, Options{Config: []byte(config), Log: io.Discard})
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, report.Print(&out))
	return report, out.String()
}

func TestTheQueueExamplesPassAndChangeOneField(t *testing.T) {
	for example, want := range map[string][]string{"tenminutes": {"shielded_until"}, "leastused": {"key", "place in line"}} {
		report, printed := checkModule(t, wasmtest.Compile(t, "examples/"+example), "")
		require.NoError(t, report.Err(), printed)
		require.Zero(t, report.ClockReads)
		require.Zero(t, report.OrderDifferences)
		var fields []string
		for _, change := range report.Changes {
			fields = append(fields, change.Field)
		}
		require.ElementsMatch(t, want, fields)
		require.Contains(t, printed, "decide with 20000 waiting")
	}
}

func TestTheBuiltInQueuePolicyPasses(t *testing.T) {
	wasm, err := builtin.Queue()
	require.NoError(t, err)
	report, printed := checkModule(t, wasm, "")
	require.NoError(t, report.Err(), printed)
	require.Zero(t, report.ClockReads)
}

func TestAQueuePluginsMistakesAreFound(t *testing.T) {
	wasm := wasmtest.Compile(t, "internal/cli/plugincmd/check/testdata/sloppy")
	report, printed := checkModule(t, wasm, "")
	require.NoError(t, report.Err(), printed)
	require.Zero(t, report.OrderDifferences)
	report, printed = checkModule(t, wasm, "stale keys")
	require.NoError(t, report.Err(), printed)
	require.Contains(t, printed, "Orders that differ between two runs: 1.")
	for mistake, want := range map[string]string{
		"clock":        `Answers that depend on the clock: \d+\. .* the queue's Now.*\n  the hold on workload`,
		"divide":       `minute 50 of the sample queue: .* divide by zero`,
		"never asks":   `the hold on workload .*: true, but from a new instance false`,
		"forgets":      `victim tier [1-9].*, but from a new instance victim tier 0`,
		"trusts state": `as from another version: it trapped`,
		"small table":  `a queue of 12288 workloads: .* index out of range`,
	} {
		t.Run(mistake, func(t *testing.T) {
			report, printed := checkModule(t, wasm, mistake)
			require.Error(t, report.Err())
			require.Regexp(t, want, printed)
		})
	}
}
