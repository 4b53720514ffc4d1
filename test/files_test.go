package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func TestPackReadsATraceAsWrittenAndWritesNoFormula(t *testing.T) {
	placements := filepath.Join(t.TempDir(), "placements.csv")
	_, stderr, err := inlayctl(t, "pack", "--placements", placements,
		"--nodes", write(t, "nodes.csv", "sn,cpu_milli,memory_mib,gpu,gpu_model\n@node,64000,65536,2,Tesla T4\n"),
		"--pods", write(t, "pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n=1+1,1,1,1,500,T4\nany,1,1,1,500,NA\n#gone,1,1,1,500,\nlost,1,1,1,500,A10\n"))
	require.NoError(t, err, stderr)
	require.Contains(t, stderr, `1 of 3 pods can never start: they name the model "A10", but the nodes have "Tesla T4"`)
	content := contentOf(t, placements)
	require.Contains(t, content, ",'=1+1,1,1,1,500,T4,'@node,")
	require.Contains(t, content, ",any,1,1,1,500,,'@node,")
	require.NotContains(t, content, "gone")
}

func TestAMistypedModelIsRefused(t *testing.T) {
	profile := write(t, "p.yaml", "nodes: {card: A100}\npods: {vendor: nvidia, models: A1000}")
	requireRefusal(t, `line 2: models has "A1000"`, "bench", "--profile", profile)
	requireRefusal(t, `line 2: models has "A1000"`, "sim", "--profile", profile)
}

// writeTimes has when each file below a folder was written.
func writeTimes(t *testing.T, dir string) map[string]time.Time {
	times := map[string]time.Time{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			times[path] = info.ModTime()
		}
		return err
	}))
	return times
}

func TestAModuleIsCompiledOnce(t *testing.T) {
	nodes, pods := write(t, "nodes.csv", nodesCSV), write(t, "pods.csv", timedHeader+"p,1,1,1,500,,,0,0,10\n")
	scratch, home := t.TempDir(), t.TempDir()
	run := func(home string, args ...string) {
		c := command(t, scratch, "inlayctl", args...)
		c.Env = append(c.Env, "HOME="+home)
		output, err := c.CombinedOutput()
		require.NoError(t, err, string(output))
		require.Empty(t, entries(t, scratch))
	}
	check := []string{"plugin", "check", wasmtest.Build(t, "examples/coolest")}
	run(home, "pack", "--nodes", nodes, "--pods", pods)
	builtIn := writeTimes(t, home)
	require.NotEmpty(t, builtIn)
	run(home, check...)
	all := writeTimes(t, home)
	require.Greater(t, len(all), len(builtIn))

	run(home, "replay", "--nodes", nodes, "--pods", pods)
	run(home, check...)
	require.Equal(t, all, writeTimes(t, home))

	// No folder can be made in this home.
	run(os.DevNull, check...)
}
