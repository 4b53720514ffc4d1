package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func (p *plugin) reclaim(eviction *sdk.Eviction) (victims sdk.Victims) {
	q := p.quotas[eviction.Claim.Pod.Quota]
	if q == nil || q.unshared {
		return victims
	}
	p.suppose(eviction.Claim)
	asks := q.asks(nil, eviction.Claim.Pod)
	if len(eviction.Candidates)+len(eviction.Lacking) == 0 {
		victims.Entitled = slices.ContainsFunc(asks, p.isOwed)
		p.forget()
		return victims
	}
	r := reclamation{plugin: p, claimant: q, lacking: eviction.Lacking, reach: q, taken: map[*share]int64{}}
	asks = slices.DeleteFunc(asks, func(a ask) bool { return !slices.Contains(r.lacking, a.share.resource) })
	for more := true; more && p.withinFloors(asks); more = climb(asks) {
		r.reach = r.reach.parent
	}
	// Only pods that really run can keep a victim's quota at its floor.
	p.forget()
	if victims.Entitled = r.reach != q; !victims.Entitled {
		return victims
	}
	for _, i := range leastImportantFirst(eviction.Candidates) {
		alone, together := r.consider(eviction.Candidates[i])
		if alone {
			victims.Eligible = append(victims.Eligible, i)
		}
		if together {
			victims.Chosen = append(victims.Chosen, i)
		}
	}
	return victims
}

// isOwed reports whether an ask is within its floor while somebody that it could take from is above theirs.
func (p *plugin) isOwed(a ask) bool {
	for s := a.share; s.parent != nil && plus(s.total[used], a.value) <= p.assured(s); s = s.parent {
		if s == a.share && p.hasBorrower(s) || p.hasBorrower(s.parent) {
			return true
		}
		if s.parent.pods().used > 0 && s.parent.total[used] > p.assured(s.parent) {
			return true
		}
	}
	return false
}

func (p *plugin) hasBorrower(s *share) bool {
	scaledTo := p.assuredScaling(s)
	return slices.ContainsFunc(s.children, func(child *share) bool { return child.total[used] > child.floor(child.minScaledTo(scaledTo)) })
}

// withinFloors judges asks for lacking resources. Several resources stand for the same cards, so a min for one of
// them speaks for those that have none.
func (p *plugin) withinFloors(asks []ask) bool {
	var statedDevice, unstatedDevice bool
	for _, a := range asks {
		within, device := a.need() <= p.assured(a.share), isDevice(a.share.resource)
		switch {
		case within:
			statedDevice = statedDevice || device
		case device && !a.share.hasMin:
			unstatedDevice = true
		default:
			return false
		}
	}
	return len(asks) > 0 && (statedDevice || !unstatedDevice)
}

// A reclamation picks the victims for one claim on one node.
type reclamation struct {
	plugin   *plugin
	claimant *quota
	lacking  []string
	// reach is the highest ancestor under which the claimant may take: all between the two are within their floors.
	reach *quota
	taken map[*share]int64
}

// consider reports whether a pod may be taken alone, and together with those taken so far. If so, it is taken.
func (r *reclamation) consider(pod *sdk.QuotaPod) (alone, together bool) {
	q := r.plugin.quotas[pod.Quota]
	switch {
	case q == r.claimant:
		return false, false
	case pod.Leaving:
		return true, true
	case q == nil || q.unshared || pod.NonPreemptible:
		return false, false
	}
	common := r.commonAncestor(q)
	if common == nil {
		return false, false
	}
	var losses []ask
	helps := false
	together = true
	for _, a := range q.asks(nil, pod) {
		lacking := slices.Contains(r.lacking, a.share.resource)
		if !lacking && !isDevice(a.share.resource) {
			continue
		}
		helps = helps || lacking
		for s := a.share; ; s = s.parent {
			borrowed := minus(s.total[staying], r.plugin.assured(s))
			if a.value > borrowed {
				return false, false
			}
			together = together && a.value <= borrowed-r.taken[s]
			if s.quota == common || s.parent.quota == common {
				break
			}
		}
		losses = append(losses, a)
	}
	if helps && together {
		for _, a := range losses {
			for s := a.share; s != nil; s = s.parent {
				r.taken[s] = plus(r.taken[s], a.value)
			}
		}
	}
	return helps, helps && together
}

// commonAncestor returns the lowest quota that is or holds both q and the claimant, if it is within reach.
func (r *reclamation) commonAncestor(q *quota) *quota {
	for ; q != nil && !q.unshared; q = q.parent {
		for above := r.claimant; above != r.reach.parent; above = above.parent {
			if above == q {
				return q
			}
		}
	}
	return nil
}
