package test

import (
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	jobsHeader   = "job,team,submit_s,duration_s,pods,gpus_per_pod,limit_s\n"
	twoFullNodes = "sn,cpu_milli,memory_mib,gpu\nleft,1000,1024,8\nright,1000,1024,8\n"
)

// replayJobs returns the results, and the schedule's rows without its header.
func replayJobs(t *testing.T, args ...string) (results []replayOutcome, schedule [][]string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "schedule.csv")
	stdout, stderr, err := inlayctl(t, append([]string{"replay", "--json", "--schedule", file}, args...)...)
	require.NoError(t, err, stderr)
	var report struct{ Results []replayOutcome }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	schedule, err = csv.NewReader(strings.NewReader(contentOf(t, file))).ReadAll()
	require.NoError(t, err)
	require.Equal(t, []string{"queue", "job", "node", "start_s", "end_s", "outcome"}, schedule[0])
	return report.Results, schedule[1:]
}

// runsOf leaves out the queue and the node.
func runsOf(schedule [][]string) (runs []string) {
	for _, row := range schedule {
		runs = append(runs, strings.Join(append([]string{row[1]}, row[3:]...), " "))
	}
	return runs
}

func TestReplayOfJobs(t *testing.T) {
	nodes := write(t, "nodes.csv", twoFullNodes)
	t.Run("a group waits as one job, and a job ends at its limit", func(t *testing.T) {
		t.Parallel()
		page := filepath.Join(t.TempDir(), "page.html")
		results, schedule := replayJobs(t, "--nodes", nodes, "--report", page, "--jobs",
			write(t, "jobs.csv", jobsHeader+"=1+1,<b>R&D</b>,0,500,1,1,40\nwide,kube-system,10,30,2,8,\nlast,kube-system,100,5,1,2,5\n"))
		require.Equal(t, []string{"'=1+1 0 40 finished", "wide 40 70 finished", "wide 40 70 finished", "last 100 105 finished"}, runsOf(schedule))
		require.ElementsMatch(t, []string{"left", "right"}, []string{schedule[1][2], schedule[2][2]})
		r := results[0]
		require.Equal(t, [2]string{"fair", "fair"}, [2]string{r.Queue, schedule[0][0]})
		require.Equal(t, [2]int{3, 1}, [2]int{r.Started, r.TimedOut})
		require.InDelta(t, 30/3.0, r.WaitSeconds.Mean, 1e-9)
		require.InDelta(t, 100*(40+16*30)/(16*100.0), r.Allocation, 1e-9)
		require.Equal(t, []string{"1", "2-4", "9-16", "<b>R&D</b>", "kube-system"}, []string{r.Sizes[0].Name, r.Sizes[1].Name, r.Sizes[2].Name, r.Teams[0].Name, r.Teams[1].Name})
		require.Equal(t, [2]float64{30, 15}, [2]float64{r.Sizes[2].WaitSeconds.Mean, r.Teams[1].WaitSeconds.Mean})
		require.Contains(t, contentOf(t, page), "&lt;b&gt;R&amp;D&lt;/b&gt;</th>")
	})

	t.Run("a borrower's group is evicted whole and starts again", func(t *testing.T) {
		t.Parallel()
		results, schedule := replayJobs(t, "--nodes", nodes, "--queue", "greedy", "--teams", write(t, "teams.csv", "team,gpus\nTeam A,8\nteam a,8\n"),
			"--jobs", write(t, "jobs.csv", jobsHeader+"borrows,Team A,0,100,2,8,\nowns,team a,50,20,1,8,\nlast,team a,200,0,1,1,\n"))
		require.Equal(t, []string{
			"borrows 0 50 evicted", "borrows 0 50 evicted", "owns 50 70 finished", "borrows 70 170 finished", "borrows 70 170 finished", "last 200 200 finished",
		}, runsOf(schedule))
		r := results[0]
		require.Equal(t, 1, r.Preemptions)
		require.InDelta(t, 16*50/3600.0, r.LostCardHours, 1e-9)
		require.InDelta(t, 100*(8*20+16*100)/(16*200.0), r.Allocation, 1e-9)
	})

	t.Run("Slurm's jobs run on a profile's nodes and on a snapshot's", func(t *testing.T) {
		t.Parallel()
		jobs := write(t, "sacct.txt", `JobID|Account|Submit|Elapsed|ReqTRES|AllocTRES
1|a|2026-03-01T09:00:00|00:01:00|gres/gpu:t4=2,node=1|cpu=2,gres/gpu:t4=2,gres/gpu=2,mem=1G,node=1
1.0|a|2026-03-01T09:00:00|00:01:00||cpu=2,gres/gpu=2,mem=1G,node=1
2|a|2026-03-01T09:00:10|00:00:30|gres/gpu:t4=1,node=1|cpu=2,gres/gpu:t4=1,gres/gpu=1,mem=1G,node=1
`)
		for node, source := range map[string][]string{
			"t4-0":   {"--profile", write(t, "p.yaml", "nodes: [{name: a100, card: A100}, {name: t4, card: T4, cards: 2}]")},
			"shared": {"--snapshot", "../bench/internal/snapshot/testdata/version1.json"},
		} {
			_, schedule := replayJobs(t, append(source, "--jobs", jobs)...)
			require.Equal(t, [][]string{{"fair", "1", node, "0", "60", "finished"}, {"fair", "2", node, "60", "90", "finished"}}, schedule)
		}
	})

	t.Run("bad flags are refused", func(t *testing.T) {
		t.Parallel()
		jobs := write(t, "jobs.csv", jobsHeader+"a,t,0,1,1,1,\n")
		for want, args := range map[string][]string{
			`--queue has "lifo"; write any of fair`: {"--nodes", nodes, "--queue", "fair,lifo"},
			"either --jobs or --pods":               {"--nodes", nodes, "--pods", jobs},
			"give the nodes with":                   {},
			"the file of --jobs":                    {"--nodes", nodes, "--schedule", jobs},
		} {
			requireRefusal(t, want, append([]string{"replay", "--jobs", jobs}, args...)...)
		}
	})
}

