package replay

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// Intervals is how many equal parts of the trace's period a result describes.
const Intervals = 100

const secondsPerHour = 3600

// A Result is one policy's replay. Allocation and card hours count within the trace's own period, so that they can
// be compared between policies, and leave out the runs that ended in an eviction.
type Result struct {
	Queue  string `json:"queue"`
	Policy string `json:"policy"`
	Outcome
	// Allocation is the mean percentage of the cluster's GPU.
	Allocation float64 `json:"allocation"`
	// LostCardHours is what evicted jobs had run for.
	LostCardHours float64  `json:"lostCardHours"`
	Violations    int      `json:"violations"`
	Examples      []string `json:"violationExamples,omitempty"`
	// Moves is nil unless the jobs consent to them.
	Moves *Moves `json:"moves,omitempty"`
	// A job list has teams, and a pod list quotas.
	Teams    []Tenant   `json:"teams,omitempty"`
	Quotas   []Tenant   `json:"quotas,omitempty"`
	Sizes    []Size     `json:"sizes"`
	Timeline []Interval `json:"timeline"`

	runs []run
}

// Moves is what gathering free cards has cost.
type Moves struct {
	// Pods were moved for so many jobs.
	Pods int `json:"pods"`
	For  int `json:"forJobs"`
	// LostCardHours is the movers' part of the result's, and WaitSeconds how long they all waited to run again.
	LostCardHours float64 `json:"lostCardHours"`
	WaitSeconds   int64   `json:"waitSeconds"`
}

// count does nothing for nil.
func (m *Moves) count(j *job) {
	if m == nil {
		return
	}
	m.Pods += j.moves
	if j.helped {
		m.For++
	}
}

// An Outcome is what became of some jobs. All but Pods counts jobs.
type Outcome struct {
	Jobs    int   `json:"jobs"`
	Pods    int64 `json:"pods"`
	Started int   `json:"started"`
	// TimedOut were ended at their stated run time.
	TimedOut    int     `json:"timedOut"`
	Preemptions int     `json:"preemptions"`
	CardHours   float64 `json:"cardHours"`
	Wait        Wait    `json:"waitSeconds"`
}

// Wait describes each job's whole time in the queue, whether or not it started.
type Wait struct {
	Mean float64 `json:"mean"`
	P50  int64   `json:"p50"`
	P95  int64   `json:"p95"`
	Max  int64   `json:"max"`
}

// A Tenant is the jobs of one team, quota or class of service.
type Tenant struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	// Enforced is false if it has no quota.
	Enforced bool `json:"enforced"`
	Outcome
	// Share is its percentage of all card hours.
	Share float64 `json:"share"`
}

// A Size is the jobs that ask for a range of cards, over all their pods.
type Size struct {
	Name     string `json:"name"`
	MinCards int64  `json:"minCards"`
	MaxCards int64  `json:"maxCards"`
	Outcome
}

// sizeOf returns the range that a demand is in: 0, 1, 2 to 4, and from there up to each power of two. A share counts as a card.
func sizeOf(milli int64) Size {
	cards := (milli + workload.WholeCard - 1) / workload.WholeCard
	if cards <= 1 {
		return Size{Name: fmt.Sprint(cards), MinCards: cards, MaxCards: cards}
	}
	least, most := int64(2), int64(4)
	if cards > most {
		most = 1 << bits.Len64(uint64(cards-1))
		least = most/2 + 1
	}
	return Size{Name: fmt.Sprintf("%d-%d", least, most), MinCards: least, MaxCards: most}
}

// An Interval holds means over time, from the second at which it starts.
type Interval struct {
	Second     float64 `json:"second"`
	Allocation float64 `json:"allocation"`
	Waiting    float64 `json:"waiting"`
}

// books adds up the spans for which jobs ran and waited. Every sum is of whole numbers, and so is the same in any order.
type books struct {
	start, end, capacity int64
	// These are in hundredths of a second, so that each interval is as long as the period is in seconds.
	allocated, waiting [Intervals]float64
	lost               float64
	moves              *Moves
	ofTeams            bool
	runs               []run
}

