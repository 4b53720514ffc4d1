package workload

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

const (
	jobsHeader = "job,team,submit_s,duration_s,pods,gpus_per_pod,limit_s\n"
	jobsSample = jobsHeader + "a,Vision & Speech,10,100,1,4,\nb,NA,30,50,3,8,60\n"

	sacctHeader = "JobID|JobName|Account|Submit|Start|End|Elapsed|Timelimit|State|ReqTRES|AllocTRES\n"
	sacctSample = sacctHeader + `7|say "hi|phys|2026-03-01T09:00:00|2026-03-01T09:10:00|2026-03-02T11:40:05|1-02:30:05|2-00:00:00|COMPLETED|cpu=16,gres/gpu=16,mem=1T,node=2|billing=32,cpu=32,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=4G,mem=1.50T,node=2
7.batch|batch|phys|2026-03-01T09:10:00|2026-03-01T09:10:00|2026-03-02T11:40:05|1-02:30:05||COMPLETED||cpu=16,gres/gpu=8,mem=768G,node=1
8_1|array|bio|2026-03-01T09:01:00|2026-03-01T09:01:00|Unknown|00:05:00|UNLIMITED|RUNNING|cpu=1,gres/gpu:v100=1,mem=500M,node=1|cpu=1,gres/gpu:v100=1,mem=500M,node=1
8_[2-9%2]|array|bio|2026-03-01T09:01:00|Unknown|Unknown|00:00:00|UNLIMITED|PENDING|cpu=1,gres/gpu:v100=1,mem=500M,node=1|
9|gone|bio|2026-03-01T09:02:00|None|2026-03-01T09:03:00|00:00:00|01:00:00|CANCELLED by 1000|cpu=1,gres/gpu=1,node=1|
10|gone|bio|2026-03-01T09:02:00|2026-03-01T09:03:00|2026-03-01T09:03:00|00:00:00|01:00:00|CANCELLED by 1000|cpu=1,gres/gpu=1,node=1|
11|cpu|bio|2026-03-01T08:00:00|2026-03-01T09:03:00|2026-03-01T09:04:00|00:01:00|01:00:00|COMPLETED|cpu=4,node=1|cpu=4,node=1
12+0|uneven|bio|2026-03-01T09:05:00|2026-03-01T09:05:00|2026-03-01T09:06:00|01:00|Partition_Limit|REQUEUED|gres/gpu=9,node=2|gres/gpu=9,node=2
12+0|uneven|bio|2026-03-01T09:07:00|2026-03-01T09:07:00|2026-03-01T09:08:00|01:00|Partition_Limit|FAILED|gres/gpu=9,node=2|gres/gpu=9,node=2
`
)

func jobsOf(t *testing.T, text string) *Timeline {
	t.Helper()
	timeline, err := parseJobs("jobs.csv", []byte(text))
	require.NoError(t, err)
	return timeline
}

func TestAJobListBecomesLives(t *testing.T) {
	timeline := jobsOf(t, jobsSample)
	require.Equal(t, []TracePod{{Name: "a", Cards: 4, Milli: 1000}, {Name: "b", Cards: 8, Milli: 1000}}, timeline.Pods)
	require.Equal(t, []Life{
		{Pods: 1, Arrives: 10, RunsFor: 100, Leaves: Never, Tenant: "Vision & Speech", Namespace: "vision-speech"},
		{Pods: 3, Arrives: 30, RunsFor: 50, Leaves: Never, Limit: 60, Tenant: "NA", Namespace: "na"},
	}, timeline.Lives)
	require.Equal(t, [2]int64{10, 30}, [2]int64{timeline.Start, timeline.End})
}

func TestTeamsThatLookAlikeAreNoted(t *testing.T) {
	require.Empty(t, jobsOf(t, jobsSample).Notes)
	for _, other := range []string{"CAFÉ", "cafe\u0301", "café.", "ｃａｆé"} {
		timeline := jobsOf(t, jobsHeader+"a,café,0,1,1,1,\nb,"+other+",0,1,1,1,\n")
		require.Len(t, timeline.Notes, 1, other)
		require.ElementsMatch(t, []string{"cafe", "cafe-2"}, []string{timeline.Lives[0].Namespace, timeline.Lives[1].Namespace})
	}
}

