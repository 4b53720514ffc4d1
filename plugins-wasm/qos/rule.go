package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

type rule struct {
	*sdk.QosRule
	position uint32
	metric   *metric
	// samples are those that count, and triggering those that have been high for long enough.
	samples, triggering []*sdk.Sample
	status              sdk.RuleStatus
}

func newRule(query *sdk.QosQuery, position int) *rule {
	given := query.Rules[position]
	r := &rule{QosRule: given, position: uint32(position), metric: findMetric(given.Metric), samples: given.Samples}
	// A throttled pod waits for the CPU because it is throttled. Counting that would keep it throttled for ever.
	if r.metric.about == sufferer && (r.Throttles || r.Evicts) {
		candidates := make(map[string]bool, len(r.Candidates))
		for _, i := range r.Candidates {
			candidates[query.Pods[i].Uid] = true
		}
		r.samples = filter(r.samples, func(s *sdk.Sample) bool { return !candidates[s.PodUid] })
	}
	return r
}

// key changes with the metric, since counts of one say nothing of another.
func (r *rule) key() string { return r.Name + " " + r.Metric }

func (r *rule) blind() bool { return len(r.samples) == 0 }

func (r *rule) allows(pod int) bool {
	_, found := slices.BinarySearch(r.Candidates, uint32(pod))
	return found
}

// A target is what a sample is held against: the whole node, one card, or one pod on one card.
type target struct{ cardID, podUID string }

func (m *metric) target(sample *sdk.Sample) target {
	switch m.about {
	case card:
		return target{cardID: sample.CardId}
	case offender:
		return target{sample.CardId, sample.PodUid}
	default:
		return target{}
	}
}

// count takes in the rule's samples and sets its status. Each target has its own run of high samples, so that
// brief peaks of different pods or cards do not add up. Counts stop at their thresholds: a steady node's state
// then stays the same, and is not written again.
func (r *rule) count(before counters) counters {
	if r.blind() {
		return before
	}
	after := counters{high: map[target]uint32{}}
	for _, sample := range filter(r.samples, r.High) {
		t := r.metric.target(sample)
		after.high[t] = min(before.high[t], r.AvoidanceThreshold-1) + 1
		if after.high[t] == r.AvoidanceThreshold {
			r.status, r.triggering = sdk.RuleTriggered, append(r.triggering, sample)
		}
	}
	if len(after.high) == 0 {
		if after.low = min(before.low, r.RestoreThreshold-1) + 1; after.low == r.RestoreThreshold {
			r.status = sdk.RuleRestored
		}
	}
	return after
}
