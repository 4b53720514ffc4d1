package main

import (
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const (
	// A workload is put back by delayPerCardSecond for each card-second that it is likely to take, up to maxSizeDelay.
	delayPerCardSecond, maxSizeDelay = 0.15, 150 * sdk.Hour
	// choresPerSecond bounds the decisions that are renewed although their workloads have not changed.
	choresPerSecond = 512
	// firstCheck is the age at which a running workload's expected end is first renewed. After that it is at each doubling.
	firstCheck = 64
	// distrust is for how long a team's stated run times are doubted after one proved false.
	distrust = sdk.Day
)

// fair orders workloads by arrival, each put back by a bounded time for its likely size and its team's past usage. So a key
// need not change as its workload ages, and yet every workload comes to the front. There, room is kept for it.
type fair struct {
	config
	q     *sdk.Queue
	jobs  map[uint64]*job
	teams map[string]*team
	// keptTeams is how many were left when idle ones were last forgotten.
	keptTeams int
	// everyone holds the whole cluster's histories.
	everyone [sizeClasses]history

	// checks holds the running jobs, by when their expected end is to be renewed.
	checks line[job]
	// statedRunning counts those of them that state a run time.
	statedRunning int
	// outdated holds waiting jobs whose team's figures have changed.
	outdated []*job
	// chores is how many more of those two may be seen to in the second choresAt.
	chores   int
	choresAt int64

	sharing
	reservations
}

// A job is what fair knows of a workload.
type job struct {
	*sdk.Workload
	team *team
	// lane is nil unless it waits for room.
	lane *lane
	// turn orders a lane: its arrival, put back for its team's usage.
	turn int64
	// sizeDelay is how far it is put back for its likely run time.
	sizeDelay int64
	// requeued is when it was sent to the back of its lane, or 0.
	requeued int64
	// checkAt is 0 unless it runs.
	checkAt                     int64
	lanePosition, checkPosition int32
	// band is where its history counts it while it runs.
	class, band                 int8
	waits, outdated, statesTime bool
}

type team struct {
	name  string
	kinds [sizeClasses]*kind
	// jobs counts all its workloads, and waiting some of them. active is when it last had any.
	jobs, waiting int
	active        int64
	// doubtedUntil is when its stated run times count again.
	doubtedUntil int64
	// delay is how far its workloads are put back for its past usage.
	delay int64
	// rivalled is set while another team has workloads. Without one, the delay puts it behind nobody.
	rivalled bool
}

// A kind is one team's workloads of one size class.
type kind struct {
	history
	// likely and fill are the run times that its waiting workloads go by, or 0 while too little is known. They follow the
	// history in coarse steps.
	likely, fill int64
	waiting      int
}

func newFair(c config) *fair {
	return &fair{
		config: c, jobs: map[uint64]*job{}, teams: map[string]*team{}, reservations: newReservations(),
		checks: line[job]{
			before:   func(a, b *job) bool { return a.checkAt < b.checkAt || a.checkAt == b.checkAt && a.Id < b.Id },
			position: func(j *job) *int32 { return &j.checkPosition },
		},
	}
}

func (f *fair) Decide(q *sdk.Queue) {
	f.q = q
	for _, ending := range q.Ended {
		f.end(ending)
	}
	f.share()
	for _, w := range q.Changed {
		f.update(w)
	}
	if q.More {
		return
	}
	f.doChores()
	f.reserve()
	if len(f.pools) > 0 {
		q.AskAt(f.sharedAt + shareInterval)
	}
	if len(f.outdated) > 0 {
		q.AskAt(q.Now + 1)
	}
}

func (f *fair) team(name string) *team {
	t := f.teams[name]
	if t == nil {
		f.forgetIdleTeams()
		t = &team{name: name}
		f.teams[name] = t
	}
	return t
}

func (f *fair) kind(t *team, class int) *kind {
	if t.kinds[class] == nil {
		t.kinds[class] = &kind{history: history{fallback: &f.everyone[class]}}
	}
	return t.kinds[class]
}

func (j *job) kind() *kind { return j.team.kinds[j.class] }

func (f *fair) end(ending sdk.Ending) {
	j := f.jobs[ending.Id]
	if j == nil {
		return
	}
	f.leaveLane(j)
	f.uncount(j)
	delete(f.jobs, ending.Id)
	if ending.Seconds > 0 && !ending.Evicted {
		j.kind().learn(ending.Seconds)
	}
	f.checkLimit(j, ending.Seconds)
}

func (f *fair) update(w *sdk.Workload) {
	j := f.jobs[w.Id]
	if j == nil {
		j = &job{Workload: w}
		f.jobs[w.Id] = j
	} else {
		f.uncount(j)
	}
	if j.team == nil || j.team.name != w.Team {
		j.team = f.team(w.Team)
	}
	j.class, j.waits = int8(sizeClass(w.GpuMilli)), w.Waits()
	k := f.kind(j.team, int(j.class))
	j.team.jobs++
	if j.waits {
		if k.waiting == 0 {
			k.follow(f.q.Now)
		}
		j.team.waiting++
		k.waiting++
	}
	if w.Runs() {
		j.statesTime = w.LimitSeconds > 0
		if j.statesTime {
			f.statedRunning++
		}
		f.expectEnd(j)
	}
	f.changeLane(j)
	if j.waits {
		f.order(j)
	}
}

func (f *fair) uncount(j *job) {
	j.team.jobs--
	j.team.active = f.q.Now
	if j.waits {
		j.waits = false
		j.team.waiting--
		j.kind().waiting--
	}
	if j.statesTime {
		j.statesTime = false
		f.statedRunning--
	}
	if j.checkAt != 0 {
		j.kind().count(int(j.band), -1)
		f.checks.remove(j)
		j.checkAt = 0
	}
}

// follow brings a kind's run times up to date, and reports whether they have changed.
func (k *kind) follow(now int64) bool {
	k.fit(now)
	var likely, fill int64
	if k.fallback.runs > 0 {
		likely = int64(k.mean()) + 1
	}
	if k.runs >= fillRuns {
		fill = k.quantile(0, fillChance)
	}
	near := func(a, b int64) bool { return 2*a <= 3*b && 2*b <= 3*a }
	changed := false
	if !near(likely, k.likely) {
		k.likely, changed = likely, true
	}
	if !near(fill, k.fill) {
		k.fill, changed = fill, true
	}
	return changed
}

// stated returns a job's stated run time, or 0 if it has none that can be believed.
func (f *fair) stated(j *job) int64 {
	if f.q.Now < j.team.doubtedUntil {
		return 0
	}
	return min(max(j.LimitSeconds, 0), year)
}

// overrun returns the age from which a job's stated run time is false. Pods take a while to start and to stop.
func overrun(j *job) int64 {
	limit := min(j.LimitSeconds, year)
	return limit + limit/4 + 5*sdk.Minute
}

func (f *fair) checkLimit(j *job, age int64) {
	if j.LimitSeconds <= 0 || age < overrun(j) {
		return
	}
	believed := f.q.Now >= j.team.doubtedUntil
	j.team.doubtedUntil = f.q.Now + distrust
	if believed {
		f.outdate(j.team)
	}
}

// order decides a waiting job's place.
func (f *fair) order(j *job) {
	seconds, fill, reason := j.kind().likely, j.kind().fill, ""
	if stated := f.stated(j); stated > 0 {
		seconds, fill = stated, stated
	}
	// Putting a workload back helps those that can run beside each other meanwhile. Among workloads that each need the whole
	// cluster, it would only skew the teams' shares.
	rest := max(1-float64(j.GpuMilli)/float64(max(f.q.GpuMilli, 1)), 0)
	j.sizeDelay = int64(rest * min(delayPerCardSecond*float64(j.GpuMilli)/1000*float64(seconds), maxSizeDelay))
	switch {
	case j.team.rivalled && j.team.delay >= max(j.sizeDelay, sdk.Minute):
		reason = "put back because its team has used much lately"
	case j.sizeDelay >= sdk.Minute:
		reason = "put back for workloads that are likely to take less card time"
	}
	d := f.q.Edit(j.Workload)
	d.Key, d.FillSeconds, d.Reason = float64(j.Arrival+j.team.delay+j.sizeDelay), fill, reason
	if j.lane != nil {
		f.takeTurn(j)
		j.lane.describe(j, d)
	}
}

// expectEnd decides when a running job is likely to end, and when to think again.
func (f *fair) expectEnd(j *job) {
	now, k := f.q.Now, j.kind()
	age := max(now-j.Start, 0)
	if j.checkAt != 0 {
		k.count(int(j.band), -1)
	}
	j.band = int8(band(age))
	k.count(int(j.band), 1)
	f.checkLimit(j, age)
	next, seconds := max(int64(2)<<j.band, firstCheck, age+age/8), f.stated(j)
	if seconds > 0 && age < overrun(j) {
		next = min(next, overrun(j))
	} else {
		k.fit(now)
		seconds = k.quantile(age, endChance)
	}
	j.checkAt = j.Start + next
	f.checks.put(j)
	f.q.Edit(j.Workload).ExpectedEnd = j.Start + seconds
}

// outdate has a team's waiting jobs ordered anew.
func (f *fair) outdate(t *team) {
	for w := range f.q.WaitingOf(f.q.Team(t.name)) {
		if j := f.jobs[w.Id]; j != nil && !j.outdated {
			j.outdated, f.outdated = true, append(f.outdated, j)
		}
	}
}

// doChores renews keys and expected ends. Expected ends matter only to a search for room, so they ask for no call of their own.
func (f *fair) doChores() {
	if f.choresAt != f.q.Now {
		f.choresAt, f.chores = f.q.Now, choresPerSecond
	}
	for ; f.chores > 0 && len(f.outdated) > 0; f.chores-- {
		j := f.outdated[0]
		f.outdated[0] = nil
		f.outdated, j.outdated = f.outdated[1:], false
		if j.waits {
			f.order(j)
		}
	}
	for ; f.chores > 0 && f.checks.Len() > 0 && f.checks.first().checkAt <= f.q.Now; f.chores-- {
		f.expectEnd(f.checks.first())
	}
}