func TestSacctsOutputBecomesLives(t *testing.T) {
	timeline := jobsOf(t, sacctSample)
	require.Equal(t, []TracePod{
		{Name: "7", CPUMilli: 16_000, MemoryMiB: 768 << 10, Cards: 8, Milli: 1000},
		{Name: "8_1", CPUMilli: 1000, MemoryMiB: 500, Cards: 1, Milli: 1000, Spec: "v100"},
		{Name: "12+0", Cards: 3, Milli: 1000},
		{Name: "12+0.run2", Cards: 3, Milli: 1000},
	}, timeline.Pods)
	require.Equal(t, []Life{
		{Pods: 2, RunsFor: 26*3600 + 30*60 + 5, Leaves: Never, Limit: 48 * 3600, Tenant: "phys", Namespace: "phys"},
		{Pods: 1, Arrives: 60, RunsFor: 300, Leaves: Never, Tenant: "bio", Namespace: "bio"},
		{Pods: 3, Arrives: 300, RunsFor: 60, Leaves: Never, Tenant: "bio", Namespace: "bio"},
		{Pods: 3, Arrives: 420, RunsFor: 60, Leaves: Never, Tenant: "bio", Namespace: "bio"},
	}, timeline.Lives)
	require.Equal(t, []string{
		"Jobs that have no GPU, and are left out: 1", "Jobs that never started, and are left out: 3", "Jobs that still ran, and count with their run time so far: 1",
	}, timeline.Notes)

	timeline = jobsOf(t, `JobIDRaw|User|Submit|Eligible|ElapsedRaw|TimelimitRaw|NNodes|AllocTRES|
1|ann|1772355600|1772355600|90|2|2|gres/gpu=4|
2|bob|1772355610|1772355700|5|UNLIMITED|1|gres/gpu=1|
`)
	require.Equal(t, []Life{
		{Pods: 2, RunsFor: 90, Leaves: Never, Limit: 120, Tenant: "ann", Namespace: "ann"},
		{Pods: 1, Arrives: 100, RunsFor: 5, Leaves: Never, Tenant: "bob", Namespace: "bob"},
	}, timeline.Lives)
}

func TestBadJobsAreNamed(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(sacctSample, from, to, 1) }
	for want, text := range map[string]string{
		"line 2: pods is 0":                              jobsHeader + "a,t,0,1,0,1,\n",
		`line 3: job "a" is on line 2 too`:               jobsHeader + "a,t,0,1,1,1,\na,t,0,1,1,1,\n",
		`line 2: limit_s is "2h"`:                        jobsHeader + "a,t,0,1,1,1,2h\n",
		"did you mean limit_s?":                          strings.Replace(jobsSample, "limit_s", "limt_s", 1),
		"has no column Submit; make it with sacct":       "JobID|JobName|State\n1|a|COMPLETED\n",
		"add --parsable2":                                "JobID        Submit\n------------ -------------------\n1            2026-03-01T09:00:00\n",
		"no column AllocTRES or ReqTRES":                 "JobID|Submit|Elapsed\n1|0|00:01\n",
		"no column Elapsed":                              "JobID|Submit|ReqTRES\n1|0|gres/gpu=1\n",
		"AccountingStorageTRES":                          "JobID|Submit|Elapsed|AllocTRES\n1|0|00:01|cpu=1\n",
		`line 2: submit is "Ystday 09:00"`:               edit("2026-03-01T09:00:00", "Ystday 09:00"),
		"line 2: it has 12 cells, but the header has 11": edit(`say "hi`, "a|b"),
		"line 2: it has 2 cells, but the header has 11":  edit(`say "hi`, "a\nb"),
		`line 3: JobID is "7,0"`:                         edit("7.batch", "7,0"),
		`line 2: elapsed is "1-02"`:                      edit("1-02:30:05", "1-02"),
		`line 2: "gres/gpu=1+" is no amount`:             edit("gres/gpu=16,gres/gpumem", "gres/gpu=1+,gres/gpumem"),
		"the limits are 10000 pods of 64 cards":          edit("gres/gpu=16,gres/gpumem", "gres/gpu=1000,gres/gpumem"),
	} {
		_, err := parseJobs("jobs.csv", []byte(text))
		require.ErrorContains(t, err, want)
	}
}

