package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func waiting(id uint64, cards int64, obstacle sdk.Obstacle) *sdk.Workload {
	return &sdk.Workload{Id: id, Team: "a", Pods: 1, GpuMilli: cards * 1000, Obstacle: obstacle}
}

func wantOrder(t *testing.T, host *sdk.QueueTestHost, want ...uint64) {
	t.Helper()
	host.Decide()
	if got := host.Order(); !slices.Equal(got, want) {
		t.Fatalf("the order is %v, want %v", got, want)
	}
}

// teach runs ten of a team's 1-card jobs for so long.
func teach(host *sdk.QueueTestHost, team string, firstID uint64, seconds int64) {
	for id := firstID; id < firstID+10; id++ {
		host.Set(&sdk.Workload{Id: id, Team: team, GpuMilli: 1000, Start: host.Now})
	}
	host.Decide()
	host.Now += seconds
	for id := firstID; id < firstID+10; id++ {
		host.End(id, false)
	}
	host.SetTeam(&sdk.Team{Name: team})
	host.Decide()
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	for config, want := range map[string]string{
		`{"policy": "lifo"}`:      "fair, fifo or greedy",
		`{"patienceSeconds": -1}`: "patienceSeconds is -1",
		`{"halfLifeSeconds": 0}`:  "halfLifeSeconds is 0",
		`{"polcy": "fifo"}`:       `did you mean "policy"`,
	} {
		if _, err := sdk.NewQueueTestHost(manifest, &plugin{}, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestFifoTriesOnlyTheFirstThatRoomWouldHelp(t *testing.T) {
	host := newHost(t, `{"policy": "fifo"}`)
	for id := range uint64(3) {
		host.Set(waiting(id+1, 1, sdk.ObstacleUntried))
	}
	wantOrder(t, host, 1)
	host.Set(waiting(1, 1, sdk.ObstacleRoom))
	wantOrder(t, host, 1)
	host.Set(waiting(1, 1, sdk.ObstacleQuota))
	wantOrder(t, host, 1, 2)
	host.Set(&sdk.Workload{Id: 4, Team: "a", Priority: 1})
	wantOrder(t, host, 4, 1)
	host.End(4, false)
	host.End(2, false)
	wantOrder(t, host, 1, 3)
}

func TestAQuotaShieldsItsWorkloadsUnderEveryPolicy(t *testing.T) {
	for _, policy := range []string{"fair", "fifo", "greedy"} {
		host := newHost(t, fmt.Sprintf(`{"policy": %q}`, policy))
		host.Set(&sdk.Workload{Id: 1, Team: "a", Start: host.Now})
		host.Set(&sdk.Workload{Id: 2, Team: "b", Start: host.Now})
		host.Decide()
		for seconds, want := range map[int64]int64{600: host.Now + 600, 0: 0} {
			host.SetTeam(&sdk.Team{Name: "a", ShieldSeconds: seconds})
			host.Decide()
			if a, b := host.Decision(1).ShieldedUntil, host.Decision(2).ShieldedUntil; a != want || b != 0 {
				t.Errorf("%s: shielded until %d and %d, want %d and 0", policy, a, b, want)
			}
		}
	}
}

func TestRoomIsKeptOnlyWhereItHelpsAndInEachPool(t *testing.T) {
	host := newHost(t, "")
	for i, obstacle := range []sdk.Obstacle{sdk.ObstacleQuota, sdk.ObstacleOther, sdk.ObstacleRoom, sdk.ObstacleRoom, sdk.ObstacleRoom} {
		w := waiting(uint64(i+1), 8, obstacle)
		w.Pool = uint64(i / 4)
		host.Set(w)
	}
	holders := func() (ids []uint64) {
		host.Decide()
		return slices.DeleteFunc(host.Order(), func(id uint64) bool { return host.Decision(id).Keep != sdk.KeepRoom })
	}
	start := host.Now
	for len(holders()) == 0 && host.AskAt != 0 && host.Now < start+sdk.Hour {
		host.Now = host.AskAt
	}
	if waited := host.Now - start; !slices.Equal(holders(), []uint64{3, 5}) || waited < 60 || waited > 62 {
		t.Fatalf("after %d s room is kept for %v, want for 3 and 5 after a minute", waited, holders())
	}
}

// stream returns 1-card jobs that run 8 to 20 s and arrive a little faster than two nodes serve them.
func stream(seconds int64) (jobs []run) {
	for i := int64(0); i*4/5 < seconds; i++ {
		jobs = append(jobs, run{team: "a", submit: max(i-16, 0) * 4 / 5, duration: 8 + i*7%13, pods: 1, cards: 1})
	}
	return jobs
}

func insert(jobs []run, job run) ([]run, int) {
	at := slices.IndexFunc(jobs, func(r run) bool { return r.submit >= job.submit })
	return slices.Insert(jobs, at, job), at
}

func TestALargeWorkloadStartsAmidSmallOnes(t *testing.T) {
	for _, large := range []run{{team: "a", pods: 1}, {team: "b", pods: 1}, {team: "a", pods: 2}, {team: "a", pods: 1, limit: sdk.Day}} {
		large.submit, large.duration, large.cards = 30, 100, 8
		jobs, at := insert(stream(600), large)
		if wait := play(t, "", 2, jobs, sdk.Hour).runs[at].wait(); wait > 2*sdk.Minute {
			t.Errorf("%d pods of team %s that state %d s waited %d s", large.pods, large.team, large.limit, wait)
		}
		if wait := play(t, `{"policy": "greedy"}`, 2, jobs, sdk.Hour).runs[at].wait(); wait < 9*sdk.Minute {
			t.Errorf("the stream starves nobody: greedy's wait is %d s", wait)
		}
	}
}

func TestFalseRunTimesDoNotPutAHolderOffForEver(t *testing.T) {
	jobs := stream(3000)
	for i := range jobs {
		jobs[i].limit = 1
	}
	jobs, at := insert(jobs, run{team: "b", submit: 30, duration: 100, pods: 1, cards: 8})
	if wait := play(t, "", 2, jobs, sdk.Hour).runs[at].wait(); wait > 3*sdk.Minute {
		t.Errorf("it waited %d s", wait)
	}
}

func TestOnlyWhatEndsInTimeFillsKeptRoom(t *testing.T) {
	m := play(t, "", 1, []run{
		{team: "a", duration: 400, limit: 400, pods: 1, cards: 4},
		{team: "a", submit: 1, duration: 10, pods: 1, cards: 8},
		{team: "a", submit: 200, duration: 100, limit: 100, pods: 1, cards: 1},
		{team: "a", submit: 200, duration: 900, limit: 900, pods: 1, cards: 1},
	}, sdk.Day)
	if holder, short, long := m.runs[1].start, m.runs[2].start, m.runs[3].start; holder != 400 || short != 200 || long != 410 {
		t.Errorf("the holder, the short job and the long one started at %d, %d and %d, want 400, 200 and 410", holder, short, long)
	}
}

func TestLearnedRunTimesLetAWorkloadFill(t *testing.T) {
	host := newHost(t, "")
	for i := range uint64(3) {
		teach(host, "a", 10*i+10, 100)
	}
	host.Set(waiting(1, 1, sdk.ObstacleRoom))
	host.Set(&sdk.Workload{Id: 2, Team: "new", GpuMilli: 1000})
	host.Decide()
	if known, unknown := host.Decision(1).FillSeconds, host.Decision(2).FillSeconds; known < 100 || known > 200 || unknown != 0 {
		t.Errorf("after runs of 100 s, a workload fills for %d s, and one of a new team for %d s", known, unknown)
	}
}

func TestRoomBehindAPodThatNeverEndsIsMostlyUsed(t *testing.T) {
	const until = 100 * sdk.Day
	jobs := []run{{team: "a", duration: year, pods: 1, cards: 1}, {team: "a", submit: 1, duration: 60, pods: 1, cards: 8}}
	for submit := int64(2); submit < until; submit += 6 * sdk.Hour {
		jobs = append(jobs, run{team: "a", submit: submit, duration: 60, pods: 1, cards: 1})
	}
	held := 0
	for _, r := range play(t, "", 1, jobs, until).runs[2:] {
		if r.wait() > sdk.Minute {
			held++
		}
	}
	if held == 0 || held > len(jobs)/3 {
		t.Errorf("%d of %d small jobs were held up, want some but under a third", held, len(jobs))
	}
}

func TestTwoTeamsThatWantEverythingGetHalfEach(t *testing.T) {
	for _, c := range []struct{ a, b, bArrives int64 }{{10, 10, 1}, {30, 10, 1}, {sdk.Hour, sdk.Hour, sdk.Hour}, {4 * sdk.Hour, sdk.Hour, 0}} {
		var jobs []run
		for _, job := range []run{{team: "a", duration: c.a}, {team: "b", duration: c.b, submit: c.bArrives}} {
			job.pods, job.cards = 2, 8
			jobs = append(jobs, slices.Repeat([]run{job}, 100)...)
		}
		until := 30 * c.a
		share := play(t, "", 2, jobs, until).cardSeconds(until, func(r *run) bool { return r.team == "a" }) / float64(16*until)
		if share < 0.45 || share > 0.55 {
			t.Errorf("with jobs of %d s and %d s the first team got %.2f", c.a, c.b, share)
		}
	}
}

func TestWeightsFollowUsageOnceItIsReal(t *testing.T) {
	for cardSeconds, changes := range map[float64]bool{16 * sdk.Hour: false, 16 * sdk.Day: true} {
		host := newHost(t, "")
		used := &sdk.Team{Name: "a", IsQuota: true, Weight: 1, Usage: []*sdk.UsageDay{{Start: host.Now - sdk.Day, CardSeconds: cardSeconds}}}
		host.SetTeam(&sdk.Team{Name: "b", IsQuota: true, Weight: 1})
		for range 2 {
			host.SetTeam(used)
			host.Decide()
			if a, b := host.WeightFactor("a"), host.WeightFactor("b"); changes && (a >= 1 || b <= 1) || !changes && (a != 1 || b != 1) {
				t.Errorf("after %g card-seconds the factors are %g and %g", cardSeconds, a, b)
			}
		}
	}
}

func TestLearnedRunTimesOrderAndSurviveARestart(t *testing.T) {
	first := newHost(t, "")
	teach(first, "slow", 10, 10*sdk.Hour)
	teach(first, "quick", 20, sdk.Minute)
	state := first.SaveState()
	for _, c := range []struct {
		state []byte
		want  []uint64
	}{{state, []uint64{3, 2, 1}}, {state[:len(state)-1], []uint64{3, 1, 2}}, {bytes.Replace(state, []byte("1"), []byte("2"), 1), []uint64{3, 1, 2}}} {
		host := newHost(t, "")
		host.LoadState(c.state)
		host.Set(&sdk.Workload{Id: 1, Team: "slow", GpuMilli: 1000})
		host.Set(&sdk.Workload{Id: 2, Team: "quick", GpuMilli: 1000})
		host.Set(&sdk.Workload{Id: 3, Team: "slow", GpuMilli: 1000, Priority: 1})
		wantOrder(t, host, c.want...)
	}
}

func TestTheStateIsBounded(t *testing.T) {
	host := newHost(t, "")
	for i := range uint64(3000) {
		teach(host, fmt.Sprintf("namespace/%063d", i), 10*i+1, 1)
		host.RemoveTeam(fmt.Sprintf("namespace/%063d", i))
	}
	if state := host.SaveState(); len(state) > 256<<10 || !bytes.Contains(state, []byte("02999")) || decodeState(state) == nil {
		t.Errorf("the state has %d bytes, lacks the latest team or cannot be read", len(state))
	}
}

func FuzzState(f *testing.F) {
	host := newHost(f, "")
	teach(host, "a", 1, 100)
	f.Add(host.SaveState())
	f.Fuzz(func(t *testing.T, state []byte) {
		host := newHost(t, "")
		host.LoadState(state)
		host.Set(waiting(1, 1, sdk.ObstacleRoom))
		host.Set(&sdk.Workload{Id: 2, Team: "a", GpuMilli: 1000, Start: host.Now})
		host.Decide()
		if key, end := host.Decision(1).Key, host.Decision(2).ExpectedEnd; !(key >= float64(host.Now)) || end < host.Now {
			t.Fatalf("the key is %g and the expected end %d, at %d", key, end, host.Now)
		}
	})
}

func TestAMoveCostsTheWorkThatItThrowsAwayUnderEveryPolicy(t *testing.T) {
	for _, policy := range []string{"fair", "fifo", "greedy"} {
		host := newHost(t, fmt.Sprintf(`{"policy": %q}`, policy))
		host.Set(&sdk.Workload{Id: 1, Team: "a", GpuMilli: 2000, Start: host.Now})
		host.Set(&sdk.Workload{Id: 2, Team: "a", GpuMilli: 2000, Start: host.Now, Service: true})
		host.Set(waiting(3, 8, sdk.ObstacleUntried))
		host.Decide()
		got := []float64{host.Decision(1).MoveCostAfter(sdk.Day), host.Decision(2).MoveCostAfter(sdk.Day), host.Decision(3).MoveBudgetAfter(sdk.Hour)}
		if want := []float64{2 * (sdk.Day + restartTime), 2 * restartTime, 8 * (sdk.Hour + moveCredit)}; !slices.Equal(got, want) {
			t.Errorf("%s: a job's cost, a service's and the budget are %v, want %v", policy, got, want)
		}
	}
}

func TestATeamIsSaidToBePutBackOnlyBehindAnother(t *testing.T) {
	host := newHost(t, "")
	host.SetTeam(&sdk.Team{Name: "a", Usage: []*sdk.UsageDay{{Start: host.Now - sdk.Day, CardSeconds: float64(host.GpuMilli) / 1000 * sdk.Day}}})
	says := func() bool {
		for range 2 {
			host.Decide()
			host.Now += shareInterval
		}
		return strings.Contains(host.Decision(1).Reason, "used much")
	}
	host.Set(waiting(1, 1, sdk.ObstacleQuota))
	if says() {
		t.Error("a lone team is told that it is put back")
	}
	host.Set(&sdk.Workload{Id: 2, Team: "b", GpuMilli: 1000, Obstacle: sdk.ObstacleQuota})
	if !says() {
		t.Error("it is not told once another has come")
	}
}
