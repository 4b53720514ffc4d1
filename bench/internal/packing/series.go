package packing

import (
	"slices"
	"time"
)

// A Stage is how a cluster stands, in percent of its GPU.
type Stage struct {
	Allocated float64
	// Lost is idle although the pods that have arrived asked for it.
	Lost float64
}

// Stages returns the mean over the seeds for each percentage of demand from 0 on, after the last pod within it.
func (r Result) Stages() []Stage {
	stages, scale := make([]Stage, finalPercent+1), 100/float64(r.capacity)/float64(len(r.Runs))
	for _, run := range r.Runs {
		var arrived, placed int64
		rest := run.Placements
		for percent := range stages {
			for ; len(rest) > 0 && 100*(arrived+rest[0].Pod.Demand()) <= int64(percent)*r.capacity; rest = rest[1:] {
				if arrived += rest[0].Pod.Demand(); rest[0].Node != "" {
					placed += rest[0].Pod.Demand()
				}
			}
			stages[percent].Allocated += scale * float64(placed)
			stages[percent].Lost += scale * float64(min(arrived, r.capacity)-placed)
		}
	}
	return stages
}

// Latencies returns those of all seeds, sorted.
func (r Result) Latencies() (all []time.Duration) {
	for _, run := range r.Runs {
		all = append(all, run.latencies...)
	}
	slices.Sort(all)
	return all
}
