package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const timedHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,quota,creation_time,scheduled_time,deletion_time\n"

type replayOutcome struct {
	Name, Queue           string
	Started, Preemptions  int
	TimedOut              int
	Share                 float64
	WaitSeconds           struct{ Mean, Max float64 }
	Allocation, CardHours float64
	LostCardHours         float64
	Quotas, Teams, Sizes  []replayOutcome
	Timeline              []struct{ Allocation, Waiting float64 }
}

func replayTrace(t *testing.T, nodes, pods string, args ...string) []replayOutcome {
	t.Helper()
	stdout, stderr, err := inlayctl(t, append([]string{
		"replay", "--json", "--nodes", write(t, "nodes.csv", "sn,cpu_milli,memory_mib,gpu\n"+nodes), "--pods", write(t, "pods.csv", timedHeader+pods),
	}, args...)...)
	require.NoError(t, err, stderr)
	var report struct{ Results []replayOutcome }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	return report.Results
}

const twoQuotas = `quotas:
  - {name: a, min: {inlay.dev/gpu-milli: %[1]d}, max: {inlay.dev/gpu-milli: 64000}}
  - {name: b, min: {inlay.dev/gpu-milli: %[1]d}, max: {inlay.dev/gpu-milli: 64000}}`

func TestReplay(t *testing.T) {
	t.Run("a pod is preempted, waits and starts again", func(t *testing.T) {
		t.Parallel()
		// batch runs 0-100 and 300-700, serve 100-300; impatient waits 200-250, and late 600-700 and then runs to 1100.
		page := filepath.Join(t.TempDir(), "page.html")
		r := replayTrace(t, "n,64000,65536,1\n", `batch,1,1,1,1000,BE,,0,0,400
serve,1,1,1,500,LS,,100,150,350
impatient,1,1,1,1000,BE,,200,,250
late,1,1,1,250,BE,,600,600,1000`, "--report", page)[0]
		require.Contains(t, contentOf(t, page), "pack</th><td>57.50%</td><td>3 of 4</td>")
		require.Equal(t, [2]int{3, 1}, [2]int{r.Started, r.Preemptions})
		require.InDelta(t, (200+0+50+100)/4.0, r.WaitSeconds.Mean, 1e-9)
		// What batch had done by second 100 is lost, and is no allocation.
		require.InDelta(t, 100*(400+200*0.5+300*0.25)/1000, r.Allocation, 1e-9)
		require.InDelta(t, 100/3600.0, r.LostCardHours, 1e-9)
		require.InDelta(t, 50, r.Timeline[22].Allocation, 1e-9)
		require.InDelta(t, 2, r.Timeline[22].Waiting, 1e-9)
	})

	t.Run("a quota takes back what it has lent", func(t *testing.T) {
		t.Parallel()
		// One of a's pods makes way from 50 to 75 and loses its work, so a keeps 125 card seconds of the first 100 s, and b 25.
		r := replayTrace(t, "n,64000,65536,2\n", "a1,1,1,1,1000,,a,0,0,100\na2,1,1,1,1000,,a,0,0,100\nb1,1,1,1,1000,,b,50,50,75",
			"--profile", write(t, "p.yaml", fmt.Sprintf(twoQuotas, 1000)))[0]
		a, b := r.Quotas[0], r.Quotas[1]
		require.Equal(t, [2]int{1, 0}, [2]int{a.Preemptions, b.Preemptions})
		require.Equal(t, [4]float64{25, 0, 100 * 125 / 150.0, 100 * 25 / 150.0}, [4]float64{a.WaitSeconds.Max, b.WaitSeconds.Max, a.Share, b.Share})
	})

	t.Run("a waiting pod starts as soon as a node has exactly enough", func(t *testing.T) {
		t.Parallel()
		// At 20, urgent fits beside one and evicts low. At 30 it ends, and low starts again. Only at 40 is the card free for whole.
		r := replayTrace(t, "n,3000,3,1\n", `one,1000,1,1,250,LS,,0,0,40
two,1000,1,1,250,LS,,0,0,20
low,1000,1,1,250,BE,,0,0,100
whole,3000,3,1,1000,LS,,5,5,15
urgent,2000,2,1,750,LS,,10,10,20`)[0]
		be, ls := r.Quotas[0], r.Quotas[1]
		require.Equal(t, [2]int{5, 2}, [2]int{r.Started, be.Preemptions})
		require.Equal(t, [3]float64{10 + 10, 35, (35 + 10) / 4.0}, [3]float64{be.WaitSeconds.Max, ls.WaitSeconds.Max, ls.WaitSeconds.Mean})
	})

	t.Run("a crowded cluster gives the same result twice", func(t *testing.T) {
		t.Parallel()
		random, pods := rand.New(rand.NewPCG(1, 1)), ""
		for i := range 200 {
			arrives := random.IntN(100) * 10
			pods += fmt.Sprintf("p%d,1000,1,1,%d,%s,%c,%d,%[5]d,%d\n",
				i, 250<<random.IntN(3), []string{"LS", "BE"}[random.IntN(2)], 'a'+random.IntN(2), arrives, arrives+random.IntN(20)*10)
		}
		results := replayTrace(t, "n1,64000,65536,2\nn2,64000,65536,2\nn3,64000,65536,4\n", pods,
			"--profile", write(t, "p.yaml", fmt.Sprintf(twoQuotas, 4000)), "--policy", "pack,pack")
		require.Equal(t, 200, results[0].Started)
		require.Greater(t, results[0].Preemptions, 10)
		require.Equal(t, results[0], results[1])
	})

	t.Run("retries teach a policy nothing", func(t *testing.T) {
		t.Parallel()
		random, nodes, pods := rand.New(rand.NewPCG(2, 2)), "n1,16000,65536,2\nn2,32000,65536,2\nn3,32000,65536,4\n", "stuck,1000,1,8,1000,LS,,0,,99\nhungry,33000,1,1,800,LS,,0,,99\n"
		for i := range 80 {
			pods += fmt.Sprintf("p%d,%d,1,1,%d,LS,,%d,%[4]d,%d\n", i, 1000<<random.IntN(4), []int{200, 300, 500, 700, 1000}[random.IntN(5)], i, i+5+random.IntN(40))
		}
		// With any quota, a waiting pod is tried again after every event.
		seldom, often := replayTrace(t, nodes, pods)[0], replayTrace(t, nodes, pods, "--profile", write(t, "p.yaml", "quotas: {name: ls, max: {memory: 1Gi}}"))[0]
		require.Equal(t, seldom.Timeline, often.Timeline)
	})
}
