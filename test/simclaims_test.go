package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Of three cards, the claims take one and the pods written for HAMi one and a half.
const draProfile = `
nodes: {count: 3, card: T4, cards: 1, interface: dra}
pods:
  - {name: claim, count: 2, vendor: nvidia, cardMemoryMiB: 7680, models: T4, claims: true}
  - {name: hami, count: 3, vendor: nvidia, cardMemoryMiB: 7680}
`

func TestBenchGivesKubeSchedulerTheSameClaims(t *testing.T) {
	profile := write(t, "p.yaml", "nodes: {count: 2, card: T4, cards: 1, interface: dra}\npods: {count: 6, vendor: nvidia, cardMemoryMiB: 7680, claims: true, runFor: 10ms}")
	runs := bench(t, "--profile", profile, "--engine=memory", "--against=kube-scheduler", "--rounds=1")
	require.Equal(t, []run{{Scheduler: "inlay", Nodes: 2, Pods: 6, Bound: 6, Finished: 6}, {Scheduler: "kube-scheduler", Nodes: 2, Pods: 6, Bound: 6, Finished: 6}}, runs)
	requireRefusal(t, "bind-only: it sends only Bindings", "bench", "--profile", profile, "--against=bind-only")
	requireRefusal(t, "uses DRA, whose classes would act on the whole cluster", "bench", "--profile", profile, "--kubeconfig", filepath.Join(t.TempDir(), "kubeconfig"))
}

func TestATracePacksAlikeAsClaims(t *testing.T) {
	placements := func(args ...string) string {
		file := filepath.Join(t.TempDir(), "placements.csv")
		_, stderr, err := inlayctl(t, append([]string{"pack", "--nodes", write(t, "nodes.csv", nodesCSV), "--pods", write(t, "pods.csv", podsCSV), "--placements", file}, args...)...)
		require.NoError(t, err, stderr)
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		return string(content)
	}
	require.Equal(t, placements(), placements("--claims"))
}

func TestASimulationWithClaimsIsSavedAndPlayedAgain(t *testing.T) {
	s, file := startSim(t, "--profile", write(t, "p.yaml", draProfile)), filepath.Join(t.TempDir(), "snapshot.json")
	s.eventually("all five run", func() bool { return len(s.pods("default", "", running)) == 5 })
	stdout, stderr, err := inlayctl(t, "snapshot", "--kubeconfig", s.kubeconfig, "-o", file)
	require.NoError(t, err, stderr)
	require.Contains(t, stdout, "3 nodes with 3 cards, 5 running and 0 waiting pods")

	const twoMore = "pods: {count: 2, vendor: nvidia, cardMemoryMiB: 7680, claims: true}"
	for _, again := range []string{"--place-again=false", "--place-again"} {
		r := askWhatIf(t, "--snapshot", file, "--engine=memory", again, "--profile", write(t, "p.yaml", twoMore))
		require.Equal(t, [3]int{0, 6, 1}, [3]int{r.After.IdleCards, r.After.Running, r.After.Waiting})
	}

	copied := startSim(t, "--snapshot", file, "--no-manager", "--profile", write(t, "p.yaml", twoMore))
	copied.eventually("one more runs", func() bool { return len(copied.pods("default", "", running)) == 6 })
	for _, pod := range s.pods("default", "", running) {
		if pod.Status.ExtendedResourceClaimStatus != nil {
			require.NoError(t, copied.CoreV1().Pods("default").Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		}
	}
	copied.eventually("the last takes the room of a restored claim", func() bool {
		return len(copied.pods("default", "", running)) == 4 && len(copied.pods("default", "", func(corev1.Pod) bool { return true })) == 4
	})
}
