package main

// gaps caches what is needed to lend runtime that is too small for any of its holder's pods.
type gaps struct {
	step int64
	// held adds up what the children hold.
	held                 wide
	stepKnown, heldKnown bool
}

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
	for _, child := range s.children {
		step = min(step, child.step())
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
func (s *share) held() int64 {
	runtime := s.stake.base + s.stake.gain
	if kept := s.total[reserved]; runtime > kept && runtime-kept < s.step() {
		runtime = kept
	}
	return max(runtime, s.total[staying])
}

// heldBeside returns what a share's siblings and its parent's own pods hold.
func (p *plugin) heldBeside(s *share) int64 {
	parent := s.parent
	p.settle(parent, p.stakeOut(parent))
	if !parent.gaps.heldKnown {
		parent.gaps.held, parent.gaps.heldKnown = wide{}, true
		for _, child := range parent.children {
			parent.gaps.held.add(child.held())
		}
	}
	others, pods := parent.gaps.held, parent.pods()
	others.add(-s.held())
	others.add(pods.staying())
	if pods.smallestWaiting <= minus(p.runtime(parent), parent.total[staying]) {
		others.add(minus(pods.request, pods.used))
	}
	return others.clamped()
}

// stretch returns how much a share could use if it took all that others hold in vain. It borrows from its siblings,
// then through its parent from the parent's siblings, and so on, as far as weights and maxes let it.
func (p *plugin) stretch(s *share) int64 {
	var most, others int64
	for bound := int64(unlimited); s.parent != nil && s.weight > 0; s = s.parent {
		bound = min(bound, minus(s.max, others))
		others = plus(others, p.heldBeside(s))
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
	return roomAbove && need <= p.stretch(s)
}

// excess returns how much of what stays in a share it may not keep.
func (p *plugin) excess(s *share) int64 {
	if !p.config.EnableRuntimeQuota || !s.hasMax {
		return 0
	}
	kept := s.total[staying]
	excess := minus(kept, p.runtimeUpTo(s, kept))
	if excess > 0 && p.config.LendUnusableShares {
		return min(excess, minus(kept, p.stretch(s)))
	}
	return excess
}
