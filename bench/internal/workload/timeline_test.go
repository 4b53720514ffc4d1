package workload

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func timelineOf(t *testing.T, pods string) (*Timeline, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "pods.csv")
	require.NoError(t, os.WriteFile(file, []byte(pods), 0o600))
	return LoadTimeline(file, tenancy)
}

var tenancy = Tenancy{Priorities: map[string]int32{"ls": 2, "be": 0}, Quotas: map[string]bool{"be": true, "team": true, "dept": false}}

const timedHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,quota,priority,creation_time,scheduled_time,deletion_time\n"

func TestATracesTimesBecomeLives(t *testing.T) {
	timeline, err := timelineOf(t, timedHeader+"ran,1,1,0,0,LS,,,10,15,40\nnever,1,1,0,0,BE,,,20,,50\nlasts,1,1,0,0,LS,Team,7,30,30,\n")
	require.NoError(t, err)
	require.Equal(t, []Life{
		{Pods: 1, Arrives: 10, RunsFor: 25, Leaves: Never, Priority: 2, Tenant: "ls"},
		{Pods: 1, Arrives: 20, RunsFor: Never, Leaves: 50, Tenant: "be", Quota: "be"},
		{Pods: 1, Arrives: 30, RunsFor: Never, Leaves: Never, Priority: 7, Tenant: "team", Quota: "team"},
	}, timeline.Lives)
	require.Equal(t, [2]int64{10, 50}, [2]int64{timeline.Start, timeline.End})

	timeline, err = timelineOf(t, "\ufeffMy trace\r\nName;CPU milli;memory_mib;num_gpu;gpu_milli;Creation Time;Deletion Time\r\n\r\np;1;1;0;0;10,0;40\r\n")
	require.NoError(t, err)
	require.Equal(t, []Life{{Pods: 1, Arrives: 10, RunsFor: 30, Leaves: Never}}, timeline.Lives, "without scheduled_time a pod started at once")
}

func TestBadTimesAreNamed(t *testing.T) {
	for want, pods := range map[string]string{
		"line 1: the header has no column creation_time":                        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,0,0\n",
		"line 2: deletion_time is 12, which is before the scheduled_time of 15": timedHeader + "p,1,1,0,0,,,,10,15,12\n",
		"line 2: creation_time is 1700000000000, but it must be from 0 to":      timedHeader + "p,1,1,0,0,,,,1700000000000,,\n",
		`line 2: qos is "Gold", which is none of be, ls`:                        timedHeader + "p,1,1,0,0,Gold,,,1,,\n",
		`line 2: quota is "taem", but the profile has no such quota`:            timedHeader + "p,1,1,0,0,,taem,,1,,\n",
		"line 2: quota dept has children":                                       timedHeader + "p,1,1,0,0,,dept,,1,,\n",
	} {
		_, err := timelineOf(t, pods)
		require.ErrorContains(t, err, want)
	}
}

func FuzzTimeline(f *testing.F) {
	f.Add(timedHeader + "ran,1,1,0,0,LS,,,10,15,40\nnever,1,1,1,500,BE,team,3,20,,50\n")
	f.Add("title\nname;cpu_milli;memory_mib;num_gpu;gpu_milli;creation_time;deletion_time\np;1;1;0;0;10,0;\n")
	f.Fuzz(func(t *testing.T, text string) {
		timeline, err := parseTimeline("file", []byte(text), tenancy)
		if err != nil {
			require.Regexp(t, "^file", err.Error())
			return
		}
		require.Len(t, timeline.Lives, len(timeline.Pods))
		for _, life := range timeline.Lives {
			require.True(t, timeline.Start <= life.Arrives && max(life.Leaves, life.Arrives+max(life.RunsFor, 0)) <= timeline.End, life)
			require.True(t, life.Leaves == Never || life.RunsFor == Never && life.Leaves >= life.Arrives, life)
		}
	})
}
