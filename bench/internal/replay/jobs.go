package replay

import (
	"cmp"
	"slices"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// A job is a row of the trace. It gets a new pod after each eviction.
type job struct {
	workload.Life
	pod   workload.Pod
	row   int
	milli int64
	// refusal is shared by the jobs that look alike.
	refusal *refusal

	// tried is about its current pod.
	tried, started bool
	// host is nil unless it runs.
	host *host
	// since is when it began to run or to wait.
	since, waited int64
	evictions     int
}

// A refusal is when the scheduler last refused a kind of job.
type refusal struct {
	era int
	// vacated is how many of the vacated nodes are known to have no room for it.
	vacated int
}

// newJobs returns the jobs in the order of arrival.
func newJobs(timeline *workload.Timeline, w *workload.Workload) []*job {
	type shape struct {
		size     workload.TracePod
		quota    string
		priority int32
	}
	jobs, refusals := make([]*job, len(w.Pods)), map[shape]*refusal{}
	for i, life := range timeline.Lives {
		key := shape{timeline.Pods[i], life.Quota, life.Priority}
		if key.size.Name = ""; refusals[key] == nil {
			refusals[key] = &refusal{}
		}
		jobs[i] = &job{Life: life, pod: w.Pods[i], row: i, milli: key.size.Demand(), refusal: refusals[key]}
		jobs[i].pod.Quota = life.Quota
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(a.Arrives, b.Arrives) })
	return jobs
}
