package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func (p *plugin) reclaim(eviction *sdk.Eviction) (victims sdk.Victims) {
	r := p.entitlement(eviction)
	if victims.Entitled = r != nil; r == nil {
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

// A reclamation picks the victims for one claim on one node.
type reclamation struct {
	plugin   *plugin
	claimant *quota
	// wanted names the resources of which the node, or a quota above the claimant, has too little.
	wanted []string
	// These list the ancestors among whose other descendants the claimant may take, for each kind of resource.
	forModels, forDevices, forOthers []*quota
	// models names those of which the claimant has less than a floor.
	models []string
	taken  map[*share]int64
}

// entitlement returns nil if the claim's quota has nothing to take back. What the claim supposes holds only here:
// pods that do not run yet cannot keep a victim's quota at its floor.
func (p *plugin) entitlement(eviction *sdk.Eviction) *reclamation {
	pod := eviction.Claim.Pod
	q := p.quotas[pod.Quota]
	if q == nil || q.unshared {
		return nil
	}
	p.suppose(eviction.Claim)
	defer p.forget()
	asks := q.asks(nil, pod)
	if slices.ContainsFunc(asks, func(a ask) bool {
		return p.judge(a, asks, pod) != sdk.RefusalNone || pod.NonPreemptible && p.isTooMuchToPin(a)
	}) {
		return nil
	}
	r := &reclamation{plugin: p, claimant: q, wanted: slices.Clip(eviction.Lacking)}
	if len(eviction.Candidates)+len(eviction.Lacking) == 0 {
		if !slices.ContainsFunc(asks, p.isOwed) {
			return nil
		}
		return r
	}
	var models, devices, others []ask
	for _, a := range asks {
		if p.isRefusedAbove(a) {
			r.wanted = append(r.wanted, a.share.resource)
		}
		switch {
		case !slices.Contains(r.wanted, a.share.resource):
		case a.share.isModel():
			models = append(models, a)
		case a.isDevice():
			devices = append(devices, a)
		default:
			others = append(others, a)
		}
	}
	r.forDevices, r.forOthers, r.taken = p.debtors(devices), p.debtors(others), map[*share]int64{}
	r.forModels, r.models = p.modelDebtors(models, cardsOf(pod))
	// A min for CPU gives no right to somebody's card.
	if len(r.forModels)+len(r.forDevices) == 0 && (len(models)+len(devices) > 0 || len(r.forOthers) == 0) {
		return nil
	}
	return r
}

func (p *plugin) isRefusedAbove(a ask) bool {
	for asks := []ask{a}; p.config.EnableCheckParentQuota && climb(asks); {
		if p.check(asks[0]) != sdk.RefusalNone {
			return true
		}
	}
	return false
}

// isOwed reports whether an ask is within the floor of its share or an ancestor while a sibling of that one borrows.
func (p *plugin) isOwed(a ask) bool {
	for ; a.share.parent != nil; a.share = a.share.parent {
		if a.need() <= p.assured(a.share) && p.hasBorrower(a.share.parent) {
			return true
		}
	}
	return false
}

func (p *plugin) hasBorrower(s *share) bool {
	if s.pods().used > 0 && s.total[used] > p.assured(s) {
		return true
	}
	scaledTo := p.assuredScaling(s)
	return slices.ContainsFunc(s.children, func(child *share) bool { return child.total[used] > child.floor(child.minScaledTo(scaledTo)) })
}

// debtors returns the parent of each quota, from the asking one upwards, whose floors cover the asks. So a team
// without a min can still take back its department's.
func (p *plugin) debtors(asks []ask) (parents []*quota) {
	for more := len(asks) > 0; more; more = climb(asks) {
		if p.withinFloors(asks) {
			parents = append(parents, asks[0].share.parent.quota)
		}
	}
	return parents
}

// withinFloors lets a min for one resource speak for those that have none: several resources stand for the same cards.
func (p *plugin) withinFloors(asks []ask) (within bool) {
	for _, a := range asks {
		if a.need() <= p.assured(a.share) {
			within = true
		} else if a.share.hasMin {
			return false
		}
	}
	return within
}

// consider reports whether a pod may be taken alone, and together with those taken so far. If so, it is taken. A pod
// may be while its quota is above its floor, however large it is: else a borrower could keep a loan by making it part of
// one large pod.
func (r *reclamation) consider(pod *sdk.QuotaPod) (alone, together bool) {
	q := r.plugin.quotas[pod.Quota]
	switch {
	case q == r.claimant || pod.NonPreemptible:
		return false, false
	case pod.Leaving:
		return true, true
	case q == nil || q.unshared:
		return false, false
	}
	common, losses := commonAncestor(q, r.claimant), q.asks(nil, pod)
	isWanted := func(a ask) bool { return slices.Contains(r.wanted, a.share.resource) }
	isOwed := func(a ask) bool { return slices.Contains(r.models, a.share.resource) }
	var guarded func(ask) bool
	switch {
	// A floor of all cards shields no card of a model that is owed. Two keys may count the same cards, and then both floors do.
	case slices.Contains(r.forModels, common) && slices.ContainsFunc(losses, isOwed):
		guarded = func(a ask) bool { return isOwed(a) || a.share.isModel() && a.value >= cardsOf(pod) }
	// A pod on borrowed cards is a borrower, however little of its quota's CPU and memory is in use.
	case slices.Contains(r.forDevices, common) && slices.ContainsFunc(losses, func(a ask) bool { return a.isDevice() && isWanted(a) }):
		guarded = ask.isDevice
	case slices.Contains(r.forOthers, common) && slices.ContainsFunc(losses, func(a ask) bool { return !a.isDevice() && isWanted(a) }):
		guarded = func(a ask) bool { return a.isDevice() || isWanted(a) }
	default:
		return false, false
	}
	together = true
	for _, a := range losses {
		for s := a.share; guarded(a); s = s.parent {
			borrowed := minus(s.total[staying], r.plugin.assured(s))
			if borrowed == 0 {
				return false, false
			}
			together = together && r.taken[s] < borrowed
			if s.quota == common || s.parent.quota == common {
				break
			}
		}
	}
	for _, a := range losses {
		for s := a.share; together && s != nil; s = s.parent {
			r.taken[s] = plus(r.taken[s], a.value)
		}
	}
	return true, together
}

// commonAncestor returns the lowest quota that is or holds both, or nil if they are in different trees.
func commonAncestor(a, b *quota) *quota {
	for ; a != nil; a = a.parent {
		for above := b; above != nil; above = above.parent {
			if above == a {
				return a
			}
		}
	}
	return nil
}
