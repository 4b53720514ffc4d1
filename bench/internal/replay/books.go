package replay

import (
	"maps"
	"slices"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// Intervals is how many equal parts of the trace's period a result describes.
const Intervals = 100

const secondsPerHour = 3600

// A Result is one policy's replay. Allocation and card hours count within the trace's own period, so that they can
// be compared between policies.
type Result struct {
	Policy string `json:"policy"`
	Outcome
	// Allocation is the mean percentage of the cluster's GPU.
	Allocation float64 `json:"allocation"`
	// LostCardHours is what evicted pods had run for.
	LostCardHours float64    `json:"lostCardHours"`
	Violations    int        `json:"violations"`
	Examples      []string   `json:"violationExamples,omitempty"`
	Quotas        []Tenant   `json:"quotas"`
	Timeline      []Interval `json:"timeline"`
}

// An Outcome is what became of some pods.
type Outcome struct {
	Pods        int     `json:"pods"`
	Started     int     `json:"started"`
	Preemptions int     `json:"preemptions"`
	CardHours   float64 `json:"cardHours"`
	Wait        Wait    `json:"waitSeconds"`
}

// Wait describes each pod's whole time without a node, whether or not it got one.
type Wait struct {
	Mean float64 `json:"mean"`
	P50  int64   `json:"p50"`
	P95  int64   `json:"p95"`
	Max  int64   `json:"max"`
}

// A Tenant is the pods of one quota, or of one class of service.
type Tenant struct {
	Name string `json:"name"`
	// Enforced is false if the name only groups pods.
	Enforced bool `json:"enforced"`
	Outcome
	// Share is its percentage of all card hours.
	Share float64 `json:"share"`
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
	milliSeconds       map[string]float64
	lost               float64
}

func newBooks(timeline *workload.Timeline) *books {
	b := &books{start: timeline.Start, end: max(timeline.End, timeline.Start+1), milliSeconds: map[string]float64{}}
	for _, node := range timeline.Nodes {
		b.capacity += node.Cards * workload.WholeCard
	}
	return b
}

// close books a job's running or waiting up to now.
func (b *books) close(j *job, now int64) {
	series, weight := &b.allocated, j.milli
	if j.running {
		b.milliSeconds[j.Tenant] += float64(j.milli * (min(now, b.end) - min(j.since, b.end)))
	} else {
		series, weight, j.waited = &b.waiting, 1, j.waited+now-j.since
	}
	length, from, to := b.end-b.start, (j.since-b.start)*Intervals, (now-b.start)*Intervals
	for i := from / length; i < Intervals && i*length < to; i++ {
		series[i] += float64(weight * (min(to, (i+1)*length) - max(from, i*length)))
	}
}

func (b *books) evicted(j *job, now int64) {
	j.evictions++
	b.lost += float64(j.milli * (now - j.since))
}

func cardHours(milliSeconds float64) float64 {
	return milliSeconds / workload.WholeCard / secondsPerHour
}

func (b *books) result(jobs []*job, violations []string) Result {
	const mostExamples = 5
	r := Result{
		Outcome: outcome(jobs), LostCardHours: cardHours(b.lost),
		Violations: len(violations), Examples: violations[:min(len(violations), mostExamples)],
	}
	tenants, all := map[string][]*job{}, 0.0
	for _, j := range jobs {
		tenants[j.Tenant] = append(tenants[j.Tenant], j)
	}
	names := slices.Sorted(maps.Keys(tenants))
	for _, name := range names {
		all += b.milliSeconds[name]
	}
	for _, name := range names {
		t := Tenant{Name: name, Enforced: tenants[name][0].Quota != "", Outcome: outcome(tenants[name]), Share: 100 * b.milliSeconds[name] / max(all, 1)}
		t.CardHours = cardHours(b.milliSeconds[name])
		r.Quotas = append(r.Quotas, t)
	}
	length, capacity := float64(b.end-b.start), float64(max(b.capacity, 1))
	r.CardHours, r.Allocation = cardHours(all), 100*all/length/capacity
	for i := range Intervals {
		r.Timeline = append(r.Timeline, Interval{
			Second: float64(b.start) + float64(i)*length/Intervals, Allocation: 100 * b.allocated[i] / length / capacity, Waiting: b.waiting[i] / length,
		})
	}
	return r
}

func outcome(jobs []*job) Outcome {
	o, waits, sum := Outcome{Pods: len(jobs)}, make([]int64, len(jobs)), 0.0
	for i, j := range jobs {
		if j.started {
			o.Started++
		}
		waits[i], sum, o.Preemptions = j.waited, sum+float64(j.waited), o.Preemptions+j.evictions
	}
	slices.Sort(waits)
	rank := func(percent int) int64 { return waits[(len(waits)*percent+99)/100-1] }
	o.Wait = Wait{Mean: sum / float64(len(jobs)), P50: rank(50), P95: rank(95), Max: rank(100)}
	return o
}