// A tenth of the nodes is crowded by the first few hundred jobs.
func TestPartOfHeliosGivesTheSameSoundScheduleTwice(t *testing.T) {
	folder := os.Getenv("INLAY_HELIOS")
	if _, err := os.Stat(filepath.Join(folder, "jobs.csv")); folder == "" || err != nil {
		testkit.Lacks(t, "INLAY_HELIOS, the folder with the Helios trace's CSV files")
	}
	head := func(name string, rows int) []string {
		return strings.Split(contentOf(t, filepath.Join(folder, name)), "\n")[:1+rows]
	}
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		require.NoError(t, err)
		return n
	}
	jobs := head("jobs.csv", 300)
	results, schedule := replayJobs(t, "--queue", "fair,fair",
		"--nodes", write(t, "nodes.csv", strings.Join(head("nodes.csv", 12), "\n")), "--jobs", write(t, "jobs.csv", strings.Join(jobs, "\n")+"\n"))
	require.Equal(t, results[0], results[1])
	schedule, again := schedule[:len(schedule)/2], schedule[len(schedule)/2:]
	require.Equal(t, schedule, again)

	waited, cards := 0, map[string]int{}
	for _, line := range jobs[1:] {
		job := strings.Split(strings.TrimSpace(line), ",")
		runs := slices.DeleteFunc(slices.Clone(schedule), func(row []string) bool { return row[1] != job[0] })
		require.Len(t, runs, number(job[4]), job)
		start := number(runs[0][3])
		require.GreaterOrEqual(t, start, number(job[2]))
		for _, row := range runs {
			require.Equal(t, [2]int{start, start + number(job[3])}, [2]int{number(row[3]), number(row[4])}, job)
		}
		waited, cards[job[0]] = waited+start-number(job[2]), number(job[5])
	}
	require.Positive(t, waited)
	require.InDelta(t, float64(waited)/300, results[0].WaitSeconds.Mean, 1e-6)
	for _, row := range schedule {
		at, used := number(row[3]), 0
		for _, other := range schedule {
			if other[2] == row[2] && number(other[3]) <= at && at < number(other[4]) {
				used += cards[other[1]]
			}
		}
		require.LessOrEqual(t, used, 8, row)
	}
}
