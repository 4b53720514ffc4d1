package main

import (
	"slices"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A card counts twice: among all cards, and among those of its model. Each is divided on its own, so a guarantee of either
// would be worth nothing if the other's division could refuse it. Hence a pod within a floor of one is excused from the
// runtime of the other. Where two guarantees meet, that of the model wins, since the other can be met with other cards.
const allCards = "inlay.dev/gpu-milli"

func (s *share) isModel() bool { return strings.HasPrefix(s.resource, allCards+".") }

func (s *share) isCards() bool { return s.resource == allCards || s.isModel() }

func cardsOf(pod *sdk.QuotaPod) int64 {
	milli, _ := sdk.AmountOf(pod.Amounts, allCards)
	return milli
}

// isAssured reports whether an ask is within the floor of its share or of an ancestor.
func (p *plugin) isAssured(a ask) bool {
	for ; a.share.parent != nil; a.share = a.share.parent {
		if a.need() <= p.assured(a.share) {
			return true
		}
	}
	return false
}

// judge is check for one of a pod's asks, in the light of the others.
func (p *plugin) judge(a ask, asks []ask, pod *sdk.QuotaPod) sdk.Refusal {
	refusal := p.check(a)
	if refusal == sdk.RefusalNone || !a.share.isCards() {
		return refusal
	}
	var covered int64
	for _, other := range asks {
		if other.share != a.share && other.share.isCards() && p.isAssured(other) && p.check(other) == sdk.RefusalNone {
			covered = plus(covered, other.value)
		}
	}
	if covered < max(cardsOf(pod), a.value) {
		return refusal
	}
	for above := a.share; above != nil; above = above.parent {
		if plus(above.total[used], a.value) > above.max {
			return sdk.RefusalLimit
		}
	}
	if a.share.isModel() && a.need() > p.unpromised(a.share) {
		return sdk.RefusalShare
	}
	return sdk.RefusalNone
}

// unpromised returns what is left for a share once all others have as much of their floors as they want.
func (p *plugin) unpromised(s *share) int64 {
	if s.parent == nil {
		return p.runtime(s)
	}
	p.stakeOut(s.parent)
	return minus(p.unpromised(s.parent), minus(s.parent.division.bases.clamped(), s.stake.base))
}

// isTooMuchToPin reports whether an ask is too much for a pod that can never be taken. Without a min for a model, such a
// pod gets only cards that are nobody's min.
func (p *plugin) isTooMuchToPin(a ask) bool {
	for s := a.share; a.share.isModel() && !s.hasMin && s.parent != nil; s = s.parent {
		if s.parent.division.mins == (wide{}) {
			continue
		}
		pinned := a.value
		for _, child := range s.parent.children {
			pinned = plus(pinned, max(child.min, child.total[nonPreemptibleUsed]))
		}
		if pinned > p.assured(s.parent) {
			return true
		}
	}
	return a.passesMin()
}

// The ranks of claims. A pod that takes what is promised to others may have to give it back.
const (
	withinOwnMin = iota
	promisedToNobody
	promisedToOthers
)

func (p *plugin) Rank(claim *sdk.Claim) uint32 {
	rank, q := uint32(promisedToNobody), p.quotas[claim.Pod.GetQuota()]
	if q == nil || !slices.ContainsFunc(q.shares, (*share).isModel) {
		return rank
	}
	p.suppose(claim)
	defer p.forget()
	for _, a := range q.asks(nil, claim.Pod) {
		if !a.share.isModel() {
			continue
		}
		if p.isAssured(a) {
			return withinOwnMin
		}
		for s := a.share; s.parent != nil; s = s.parent {
			if (wide{low: uint64(s.min)}).less(s.parent.division.mins) {
				rank = promisedToOthers
			}
		}
	}
	return rank
}

// modelDebtors is debtors for the asks of models, whose floors must cover all of a pod's cards. It also names those models.
func (p *plugin) modelDebtors(asks []ask, cards int64) (parents []*quota, models []string) {
	for more := len(asks) > 0; more; more = climb(asks) {
		var covered int64
		var within []string
		for _, a := range asks {
			if a.need() <= p.assured(a.share) {
				covered, within = plus(covered, a.value), append(within, a.share.resource)
			}
		}
		if covered >= max(cards, 1) {
			parents, models = append(parents, asks[0].share.parent.quota), append(models, within...)
		}
	}
	return parents, models
}

// secure returns how much of what stays in a share is within its floor or an ancestor's.
func (p *plugin) secure(s *share) int64 {
	borrowed := s.total[staying]
	for above := s; above.parent != nil; above = above.parent {
		borrowed = min(borrowed, minus(above.total[staying], p.assured(above)))
	}
	return s.total[staying] - borrowed
}

// excused returns how much a share of cards may keep, whatever its runtime, for the sake of its quota's other floors.
func (p *plugin) excused(s *share) (kept int64) {
	for _, other := range s.quota.shares {
		if other != s && other.isCards() && other.isModel() != s.isModel() {
			kept = plus(kept, p.secure(other))
		}
	}
	if s.isModel() {
		kept = min(kept, p.unpromised(s))
	}
	return min(kept, s.max)
}

// securePods returns those of a quota's pods that its floors for models cover, the most important first.
func (p *plugin) securePods(q *quota, pods []*sdk.QuotaPod, order []uint32) map[*sdk.QuotaPod]bool {
	secure := map[*sdk.QuotaPod]bool{}
	for _, s := range q.shares {
		if !s.isModel() {
			continue
		}
		left := p.secure(s)
		for _, i := range slices.Backward(order) {
			if held, _ := sdk.AmountOf(pods[i].Amounts, s.resource); held > 0 && held <= left && !pods[i].Leaving {
				secure[pods[i]], left = true, left-held
			}
		}
	}
	return secure
}
