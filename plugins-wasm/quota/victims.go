package main

import (
	"cmp"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func (p *plugin) Victims(eviction *sdk.Eviction) sdk.Victims {
	if eviction.Purpose == sdk.PurposeRevoke {
		return p.revoke(eviction.Candidates)
	}
	if eviction.Claim.GetPod() == nil {
		return sdk.Victims{}
	}
	switch eviction.Purpose {
	case sdk.PurposePreempt:
		return p.preempt(eviction)
	case sdk.PurposeReclaim:
		return p.reclaim(eviction)
	default:
		return sdk.Victims{}
	}
}

// leastImportantFirst returns the positions of pods: those that are going anyway, then by lower priority, then by
// later start.
func leastImportantFirst(pods []*sdk.QuotaPod) []uint32 {
	order := make([]uint32, len(pods))
	for i := range order {
		order[i] = uint32(i)
	}
	slices.SortFunc(order, func(i, j uint32) int {
		a, b := pods[i], pods[j]
		switch {
		case a.Leaving && !b.Leaving:
			return -1
		case b.Leaving && !a.Leaving:
			return 1
		case a.Priority != b.Priority:
			return cmp.Compare(a.Priority, b.Priority)
		case a.StartTime != b.StartTime:
			return cmp.Compare(cmp.Or(b.StartTime, unlimited), cmp.Or(a.StartTime, unlimited))
		default:
			return cmp.Compare(i, j)
		}
	})
	return order
}

func (p *plugin) preempt(eviction *sdk.Eviction) sdk.Victims {
	pod := eviction.Claim.Pod
	// Without quotas every pod is in the default one, and must still be able to preempt for room on a node.
	if q := p.quotas[pod.Quota]; q != nil && q.isDefault && eviction.Refused && p.config.DisableDefaultQuotaPreemption {
		return sdk.Victims{}
	}
	eligible := slices.DeleteFunc(leastImportantFirst(eviction.Candidates), func(i uint32) bool {
		candidate := eviction.Candidates[i]
		return candidate.Quota != pod.Quota || candidate.Priority >= pod.Priority || candidate.NonPreemptible
	})
	return sdk.Victims{Eligible: eligible, Chosen: eligible}
}

func (p *plugin) revoke(candidates []*sdk.QuotaPod) (victims sdk.Victims) {
	if len(candidates) == 0 || p.quotas[candidates[0].Quota] == nil {
		return victims
	}
	q := p.quotas[candidates[0].Quota]
	// What is still to be freed of each over-used resource. It is negative once more than enough is.
	var excess []amount
	for _, s := range q.shares {
		if value := p.excess(s); value > 0 {
			excess = append(excess, amount{s.resource, value})
		}
	}
	order := leastImportantFirst(candidates)
	secure := p.securePods(q, candidates, order)
	// A pod within a floor for its model would be let in again at once.
	freed := func(pod *sdk.QuotaPod, resource string) (held int64) {
		if resource != allCards || !secure[pod] {
			held, _ = sdk.AmountOf(pod.Amounts, resource)
		}
		return held
	}
	holds := func(pod *sdk.QuotaPod, matters func(held, excess int64) bool) bool {
		return slices.ContainsFunc(excess, func(e amount) bool {
			held := freed(pod, e.resource)
			return held > 0 && matters(held, e.value)
		})
	}
	add := func(pod *sdk.QuotaPod, sign int64) {
		for i := range excess {
			excess[i].value += sign * freed(pod, excess[i].resource)
		}
	}
	var taken []uint32
	for _, i := range order {
		pod := candidates[i]
		if pod.Quota != q.name || pod.NonPreemptible || pod.Leaving || !holds(pod, func(_, _ int64) bool { return true }) {
			continue
		}
		victims.Eligible = append(victims.Eligible, i)
		if holds(pod, func(_, excess int64) bool { return excess > 0 }) {
			taken = append(taken, i)
			add(pod, -1)
		}
	}
	for _, i := range slices.Backward(taken) {
		if holds(candidates[i], func(held, excess int64) bool { return excess > -held }) {
			victims.Chosen = append(victims.Chosen, i)
		} else {
			add(candidates[i], 1)
		}
	}
	slices.Reverse(victims.Chosen)
	return victims
}