func newBooks(timeline *workload.Timeline) *books {
	return &books{start: timeline.Start, end: max(timeline.End, timeline.Start+1), capacity: timeline.Cards() * workload.WholeCard, ofTeams: timeline.OfJobs}
}

// waited books a job's waiting up to now.
func (b *books) waited(j *job, now int64) {
	j.waited += now - j.since
	if j.moving {
		b.moves.WaitSeconds += now - j.since
	}
	b.add(&b.waiting, 1, j.since, now)
}

// ran books a job's running up to now.
func (b *books) ran(j *job, now int64, how ending) {
	if how == evicted {
		b.lost += float64(j.milli) * float64(now-j.since)
		if j.moving {
			b.moves.LostCardHours += cardHours(float64(j.milli) * float64(now-j.since))
		}
		return
	}
	j.milliSeconds += float64(j.milli) * float64(min(now, b.end)-min(j.since, b.end))
	b.add(&b.allocated, float64(j.milli), j.since, now)
}

func (b *books) add(series *[Intervals]float64, weight float64, since, now int64) {
	length, from, to := b.end-b.start, (since-b.start)*Intervals, (now-b.start)*Intervals
	for i := from / length; i < Intervals && i*length < to; i++ {
		series[i] += weight * float64(min(to, (i+1)*length)-max(from, i*length))
	}
}

func cardHours(milliSeconds float64) float64 {
	return milliSeconds / workload.WholeCard / secondsPerHour
}

func (b *books) result(jobs []*job, violations []string) Result {
	const mostExamples = 5
	r := Result{
		Outcome: outcome(jobs), LostCardHours: cardHours(b.lost), Moves: b.moves, runs: b.runs,
		Violations: len(violations), Examples: violations[:min(len(violations), mostExamples)],
	}
	tenants, sizes, all := map[string][]*job{}, map[int64][]*job{}, 0.0
	for _, j := range jobs {
		r.Moves.count(j)
		size := sizeOf(j.milli).MaxCards
		tenants[j.Tenant], sizes[size], all = append(tenants[j.Tenant], j), append(sizes[size], j), all+j.milliSeconds
	}
	for _, name := range slices.Sorted(maps.Keys(tenants)) {
		first := tenants[name][0]
		t := Tenant{Name: name, Namespace: first.Namespace, Enforced: first.Quota != "", Outcome: outcome(tenants[name])}
		t.Share = 100 * work(tenants[name]) / max(all, 1)
		r.Quotas = append(r.Quotas, t)
	}
	if b.ofTeams {
		r.Teams, r.Quotas = r.Quotas, nil
	}
	for _, cards := range slices.Sorted(maps.Keys(sizes)) {
		size := sizeOf(sizes[cards][0].milli)
		size.Outcome = outcome(sizes[cards])
		r.Sizes = append(r.Sizes, size)
	}
	length, capacity := float64(b.end-b.start), float64(max(b.capacity, 1))
	r.Allocation = 100 * all / length / capacity
	for i := range Intervals {
		r.Timeline = append(r.Timeline, Interval{
			Second: float64(b.start) + float64(i)*length/Intervals, Allocation: 100 * b.allocated[i] / length / capacity, Waiting: b.waiting[i] / length,
		})
	}
	return r
}

func work(jobs []*job) (milliSeconds float64) {
	for _, j := range jobs {
		milliSeconds += j.milliSeconds
	}
	return milliSeconds
}

func outcome(jobs []*job) Outcome {
	o, waits, sum := Outcome{Jobs: len(jobs), CardHours: cardHours(work(jobs))}, make([]int64, len(jobs)), 0.0
	for i, j := range jobs {
		if j.started {
			o.Started++
		}
		if j.timedOut {
			o.TimedOut++
		}
		o.Pods += j.Pods
		waits[i], sum, o.Preemptions = j.waited, sum+float64(j.waited), o.Preemptions+j.evictions-j.moves
	}
	slices.Sort(waits)
	rank := func(percent int) int64 { return waits[(len(waits)*percent+99)/100-1] }
	o.Wait = Wait{Mean: sum / float64(len(jobs)), P50: rank(50), P95: rank(95), Max: rank(100)}
	return o
}
