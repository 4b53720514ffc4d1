package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

func TestTheClockIsReportedOnlyIfThePluginReadsIt(t *testing.T) {
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	defer runtime.Close(t.Context())
	wasm := wasmtest.Compile(t, "internal/cli/plugincmd/check/testdata/timely")
	checked := func(does string) *Report {
		report, err := Run(t.Context(), runtime, wasm, Options{Config: []byte(does), Log: t.Output()})
		require.NoError(t, err)
		return report
	}

	report := checked("collect")
	require.NoError(t, report.Err())
	require.Zero(t, report.ClockReads, "the collector reads the date at the end of each cycle")

	report = checked("read")
	require.NoError(t, report.Err())
	require.Positive(t, report.ClockReads.Count)

	require.Positive(t, checked("uptime").ClockDifferences.Count)

	report = checked("age")
	require.ErrorContains(t, report.Err(), "depend on the clock")
	require.Contains(t, report.ClockDifferences.Examples[0], `"TooYoung", but when its clock is set ahead 1`)
	var printed strings.Builder
	require.NoError(t, report.Print(&printed))
	require.Regexp(t, `Calls that read the clock: \d+\. .* 1970 .* a queue plugin`, printed.String())
}
