package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const (
	// Kept room idles while it drains. So beyond quickDrain, a workload first waits patiencePerDrain times as long as that.
	patiencePerDrain = 2
	quickDrain       = 10 * sdk.Minute
	// Nor may kept room undo the order. A workload also waits patiencePerDelay times its size delay, unless the drain is short:
	// the delay counts up to delayPerDrain times the drain beyond a minute.
	patiencePerDelay, delayPerDrain = 6, 200
	// The bound on patience falls as more workloads state their run times, since kept room can then be lent.
	maxPatience, maxStatedPatience = 60 * sdk.Hour, 40 * sdk.Hour
	// Room is first kept for holdPerDrain times its expected drain.
	holdPerDrain = 6
	// maxWatched bounds the workloads for which the host looks for room, and watchedPerPool those of one pool.
	maxWatched, watchedPerPool = 48, 6
	// poolsPerCall bounds the pools that are seen to because their time has come.
	poolsPerCall = 64
	// A group that holds room goes this far ahead, so that it is the first to be offered room elsewhere too.
	headStart = 10 * year
)

type reservations struct {
	pools map[uint64]*pool
	// agenda holds the pools, by when they are next seen to.
	agenda line[pool]
	// watched counts the lanes whose stage is estimating or holding.
	watched int
}

// A pool is the workloads that wait for the same room.
type pool struct {
	id       uint64
	lanes    []*lane
	due      int64
	position int32
}

// A lane is a pool's workloads of one priority and size class. They would start in order by themselves, so only the first
// needs room kept from those of other lanes.
type lane struct {
	pool     *pool
	priority int32
	class    int8
	jobs     line[job]

	// head is the job that the stage is about, or nil if the stage is idle.
	head  *job
	stage stage
	// asked is when the host was last told to look, by a change of review. lookAt is when it is next, which also renews
	// kept room before the host gives it up after a day.
	asked, lookAt int64
	review        uint32
	// drain is how long the room was then expected to take to come free.
	drain int64
	// paused stops the estimates until the next look. The host would renew a group's whenever one of its pods fits.
	paused bool
	// While holding, the room is kept from heldAt to keepUntil, and lent until lendUntil.
	heldAt, keepUntil, lendUntil int64
	// failures counts how often in a row room was kept in vain. None is kept until restUntil.
	failures  int
	restUntil int64
}

type stage int8

const (
	idle stage = iota
	estimating
	holding
)

func newReservations() reservations {
	return reservations{pools: map[uint64]*pool{}, agenda: line[pool]{
		before:   func(a, b *pool) bool { return a.due < b.due || a.due == b.due && a.id < b.id },
		position: func(p *pool) *int32 { return &p.position },
	}}
}

func earlierTurn(a, b *job) bool { return a.turn < b.turn || a.turn == b.turn && a.Id < b.Id }

// changeLane puts a job in the lane where it now belongs, if any.
func (f *fair) changeLane(j *job) {
	wantsRoom := j.Obstacle == sdk.ObstacleRoom
	fits := func(l *lane) bool { return l.pool.id == j.Pool && l.priority == j.Priority && l.class == j.class }
	if j.lane != nil && (!wantsRoom || !fits(j.lane)) {
		f.leaveLane(j)
	}
	if j.lane != nil || !wantsRoom {
		return
	}
	p := f.pools[j.Pool]
	if p == nil {
		p = &pool{id: j.Pool}
		f.pools[j.Pool] = p
	}
	if i := slices.IndexFunc(p.lanes, fits); i >= 0 {
		j.lane = p.lanes[i]
		return
	}
	j.lane = &lane{pool: p, priority: j.Priority, class: j.class, jobs: line[job]{
		before: earlierTurn, position: func(j *job) *int32 { return &j.lanePosition },
	}}
	p.lanes = append(p.lanes, j.lane)
}

