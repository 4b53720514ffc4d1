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
	milli int64

	// started is set once it has ever run.
	started, running bool
	// since is when it began to run or to wait.
	since, waited int64
	evictions     int
}

// newJobs returns the jobs in the order of arrival.
func newJobs(timeline *workload.Timeline, w *workload.Workload) []*job {
	jobs := make([]*job, len(w.Pods))
	for i, life := range timeline.Lives {
		jobs[i] = &job{Life: life, pod: w.Pods[i], milli: timeline.Pods[i].Demand()}
		jobs[i].pod.Quota = life.Quota
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(a.Arrives, b.Arrives) })
	return jobs
}
