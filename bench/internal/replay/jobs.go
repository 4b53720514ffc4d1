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
	// refusedIn is shared by the jobs that look alike, and holds the era in which one of them was last refused.
	refusedIn *int

	started, running bool
	// since is when it began to run or to wait.
	since, waited int64
	evictions     int
}

// newJobs returns the jobs in the order of arrival.
func newJobs(timeline *workload.Timeline, w *workload.Workload) []*job {
	type shape struct {
		size     workload.TracePod
		quota    string
		priority int32
	}
	jobs, eras := make([]*job, len(w.Pods)), map[shape]*int{}
	for i, life := range timeline.Lives {
		key := shape{timeline.Pods[i], life.Quota, life.Priority}
		if key.size.Name = ""; eras[key] == nil {
			eras[key] = new(int)
		}
		jobs[i] = &job{Life: life, pod: w.Pods[i], row: i, milli: key.size.Demand(), refusedIn: eras[key]}
		jobs[i].pod.Quota = life.Quota
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(a.Arrives, b.Arrives) })
	return jobs
}
