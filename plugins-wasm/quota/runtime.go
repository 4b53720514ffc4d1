package main

import (
	"slices"
	"strings"
)

// A stake is what a share brings to the division of its parent's runtime, and what it gets.
type stake struct {
	scaledMin int64
	// base is what it gets whatever its siblings want. lack is how much more it bids for.
	base, lack int64
	// gain is what it wins in the division with that serial number.
	gain   int64
	serial uint64
	// cohort is its place among the division's cohorts, if there are any.
	cohort int
}

// A division is how a share's runtime is divided among its children.
type division struct {
	mins wide
	// While staked is set, the children's stakes hold for mins that are scaled to scaledTo, and these are their sums.
	// weights covers only those who lack something.
	staked                bool
	scaledTo              int64
	bases, lacks, weights wide
	// cohorts, unless nil, holds those who lack something. divisions counts those since the staking.
	cohorts   *cohorts
	divisions int
	// peers, unless nil, holds all. sums counts how often what they hold has been added up since the staking.
	peers *peers
	sums  int
	// While settled is set too, rounds are those of pool. No other division has the same serial number.
	settled bool
	pool    int64
	rounds  []round
	serial  uint64
}

// unscaled is scaledTo when the mins hold in full.
const unscaled = -1

// regroup notes that a child has come or gone.
func (d *division) regroup(minChange int64) {
	d.mins.add(minChange)
	d.staked = false
}

// restake follows a change of a child's demand or guarantee.
func (d *division) restake(child *share) {
	if !d.staked {
		return
	}
	before, after := child.stake, &child.stake
	d.count(child, -1)
	child.bid()
	d.count(child, 1)
	if d.cohorts != nil && before.lack != after.lack {
		d.cohorts.move(child, before.lack)
	}
	// How much a child lacks makes no difference as long as it does not get all of it.
	if d.settled && (before.base != after.base || before.lack != after.lack && d.gain(child, before.lack) >= min(before.lack, after.lack)) {
		d.settled = false
	}
}

// gain returns what a child wins in a settled division, in which it lacked so much.
func (d *division) gain(child *share, lack int64) int64 {
	if child.stake.serial != d.serial {
		child.stake.gain, child.stake.serial = gainIn(d.rounds, child, lack), d.serial
	}
	return child.stake.gain
}

// settled returns the runtime of a share whose parent is settled.
func (s *share) settled() int64 { return s.stake.base + s.parent.division.gain(s, s.stake.lack) }

func (d *division) count(child *share, sign int64) {
	d.bases.add(sign * child.stake.base)
	if child.stake.lack > 0 {
		d.lacks.add(sign * child.stake.lack)
		d.weights.add(sign * child.weight)
	}
}

func (s *share) floor(scaledMin int64) int64 { return min(max(scaledMin, s.total[guaranteed]), s.max) }

func (s *share) bid() {
	floor := s.floor(s.stake.scaledMin)
	s.stake.base, s.stake.lack = floor, 0
	switch wanted := s.total[demand]; {
	case wanted > floor && s.weight > 0:
		s.stake.lack = wanted - floor
	case wanted < floor && !s.quota.keepsMin:
		s.stake.base = wanted
	}
}

// scaling returns what the mins of a share's children are scaled to if it has so much to divide.
func (p *plugin) scaling(s *share, total int64) int64 {
	if !p.config.EnableMinQuotaScale || s.quota.isTop && !s.isOffered || !(wide{low: uint64(total)}).less(s.division.mins) {
		return unscaled
	}
	return total
}

func (s *share) minScaledTo(total int64) int64 {
	if total == unscaled {
		return s.min
	}
	scaled, _ := portion(total, s.min, s.parent.division.mins)
	return scaled
}

// stakeOut makes the stakes of a share's children current, and returns what is left after their bases.
func (p *plugin) stakeOut(s *share) (pool int64) {
	d, total := &s.division, p.runtime(s)
	if scaledTo := p.scaling(s, total); !d.staked || scaledTo != d.scaledTo {
		*d = division{mins: d.mins, staked: true, scaledTo: scaledTo, rounds: d.rounds}
		s.gaps.forgetHeld()
		for _, child := range s.children {
			child.stake.scaledMin = child.minScaledTo(scaledTo)
			child.bid()
			d.count(child, 1)
		}
	}
	return minus(total, d.bases.clamped())
}

// settle makes the division among a share's children current, given what stakeOut returned.
func (p *plugin) settle(s *share, pool int64) {
	d := &s.division
	if d.settled && d.pool == pool {
		return
	}
	if s.disordered {
		slices.SortFunc(s.children, func(a, b *share) int { return strings.Compare(a.quota.name, b.quota.name) })
		for i, child := range s.children {
			child.position = i
		}
	}
	if d.divisions++; d.divisions == manyDivisions && len(s.children) >= manySiblings {
		d.cohorts = group(s.children)
	}
	p.divider.enter(s.children, d.cohorts)
	p.divisions++
	d.rounds, d.serial = p.divider.divide(d.rounds[:0], pool, d.weights), p.divisions
	d.settled, d.pool, s.disordered = true, pool, false
	s.gaps.forgetHeld()
}

// runtime returns what a share may use now.
func (p *plugin) runtime(s *share) int64 { return p.runtimeUpTo(s, unlimited) }

// runtimeUpTo returns a share's runtime, or perhaps less if that is still enough. Many questions are answered this
// way without a look at the siblings.
func (p *plugin) runtimeUpTo(s *share, enough int64) int64 {
	switch {
	case s.quota.isTop:
		return minus(s.offered, s.paid.clamped())
	case s.parent == nil:
		return s.max
	}
	pool, d, stake := p.stakeOut(s.parent), &s.parent.division, &s.stake
	switch {
	case stake.lack == 0:
		return stake.base
	case d.settled && d.pool == pool:
		return s.settled()
	case !(wide{low: uint64(pool)}).less(d.lacks):
		return stake.base + stake.lack
	}
	if first, _ := portion(pool, s.weight, d.weights); first >= stake.lack || stake.base+first >= enough {
		return stake.base + min(first, stake.lack)
	}
	p.settle(s.parent, pool)
	return s.settled()
}

// assured returns the floor that reclaim defends. A parent that wants little has a small runtime, to which its
// children's mins are scaled. They could have more for the asking, so here they are scaled to that.
func (p *plugin) assured(s *share) int64 {
	if s.parent == nil {
		return p.runtime(s)
	}
	return s.floor(s.minScaledTo(p.assuredScaling(s.parent)))
}

func (p *plugin) assuredScaling(s *share) int64 {
	return p.scaling(s, max(p.runtime(s), p.assured(s)))
}
