package guest

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// loadLogging returns what the host has logged, too.
func loadLogging(t *testing.T, wasm []byte) (*Plugin, *[]string, error) {
	t.Helper()
	lines := new([]string)
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { *lines = append(*lines, line) }, funcr.Options{}))
	engine, err := sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close(ctx)) })
	plugin, err := Load(ctx, engine, wasm, Config(nil))
	return plugin, lines, err
}

// Each module gets a process of its own, whose processor time and memory do not depend on the machine's load.
func TestBadModulesAreStoppedWithinCaps(t *testing.T) {
	const variable, mostTime, mostMiB = "INLAY_BAD_MODULE", 5 * time.Second, 384
	for _, bad := range wasmtest.BadModules() {
		if only := os.Getenv(variable); only != "" {
			if only == bad.Name {
				requireStopped(t, bad)
			}
			continue
		}
		t.Run(bad.Name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			child := exec.CommandContext(ctx, os.Args[0], "-test.v", "-test.run=^TestBadModulesAreStoppedWithinCaps$")
			child.Env = append(os.Environ(), variable+"="+bad.Name)
			output, err := child.CombinedOutput()
			require.NoError(t, err, string(output))
			require.Contains(t, string(output), bad.Cause)
			took, peakMiB := child.ProcessState.UserTime()+child.ProcessState.SystemTime(), child.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10
			if runtime.GOOS == "darwin" { // It counts bytes, not KiB.
				peakMiB >>= 10
			}
			t.Logf("%v and %d MiB", took.Round(time.Millisecond), peakMiB)
			require.Less(t, took, mostTime)
			require.Less(t, peakMiB, int64(mostMiB))
		})
	}
}

func requireStopped(t *testing.T, bad wasmtest.Bad) {
	plugin, lines, err := loadLogging(t, bad.Wasm)
	if bad.Loads {
		require.NoError(t, err)
		started := time.Now()
		_, err = plugin.Score(&abi.Query{Nodes: []*abi.Node{{}}, Slots: []uint32{0}})
		require.LessOrEqual(t, float64(len(*lines)), 102+10*time.Since(started).Seconds())
		require.NoError(t, plugin.Prepare(), "it starts afresh")
	}
	require.ErrorContains(t, err, bad.Cause)
	require.Equal(t, err.Error(), PlainText(err.Error(), maxLongTextBytes))
	t.Log(err)
}

func TestALogLineIsPlainText(t *testing.T) {
	modules := wasmtest.BadModules()
	plugin, lines, err := loadLogging(t, modules[slices.IndexFunc(modules, func(b wasmtest.Bad) bool { return b.Name == "a log flood" })].Wasm)
	require.NoError(t, err)
	_, err = plugin.Score(&abi.Query{})
	require.Error(t, err)
	require.Contains(t, (*lines)[0], `"plugin"="bad" "text"="flood [2J"`)
	require.Contains(t, (*lines)[len(*lines)-1], "it flooded the log")
}

func TestALargeHonestAnswerIsDecoded(t *testing.T) {
	status := &abi.QuotaStatus{Quota: "team", Used: slices.Repeat([]*abi.Amount{{Resource: "example.com/card", Value: 1 << 40}}, 30)}
	answer := &abi.Answer{Statuses: slices.Repeat([]*abi.QuotaStatus{status}, 10_000), Epoch: 7}
	encoded, err := answer.MarshalVT()
	require.NoError(t, err)
	require.Equal(t, 10_000*32, countFields(encoded, 2))
	decoded, err := decode(encoded)
	require.NoError(t, err)
	require.Len(t, decoded.Statuses, 10_000)
}