// takeTurn gives a job its place in its lane.
func (f *fair) takeTurn(j *job) {
	l := j.lane
	j.turn = max(j.Arrival, j.requeued) + j.team.delay
	if j.Runs() {
		j.turn -= headStart
	}
	wasFirst := l.jobs.first() == j
	l.jobs.put(j)
	if wasFirst || l.jobs.first() == j {
		f.schedule(l.pool, 0)
	}
}

func (f *fair) leaveLane(j *job) {
	l := j.lane
	if l == nil {
		return
	}
	p, wasFirst := l.pool, l.jobs.first() == j
	if l.head == j {
		if l.stage == holding && j.Runs() {
			l.failures = 0
		}
		l.head, l.stage = nil, idle
		f.watched--
		wasFirst = true
	}
	l.jobs.remove(j)
	j.lane = nil
	if l.jobs.Len() == 0 {
		p.lanes = slices.DeleteFunc(p.lanes, func(other *lane) bool { return other == l })
	}
	if len(p.lanes) == 0 {
		f.agenda.remove(p)
		delete(f.pools, p.id)
	} else if wasFirst {
		f.schedule(p, 0)
	}
}

func (f *fair) schedule(p *pool, due int64) {
	p.due = due
	f.agenda.put(p)
}

// describe adds what the lane has decided to a job's decision.
func (l *lane) describe(j *job, d *sdk.Decision) {
	d.Keep, d.Review, d.KeepUntil, d.LendUntil = sdk.KeepNothing, 0, 0, 0
	switch {
	case l.head == j && l.stage == estimating:
		d.Reason = "room will be kept for it if it waits much longer"
		if !l.paused {
			d.Keep, d.Review = sdk.KeepEstimate, l.review
		}
	case l.head == j:
		d.Keep, d.Review, d.Reason = sdk.KeepRoom, l.review, "room is kept for it"
		d.KeepUntil, d.LendUntil = l.keepUntil, l.lendUntil
		if j.Pods > 1 {
			d.Key = float64(j.turn - headStart)
		}
	case l.restUntil != 0 && l.jobs.first() == j:
		d.Reason = "the room that was kept did not come free; it will be kept again later"
	}
}

// reserve sees to the pools that have changed or whose time has come.
func (f *fair) reserve() {
	for range poolsPerCall + len(f.q.Changed) {
		p := f.agenda.first()
		if p == nil || p.due > f.q.Now {
			break
		}
		f.schedule(p, max(f.attend(p), f.q.Now+1))
	}
	if p := f.agenda.first(); p != nil && p.due < math.MaxInt64 {
		f.q.AskAt(p.due)
	}
}

// attend moves each lane of a pool on, and returns when to do so next.
func (f *fair) attend(p *pool) int64 {
	now := f.q.Now
	slices.SortFunc(p.lanes, func(a, b *lane) int {
		x, y := a.jobs.first(), b.jobs.first()
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(x.turn, y.turn), cmp.Compare(x.Id, y.Id))
	})
	for _, l := range p.lanes {
		if l.stage == holding && now >= l.keepUntil {
			f.giveUp(l)
		} else if l.stage != idle && l.head != l.jobs.first() {
			f.release(l)
		}
	}
	next := int64(math.MaxInt64)
	watched := 0
	for i, l := range p.lanes {
		j := l.jobs.first()
		if from := max(j.Arrival+f.PatienceSeconds, l.restUntil); l.stage == idle && now < from {
			next = min(next, from)
			continue
		}
		if l.stage != holding && watched >= watchedPerPool {
			f.release(l)
			continue
		}
		if l.stage == idle && f.watched >= maxWatched {
			next = min(next, now+max((now-j.Arrival)/4, sdk.Minute))
			continue
		}
		watched++
		next = min(next, f.advance(l, p.lanes[:i]))
	}
	return next
}

