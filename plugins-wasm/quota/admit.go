package main

import (
	"slices"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A supposition remembers a share's totals from before a claim's with and without.
type supposition struct {
	share *share
	total [figures]int64
}

// suppose applies a claim's with and without until forget is called. Runtimes do not depend on what it changes.
func (p *plugin) suppose(claim *sdk.Claim) {
	for _, pod := range claim.With {
		p.shift(pod, plus)
	}
	for _, pod := range claim.Without {
		p.shift(pod, minus)
	}
}

func (p *plugin) shift(pod *sdk.QuotaPod, apply func(total, value int64) int64) {
	q := p.quotas[pod.Quota]
	if q == nil {
		return
	}
	for _, a := range pod.Amounts {
		for s := q.charged(a); s != nil; s = s.parent {
			if !s.supposed {
				p.undo = append(p.undo, supposition{s, s.total})
			}
			s.supposed = true
			s.touch()
			s.total[used] = apply(s.total[used], a.Value)
			if !pod.Leaving {
				s.total[staying] = apply(s.total[staying], a.Value)
			}
			if pod.NonPreemptible {
				s.total[nonPreemptibleUsed] = apply(s.total[nonPreemptibleUsed], a.Value)
			}
		}
	}
}

func (p *plugin) forget() {
	for i := range p.undo {
		s := p.undo[i].share
		s.total, s.supposed = p.undo[i].total, false
		s.touch()
	}
	p.undo = p.undo[:0]
}

// An ask is what a pod wants of one share.
type ask struct {
	share *share
	value int64
}

func (a ask) need() int64 { return plus(a.share.total[used], a.value) }

// passesMin reports whether the ask is too much for a pod that can never be taken.
func (a ask) passesMin() bool {
	return a.share.hasMin && plus(a.share.total[nonPreemptibleUsed], a.value) > a.share.min
}

// isDevice reports whether the ask is for an extended resource, and not one that Kubernetes defines.
func (a ask) isDevice() bool {
	return strings.Contains(a.share.resource, "/") && !strings.Contains(a.share.resource, "kubernetes.io/")
}

// asks appends what a quota counts of a pod.
func (q *quota) asks(asks []ask, pod *sdk.QuotaPod) []ask {
	for _, a := range pod.Amounts {
		if s := q.charged(a); s != nil {
			asks = append(asks, ask{s, a.Value})
		}
	}
	return asks
}

// climb turns asks of a quota into asks of its parent, and reports whether that is a quota too.
func climb(asks []ask) bool {
	if len(asks) == 0 || asks[0].share.parent == nil || asks[0].share.parent.quota.isTop {
		return false
	}
	for i := range asks {
		asks[i].share = asks[i].share.parent
	}
	return true
}

// usualResources sizes buffers that stay on the stack.
const usualResources = 8

func (p *plugin) Admit(claim *sdk.Claim) sdk.Admission {
	q := p.quotas[claim.Pod.GetQuota()]
	if q == nil {
		return sdk.Admission{}
	}
	p.suppose(claim)
	admission := p.admit(q, claim)
	p.forget()
	return admission
}

func (p *plugin) Unbounded(name string) bool {
	// Koordinator's max for a quota without one is above this, and no cluster's memory comes near.
	const beyondReach = 1 << 60
	q := p.quotas[name]
	return q != nil && q.unshared && !slices.ContainsFunc(q.shares, func(s *share) bool { return s.max < beyondReach || s.hasMin })
}

// admit gives the reason of the first check that fails. It goes on with the others, since a new node is of no use
// if any of them meets a limit.
func (p *plugin) admit(q *quota, claim *sdk.Claim) (admission sdk.Admission) {
	var askBuffer, exceededBuffer [usualResources]ask
	asks := q.asks(askBuffer[:0], claim.Pod)
	for own := true; own || p.config.EnableCheckParentQuota && climb(asks); own = false {
		exceeded, explain := exceededBuffer[:0], admission.Refusal == sdk.RefusalNone && !claim.Quiet
		for _, a := range asks {
			if refusal := p.judge(a, asks, claim.Pod); refusal != sdk.RefusalNone {
				exceeded, admission.Refusal = append(exceeded, a), max(admission.Refusal, refusal)
			}
		}
		if explain && len(exceeded) > 0 {
			admission.Reason, explain = p.explainRuntime(q, asks, exceeded), false
		}
		if own && claim.Pod.NonPreemptible {
			exceeded = exceeded[:0]
			for _, a := range asks {
				if p.isTooMuchToPin(a) {
					exceeded, admission.Refusal = append(exceeded, a), sdk.RefusalLimit
				}
			}
			if explain && len(exceeded) > 0 {
				admission.Reason = explainMin(q, asks, exceeded)
			}
		}
	}
	return admission
}

func (p *plugin) check(a ask) sdk.Refusal {
	s, need := a.share, a.need()
	switch {
	case !s.hasMax:
		return sdk.RefusalNone
	case need > s.max:
		return sdk.RefusalLimit
	case !p.config.EnableRuntimeQuota || need <= p.runtimeUpTo(s, need) || p.mayBorrow(s, need, a.value):
		return sdk.RefusalNone
	case need > s.ceiling():
		return sdk.RefusalLimit
	}
	// New nodes reach a share only through ancestors that still want more and may have it.
	for above := s.parent; above != nil && !above.quota.isTop; above = above.parent {
		if most := min(above.ceiling(), above.total[demand]); need > above.ceiling() || p.runtimeUpTo(above, most) >= most {
			return sdk.RefusalLimit
		}
	}
	return sdk.RefusalShare
}
