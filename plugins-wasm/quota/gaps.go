package main

// gaps caches what is needed to lend runtime that is too small for any of its holder's pods.
type gaps struct {
	step int64
	// waits is set if a pod of the subtree waits. It is known with step.
	waits, stepKnown bool
	// held adds up what the children hold, by each look.
	held      [looks]wide
	heldKnown [looks]bool
}

// A look is how closely a parent is examined for what it holds.
type look int

const (
	// A glance takes each sibling of a path as a whole.
	glance look = iota
	// A search also adds up what is held below it, which is more if one child has borrowed and another waits for
	// its own share. A new loan must stand a search, or it could make that child over, and be undone in turn.
	search
	looks
)

func (g *gaps) forgetHeld() { g.heldKnown = [looks]bool{} }

// step returns how far beyond reserved the share's runtime must reach before a waiting pod of its subtree could
// make use of it. It is unlimited if no pod could.
func (s *share) step() int64 {
	if s.gaps.stepKnown {
		return s.gaps.step
	}
	pods, step := s.pods(), int64(unlimited)
	if pods.smallestWaiting > 0 {
		step = pods.smallestWaiting
	}
	s.gaps.waits = pods.smallestWaiting > 0
	for _, child := range s.children {
		step = min(step, child.step())
		s.gaps.waits = s.gaps.waits || child.gaps.waits
	}
	if reach := plus(plus(pods.staying(), s.below[reserved].clamped()), step); reach == unlimited || reach > s.ceiling() {
		step = unlimited
	} else {
		step = max(reach-s.total[reserved], 1)
	}
	s.gaps.step, s.gaps.stepKnown = step, true
	return step
}

// held returns what cannot be lent of a settled share: what it uses, keeps, or has a pod for.
func (p *plugin) held(s *share, l look) int64 {
	held := s.heldOf(s.settled())
	if l == search && s.gaps.waits && len(s.children) > 0 {
		return max(held, p.heldWithin(s, l).clamped())
	}
	return held
}

// heldOf returns what a glance would find held if the share had this runtime. It never falls as the runtime grows.
func (s *share) heldOf(runtime int64) int64 {
	if kept, step := s.total[reserved], s.step(); runtime > kept && runtime-kept < step {
		runtime = kept
	}
	// A child may have borrowed from outside while its sibling keeps an idle min.
	keptIdle := s.below[reserved].sub(s.below[staying]).clamped()
	return max(runtime, plus(s.total[staying], keptIdle))
}

// heldWithin returns what a share's children and its own pods hold.
func (p *plugin) heldWithin(s *share, l look) wide {
	p.settle(s, p.stakeOut(s))
	if !s.gaps.heldKnown[l] {
		s.gaps.held[l] = p.heldByChildren(s, l)
		s.gaps.heldKnown[l] = true
	}
	sum, pods := s.gaps.held[l], s.pods()
	sum.add(pods.staying())
	if pods.smallestWaiting > 0 && pods.smallestWaiting <= minus(p.runtime(s), s.total[staying]) {
		sum.add(minus(pods.request, pods.used))
	}
	return sum
}

// stretch returns how much a share could use if it took all that others hold in vain, or at least enough. It borrows
// from its siblings, then through its parent from the parent's siblings, and so on, as far as weights and maxes let it.
func (p *plugin) stretch(s *share, enough int64, l look) int64 {
	var most, others int64
	for bound := int64(unlimited); most < enough && s.parent != nil && s.weight > 0; s = s.parent {
		beside := p.heldWithin(s.parent, l)
		beside.add(-p.held(s, l))
		bound = min(bound, minus(s.max, others))
		others = plus(others, beside.clamped())
		most = max(most, min(bound, minus(p.runtime(s.parent), others)))
	}
	return most
}

// mayBorrow reports whether a share may use need, which is more than its runtime, once extra is added to it.
func (p *plugin) mayBorrow(s *share, need, extra int64) bool {
	if !p.config.LendUnusableShares {
		return false
	}
	// A full cluster has nothing to lend, and shows it without a look at the siblings.
	roomAbove := false
	for above := s; above != nil; above = above.parent {
		if plus(above.total[used], extra) > above.max {
			return false
		}
		if above != s && !roomAbove {
			roomAbove = plus(minus(above.total[staying], s.total[staying]), need) <= p.runtime(above)
		}
	}
	return roomAbove && need <= p.stretch(s, need, glance) && need <= p.stretch(s, need, search)
}

// excess returns how much of what stays in a share it may not keep.
func (p *plugin) excess(s *share) int64 {
	if !p.config.EnableRuntimeQuota || !s.hasMax {
		return 0
	}
	kept := s.total[staying]
	excess := minus(kept, p.runtimeUpTo(s, kept))
	if excess > 0 && s.isCards() {
		excess = min(excess, minus(kept, p.excused(s)))
	}
	if excess > 0 && p.config.LendUnusableShares {
		return min(excess, minus(kept, p.stretch(s, kept, glance)))
	}
	return excess
}