// advance moves a lane on whose first job has waited for the least patience, and returns when to do so next.
func (f *fair) advance(l *lane, ahead []*lane) int64 {
	now, j := f.q.Now, l.jobs.first()
	if l.stage == idle {
		l.head, l.stage, l.restUntil, l.lookAt, l.paused = j, estimating, 0, 0, false
		f.watched++
	}
	ready := func() bool { return now >= j.Arrival+f.patience(j, l.drain) && mayHold(l, ahead) }
	if now >= l.lookAt || l.paused && now > l.asked && ready() {
		l.review++
		l.asked, l.lookAt, l.paused = now, now+min(max((now-j.Arrival)/4, sdk.Minute), 6*sdk.Hour), false
	}
	if !l.paused {
		l.drain = min(max(j.ExpectedStart-l.asked, 0), year)
	}
	next := l.lookAt
	switch {
	case l.stage == holding:
		// Lending never goes on for longer than was first expected, or one overrun after another could put the holder off.
		l.lendUntil = min(l.lendUntil, j.ExpectedStart)
	case !l.paused && now == l.asked && j.ExpectedStart == 0:
		next = now + 1 // The host's answer takes a moment, and none comes if the time is unknown.
	case !l.paused && ready():
		f.hold(l, l.drain)
	default:
		l.paused = j.Pods > 1
		if due := j.Arrival + f.patience(j, l.drain); due > now || mayHold(l, ahead) {
			next = min(next, due)
		}
	}
	if l.stage == holding {
		next = min(next, l.keepUntil)
	}
	f.order(j)
	return next
}

// patience returns for how long a job must have waited before room is kept that takes so long to drain.
func (f *fair) patience(j *job, drain int64) int64 {
	if j.Runs() {
		return f.PatienceSeconds // Its other members idle meanwhile.
	}
	forSize := patiencePerDelay * min(j.sizeDelay, delayPerDrain*max(drain-sdk.Minute, 0))
	most := maxPatience - (maxPatience-maxStatedPatience)*int64(f.statedRunning)/int64(max(f.checks.Len(), 1))
	return f.PatienceSeconds + min(forSize+patiencePerDrain*max(drain-quickDrain, 0), most)
}

// mayHold reports whether a lane may have room kept. A pool has one holder at a time, but one of a lower priority is not
// in the way.
func mayHold(l *lane, ahead []*lane) bool {
	holds := func(other *lane) bool { return other.stage == holding && other.priority >= l.priority }
	// Otherwise a team could take more than its share by asking for it in large pieces.
	owed := func(other *lane) bool {
		return other.priority == l.priority && other.class < l.class && other.restUntil == 0 &&
			other.jobs.first().team.delay < l.head.team.delay
	}
	return !slices.ContainsFunc(l.pool.lanes, holds) && !slices.ContainsFunc(ahead, owed)
}

// hold keeps room. After each failure it does so for twice as long, so that it comes to outlast any workload that ends.
func (f *fair) hold(l *lane, drain int64) {
	now := f.q.Now
	l.stage, l.heldAt = holding, now
	l.keepUntil = now + min(max(holdPerDrain*drain, 2*f.PatienceSeconds, 2*sdk.Minute), 2*sdk.Day)<<min(l.failures, 16)
	l.lendUntil = 0
	if l.failures == 0 {
		l.lendUntil = l.head.ExpectedStart
	}
}

// giveUp frees room that did not drain. The rests grow faster than the holds, so ever less of the time is idled away.
func (f *fair) giveUp(l *lane) {
	j := l.head
	l.failures++
	l.restUntil = f.q.Now + (l.keepUntil-l.heldAt)*int64(l.failures*l.failures)/2
	if l.failures > 2 {
		j.requeued = f.q.Now // Another of the lane may fit where this one does not.
	}
	f.release(l)
}

func (f *fair) release(l *lane) {
	if j := l.head; j != nil {
		l.head, l.stage = nil, idle
		f.watched--
		f.order(j)
	}
}
