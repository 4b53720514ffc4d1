package test

import (
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	smallProfile = `
nodes: [{count: 20, card: A100}, {count: 5, card: MI210}]
pods:
  - {count: 100, vendor: nvidia, cardMemoryMiB: [8192, 40000], cardCores: 20}
  - {count: 10, vendor: amd, cards: [1, 2]}`
	nodesCSV = "sn,cpu_milli,memory_mib,gpu,model\nbig,64000,262144,2,A100\nSmall one,64000,262144,1,A10\n"
	podsCSV  = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\npair,1000,1,2,1000,\nshare,1000,1,1,600,A10\nalso,1000,1,1,600,A10\ncpu,1000,1,0,0,\n"
)

type run struct {
	Scheduler                                string
	Nodes, Pods, Bound, Finished, Violations int
	PodsPerSecond                            float64
}

func bench(t *testing.T, args ...string) []run {
	t.Helper()
	stdout, stderr, err := inlayctl(t, append([]string{"bench", "--json"}, args...)...)
	require.NoError(t, err, stderr)
	var report struct{ Runs []run }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	for i := range report.Runs {
		require.Positive(t, report.Runs[i].PodsPerSecond)
		report.Runs[i].PodsPerSecond = 0
	}
	return report.Runs
}

func TestAllContestantsOnBothEngines(t *testing.T) {
	for _, engine := range []string{"kwok", "memory"} {
		require.Equal(t, []run{
			{Scheduler: "inlay", Nodes: 25, Pods: 110, Bound: 110},
			{Scheduler: "kube-scheduler", Nodes: 25, Pods: 110, Bound: 110},
			{Scheduler: "bind-only", Nodes: 25, Pods: 110, Bound: 110},
		}, bench(t, "--profile", write(t, "p.yaml", smallProfile), "--engine", engine, "--against", "kube-scheduler,bind-only", "--rounds", "1"))
	}
}

func TestRunningPodsRulesAndPrioritiesOnBothEngines(t *testing.T) {
	const profile = `
nodes: {count: 6, cpu: 4}
pods:
  - {name: low, count: 18, running: 18}
  - {name: high, count: 4, priority: 5, cpu: 2, apart: {replicas: 4, over: kubernetes.io/hostname, required: true}}`
	for _, engine := range []string{"kwok", "memory"} {
		require.Equal(t, []run{{Scheduler: "inlay", Nodes: 6, Pods: 4, Bound: 4}, {Scheduler: "kube-scheduler", Nodes: 6, Pods: 4, Bound: 4}},
			bench(t, "--profile", write(t, "p.yaml", profile), "--engine", engine, "--against", "kube-scheduler", "--rounds", "1"))
	}
}

func TestAGroupThatDoesNotFitBindsNoPod(t *testing.T) {
	const profile = "{nodes: [{card: A100, cards: 8}], pods: [{count: 12, vendor: nvidia, groupsOf: 6}]}"
	require.Equal(t, []run{{Scheduler: "inlay", Nodes: 1, Pods: 12, Bound: 6}, {Scheduler: "inlay-without-groups", Nodes: 1, Pods: 12, Bound: 8}},
		bench(t, "--profile", write(t, "p.yaml", profile), "--engine", "memory", "--against", "inlay-without-groups", "--rounds", "1"))
}

func TestTheDemosPodsAllRunAndFinish(t *testing.T) {
	require.Equal(t, []run{{Scheduler: "inlay", Nodes: 15, Pods: 258, Bound: 258, Finished: 258}}, bench(t, "--profile", "demo"))
}

func TestATraceEndsWithThePodsThatDoNotFit(t *testing.T) {
	require.Equal(t, []run{{Scheduler: "inlay", Nodes: 2, Pods: 4, Bound: 3}},
		bench(t, "--nodes", write(t, "nodes.csv", nodesCSV), "--pods", write(t, "pods.csv", podsCSV)))
}

func TestPack(t *testing.T) {
	placements := filepath.Join(t.TempDir(), "placements.csv")
	stdout, stderr, err := inlayctl(t, "pack", "--nodes", write(t, "nodes.csv", nodesCSV), "--pods", write(t, "pods.csv", podsCSV),
		"--policy", "fgd,pack", "--seeds", "2", "--placements", placements, "--json")
	require.NoError(t, err, stderr)
	var report struct {
		Results []struct {
			Policy          string
			AllocationAt130 float64
		}
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	require.Len(t, report.Results, 2)
	for i, policy := range []string{"fgd", "pack"} {
		require.Equal(t, policy, report.Results[i].Policy)
		require.InDelta(t, 100*2600/3000.0, report.Results[i].AllocationAt130, 1e-9, "the pair and one share")
	}

	content, err := os.ReadFile(placements)
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(content))).ReadAll()
	require.NoError(t, err)
	require.Equal(t, "policy,seed,pod,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,node,cards", strings.Join(rows[0], ","))
	require.Contains(t, rows, []string{"pack", "43", "pair", "1000", "1", "2", "1000", "", "big", "0|1"})
	require.Contains(t, string(content), ",1,600,A10,Small one,0\n")
	require.Contains(t, string(content), ",1,600,A10,,\n")
}

func TestBadInputGetsOneMessage(t *testing.T) {
	nodes, pods, precious := write(t, "nodes.csv", nodesCSV), write(t, "pods.csv", podsCSV), write(t, "config", "my real kubeconfig")
	for want, args := range map[string][]string{
		`p.yaml line 2: unknown key "cuont"; did you mean "count"?`: {"bench", "--profile", write(t, "p.yaml", "nodes:\n  - cuont: 1")},
		"bad.csv line 6: gpu_milli is 1500":                         {"pack", "--nodes", nodes, "--pods", write(t, "bad.csv", podsCSV+"x,1,1,1,1500,")},
		`policy is "fdg"; write pack, fgd`:                          {"pack", "--nodes", nodes, "--pods", pods, "--policy", "fdg"},
		"--placements would overwrite":                              {"pack", "--nodes", nodes, "--pods", pods, "--placements", pods},
		"pods.csv: the file is not WebAssembly":                     {"bench", "--plugin", pods},
		"the file of --plugin":                                      {"bench", "--plugin", "x.wasm,config=" + precious, "--report", precious},
		`--against has "volcano"`:                                   {"bench", "--against", "volcano"},
		"bind-only: it needs all pods to fit at once":               {"bench", "--profile", "backlog", "--against", "bind-only"},
		"there is nothing to time":                                  {"bench", "--profile", "empty"},
		"has no groups, so inlay-without-groups would be the same":  {"bench", "--against", "inlay-without-groups"},
		"has no quotas, so inlay-without-quotas would be the same":  {"bench", "--against", "inlay-without-quotas"},
		`sim takes no argument such as "demo"`:                      {"sim", "demo"},
		"gate MultiQuotaTree is \"yes\"":                            {"sim", "--feature-gates", "MultiQuotaTree=yes"},
		"no cluster is configured; give --kubeconfig":               {"quota"},
		"exists and is not a simulation's kubeconfig":               {"sim", "--write-kubeconfig", precious},
	} {
		requireRefusal(t, want, args...)
	}
	require.FileExists(t, precious)
}

func requireRefusal(t *testing.T, want string, args ...string) {
	t.Helper()
	stdout, stderr, err := inlayctl(t, args...)
	require.Error(t, err)
	require.Empty(t, stdout)
	require.Contains(t, stderr, want)
	require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
}
