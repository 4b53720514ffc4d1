package main

import (
	"math"
	"math/bits"
)

// Run times are counted in bands, each twice as long as the one before: band b is from 2^b seconds up to twice that.
const bands = 24

// Workloads are compared with those of their size class: no card, a share, one card, two, up to four, and so on to over 64.
const sizeClasses = 10

const (
	// memory is how many of its latest runs a history mostly consists of.
	memory = 100.0
	// priorRuns is how many runs of its own a history needs to outweigh the one that it falls back on.
	priorRuns = 2
	// priorHazard is the chance that a run ends before it has doubled its age, where nothing is known.
	priorHazard = 0.3
	// horizon is where a run is cut off for the mean, which the rare run of months would otherwise decide.
	horizon = 1 << 20
	// A workload may run in kept room if fillChance of those like it ended in time, out of at least fillRuns.
	fillChance, fillRuns = 0.95, 20
	// A running workload is expected to end when endChance of those that reached its age had.
	endChance = 0.7
)

func band(seconds int64) int { return min(bits.Len64(uint64(max(seconds, 1)))-1, bands-1) }

func sizeClass(gpuMilli int64) int {
	switch {
	case gpuMilli <= 0:
		return 0
	case gpuMilli < 1000:
		return 1
	}
	return min(2+bits.Len64(uint64(gpuMilli-1)/1000), sizeClasses-1)
}

// A history is how long one kind of workload runs. Short runs end first, so those that have ended would alone paint too
// short a picture. The ones that still run count as having lasted so far, as in a Kaplan-Meier estimate.
type history struct {
	ended   [bands]float32
	running [bands]int32
	// fallback is the whole cluster's history for this size class, or nil if this is that.
	fallback *history

	// hazard is the chance that a run which reaches a band ends in it. It and runs were worked out at the time fitted.
	hazard [bands]float32
	runs   float64
	fitted int64
}

func (h *history) learn(seconds int64) {
	for ; h != nil; h = h.fallback {
		for b := range h.ended {
			h.ended[b] *= float32(1 - 1/memory)
		}
		h.ended[band(seconds)]++
	}
}

func (h *history) count(b int, change int32) {
	for ; h != nil; h = h.fallback {
		h.running[b] += change
	}
}

// fit works the hazards out, at most once a second.
func (h *history) fit(now int64) {
	if h.fitted == now {
		return
	}
	if h.fallback != nil {
		h.fallback.fit(now)
	}
	h.fitted, h.runs = now, 0
	outlasted := 0.0
	for b := bands - 1; b >= 0; b-- {
		prior, ended := priorHazard, float64(h.ended[b])
		if h.fallback != nil {
			prior = float64(h.fallback.hazard[b])
		}
		h.hazard[b] = float32((ended + priorRuns*prior) / (ended + outlasted + priorRuns))
		outlasted += ended + float64(h.running[b])
		h.runs += ended
	}
}

// quantile returns the run time within which a part of the runs that have reached an age end.
func (h *history) quantile(age int64, part float64) int64 {
	left := 1.0
	for b := band(age); b < bands; b++ {
		next := left * float64(1-h.hazard[b])
		if next <= 1-part {
			from := max(int64(1)<<b, age)
			return from + int64(math.Ceil(float64(int64(2)<<b-from)*(left-(1-part))/(left-next)))
		}
		left = next
	}
	return max(1<<bands, 2*age)
}

// mean returns the mean run time, with each cut off at the horizon.
func (h *history) mean() float64 {
	left, sum := 1.0, 0.0
	for b := 0; 1<<b < horizon; b++ {
		next := left * float64(1-h.hazard[b])
		sum += (left + next) / 2 * float64(int64(1)<<b)
		left = next
	}
	return sum
}
