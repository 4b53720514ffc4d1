package main

import "slices"

// peers groups the siblings whose holdings follow the division in the same way, so that what they all hold is added up
// without a visit to each.
type peers struct {
	// groups holds positions, in order.
	groups map[likeness][]int32
	// The likenesses hold while the division stays within band. fixed adds up the members' fixed parts.
	band  band
	fixed wide
	// visits counts the groups that have been looked at since the band was set.
	visits int
	// changed are those whose likeness may be outdated.
	changed []*share
	cuts    []int32
}

// A likeness is all that held depends on, besides a position and a fixed part.
type likeness struct {
	weight, base, lack, staying, reserved, step int64
	// parent is the position, from 1, of a share with children. It is like no other.
	parent int64
}

type membership struct {
	likeness
	// fixed is the part of what the share holds that its peers need not have in common.
	fixed   int64
	changed bool
}

// membershipIn leaves out of the likeness whatever makes no difference within the band.
func (s *share) membershipIn(b *band) membership {
	if len(s.children) > 0 {
		return membership{likeness: likeness{parent: int64(s.position) + 1}}
	}
	base, lack, kept, step := s.stake.base, s.stake.lack, s.total[reserved], s.step()
	least, most := b.gains(s.weight, lack)
	low, high := base+least, base+most
	switch held := s.heldOf(low); {
	case held == s.heldOf(high):
		return membership{fixed: held}
	case held == low && most < lack && (high <= kept || low-kept >= step):
		// It holds its base and all that its weight wins.
		return membership{likeness: likeness{weight: s.weight}, fixed: base}
	}
	return membership{likeness: likeness{weight: s.weight, base: base, lack: lack, staying: s.total[staying], reserved: kept, step: step}}
}

// touch notes that what a share holds may have changed.
func (s *share) touch() {
	s.gaps.forgetHeld()
	if s.parent != nil && s.parent.division.peers != nil && !s.membership.changed {
		s.membership.changed = true
		s.parent.division.peers.changed = append(s.parent.division.peers.changed, s)
	}
}

// leastReach is that of a band that lasts while a few of so many siblings come to want more or less.
func leastReach(siblings int) float64 { return 8 / float64(siblings) }

// groupPeers returns nil if too few of a settled division's shares are alike.
func groupPeers(shares []*share, rounds []round) *peers {
	p := &peers{groups: map[likeness][]int32{}, band: bandAround(rounds, leastReach(len(shares)))}
	for _, s := range shares {
		s.membership = s.membershipIn(&p.band)
		p.fixed.add(s.membership.fixed)
		p.groups[s.membership.likeness] = append(p.groups[s.membership.likeness], int32(s.position))
	}
	if 2*len(p.groups) > len(shares) {
		return nil
	}
	return p
}

// follow keeps the band around the division. A new band costs a visit to every share, and a wide one makes more groups,
// so it widens or narrows to keep the two costs in balance.
func (p *peers) follow(shares []*share, rounds []round) {
	p.visits += len(p.groups)
	reach, covered := p.band.reach, p.band.covers(rounds)
	switch {
	case !covered && p.visits < len(shares):
		reach *= 2
	case p.visits > 8*len(shares) && reach > leastReach(len(shares)):
		reach /= 2
	case covered:
		return
	}
	p.band, p.visits, p.changed = bandAround(rounds, reach), 0, append(p.changed[:0], shares...)
}

func (p *peers) regroup() {
	for _, s := range p.changed {
		now := s.membershipIn(&p.band)
		was, is, position := s.membership.likeness, now.likeness, int32(s.position)
		p.fixed.add(now.fixed - s.membership.fixed)
		s.membership = now
		if was == is {
			continue
		}
		if left := p.groups[was]; len(left) == 1 {
			delete(p.groups, was)
		} else {
			at := before(left, position)
			p.groups[was] = slices.Delete(left, at, at+1)
		}
		joined := p.groups[is]
		p.groups[is] = slices.Insert(joined, before(joined, position), position)
	}
	p.changed = p.changed[:0]
}

// heldByChildren is for a settled share.
func (p *plugin) heldByChildren(s *share, l look) (sum wide) {
	d := &s.division
	d.sums++
	if d.sums == manyDivisions && len(s.children) >= manySiblings {
		d.peers = groupPeers(s.children, d.rounds)
	}
	if d.peers == nil {
		for _, child := range s.children {
			sum.add(p.held(child, l))
		}
		return sum
	}
	d.peers.follow(s.children, d.rounds)
	d.peers.regroup()
	sum = d.peers.fixed
	// Peers that no round's cut separates get the same runtime.
	cuts := append(d.peers.cuts[:0], int32(len(s.children)))
	for i := range d.rounds {
		cuts = append(cuts, d.rounds[i].cut)
	}
	slices.Sort(cuts)
	d.peers.cuts = cuts
	for _, members := range d.peers.groups {
		for _, cut := range cuts {
			if alike := before(members, cut); alike > 0 {
				first := s.children[members[0]]
				sum, members = sum.plus(multiple(p.held(first, l)-first.membership.fixed, uint32(alike))), members[alike:]
			}
		}
	}
	return sum
}

// before counts the members below a position. Unlike slices.BinarySearch it is inlined, and calls are dear in Wasm.
func before(members []int32, position int32) int {
	low, high := 0, len(members)
	for low < high {
		if middle := (low + high) >> 1; members[middle] < position {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
