package main

import "slices"

// peers groups the siblings that hold the same but for the rounding of their runtimes, so that what they all hold is added up
// without a visit to each.
type peers struct {
	// groups holds positions, in order.
	groups map[likeness][]int32
	// changed are those whose likeness may be outdated.
	changed []*share
	cuts    []int32
}

// A likeness is all that held depends on, besides a position.
type likeness struct {
	weight, base, lack, staying, reserved, step int64
	// parent is the position, from 1, of a share with children. It is like no other.
	parent int64
}

type membership struct {
	likeness
	changed bool
}

func (s *share) likeness() likeness {
	if len(s.children) > 0 {
		return likeness{parent: int64(s.position) + 1}
	}
	return likeness{weight: s.weight, base: s.stake.base, lack: s.stake.lack, staying: s.total[staying], reserved: s.total[reserved], step: s.step()}
}

// touch notes that what a share holds may have changed.
func (s *share) touch() {
	s.gaps.forgetHeld()
	if s.parent != nil && s.parent.division.peers != nil && !s.membership.changed {
		s.membership.changed = true
		s.parent.division.peers.changed = append(s.parent.division.peers.changed, s)
	}
}

// groupPeers returns nil if too few of the shares are alike.
func groupPeers(shares []*share) *peers {
	p := &peers{groups: map[likeness][]int32{}}
	for _, s := range shares {
		s.membership = membership{likeness: s.likeness()}
		p.groups[s.membership.likeness] = append(p.groups[s.membership.likeness], int32(s.position))
	}
	if 2*len(p.groups) > len(shares) {
		return nil
	}
	return p
}

func (p *peers) regroup() {
	for _, s := range p.changed {
		was, is, position := s.membership.likeness, s.likeness(), int32(s.position)
		s.membership = membership{likeness: is}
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
		d.peers = groupPeers(s.children)
	}
	if d.peers == nil {
		for _, child := range s.children {
			sum.add(p.held(child, l))
		}
		return sum
	}
	d.peers.regroup()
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
				sum, members = sum.plus(multiple(p.held(s.children[members[0]], l), uint32(alike))), members[alike:]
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