func TestTeamsBecomeQuotas(t *testing.T) {
	timeline := jobsOf(t, jobsSample)
	timeline.Nodes = []TraceNode{{Cards: 8}, {Cards: 8}}
	quotas, err := timeline.parseTeams("teams.csv", []byte("team,gpus\nVision & Speech,6\nNA,0\nna,10\n"))
	require.NoError(t, err)
	limits := map[string][2]int64{}
	for _, q := range quotas {
		least, most := q.Spec.Min[elasticquota.GPUMilli], q.Spec.Max[elasticquota.GPUMilli]
		limits[q.Name] = [2]int64{least.Value(), most.Value()}
	}
	require.Equal(t, map[string][2]int64{"vision-speech": {6000, 16_000}, "na-2": {0, 16_000}, "na": {10_000, 16_000}}, limits)
	require.Equal(t, [2]string{"na-2", "na-2"}, [2]string{timeline.Lives[1].Namespace, timeline.Lives[1].Quota})

	for want, rows := range map[string]string{
		`teams.csv lacks team "Vision & Speech"`:  "NA,1\n",
		"line 2: gpus is 17, but the nodes have":  "NA,17\n",
		`line 3: team "NA" is on line 2 too`:      "NA,1\nNA,2\n",
		`line 3: team is "Total", which has no j`: "NA,1\nTotal,1\n",
	} {
		_, err := timeline.parseTeams("teams.csv", []byte("team,gpus\n"+rows))
		require.ErrorContains(t, err, want)
	}
}

func FuzzTeamNames(f *testing.F) {
	f.Add("a,A,a-2,a!,,team,研究,kube-system,default,Kube,kube,koordinator,Koordinator,koordinator-root-quota," + strings.Repeat("x", 49) + "-y," + strings.Repeat("x", 80))
	f.Fuzz(func(t *testing.T, list string) {
		names := validNames(strings.Split(list, ","))
		distinct := slices.Compact(slices.Sorted(maps.Values(names)))
		require.Len(t, distinct, len(slices.Compact(slices.Sorted(strings.SplitSeq(list, ",")))))
		for _, name := range distinct {
			require.Empty(t, validation.IsDNS1123Label(name), name)
			require.False(t, strings.HasPrefix(name, "kube-") || elasticquota.IsBuiltIn(name), name)
		}
	})
}

func FuzzJobs(f *testing.F) {
	f.Add(jobsSample, "team,gpus\nVision & Speech,6\nNA,0\n")
	f.Add(sacctSample, "team;gpus\nphys;1\nbio;2\n")
	f.Add("JobID|Submit|Start|End|ReqTRES\n1|5|6|9|gres/gpu=3,node=2,mem=1K\n", "team,gpus\n,1\n")
	f.Fuzz(func(t *testing.T, jobs, teams string) {
		timeline, err := parseJobs("file", []byte(jobs))
		if err != nil {
			require.Regexp(t, "^file", err.Error())
			return
		}
		require.Len(t, timeline.Lives, len(timeline.Pods))
		for i, life := range timeline.Lives {
			require.True(t, life.Pods >= 1 && life.RunsFor >= 0 && life.Limit >= 0 && life.Namespace != "", life)
			require.True(t, timeline.Start <= life.Arrives && life.Arrives <= timeline.End, life)
			require.LessOrEqual(t, timeline.Pods[i].Cards, int64(maxNodeCards))
		}
		timeline.Nodes = []TraceNode{{Cards: 8}}
		if quotas, err := timeline.parseTeams("file", []byte(teams)); err != nil {
			require.Regexp(t, "^file", err.Error())
		} else {
			require.GreaterOrEqual(t, len(quotas), len(timeline.Tenants()))
		}
	})
}
