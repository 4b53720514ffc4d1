package main

import (
	"cmp"
	"slices"
)

// The figures that a share passes to its parent, which adds them up.
const (
	demand = iota
	used
	nonPreemptibleRequest
	nonPreemptibleUsed
	// staying is used without the pods that are leaving.
	staying
	guaranteed
	// reserved is staying, raised to every min in the subtree that is not lent.
	reserved
	figures
)

// A share is one quota's part in one resource.
type share struct {
	resource string
	quota    *quota
	// parent is nil above a tree's quotas, and for an unshared quota, whose use comes off payer instead.
	parent, payer *share
	// children are in the order of their names, unless disordered is set. position is the place among the parent's.
	children   []*share
	position   int
	disordered bool

	limits
	// own is what the quota's pods add up to, even if the resource is not counted. incoming is its next value.
	own, incoming usage

	// total covers the subtree. below adds up the children's totals.
	total                            [figures]int64
	below                            [figures]wide
	childRequest, request, allocated int64
	// supposed is set while total holds what a claim supposes.
	supposed bool

	// Above a tree's quotas, offered is what the tree has, and paid is what so many unshared quotas use of it.
	offered   int64
	isOffered bool
	paid      wide
	payers    int

	stake    stake
	division division
	gaps     gaps
	// membership holds while the parent's division has peers.
	membership membership
	reported   snapshot
}

type limits struct {
	// max is unlimited unless hasMax is set.
	min, max, weight int64
	hasMin, hasMax   bool
}

type usage struct {
	request, used, nonPreemptibleRequest, nonPreemptibleUsed, leaving, smallestWaiting int64
}

func (s *share) counted() bool { return s.hasMax || s.quota.unshared }

var noPods usage

// pods returns what is counted of the quota's own pods.
func (s *share) pods() *usage {
	if s.counted() {
		return &s.own
	}
	return &noPods
}

func (u *usage) staying() int64 { return minus(u.used, u.leaving) }

// differs is != without the loop over bytes that Wasm makes of it.
func (u *usage) differs(v *usage) bool {
	return u.request != v.request || u.used != v.used || u.leaving != v.leaving || u.smallestWaiting != v.smallestWaiting ||
		u.nonPreemptibleRequest != v.nonPreemptibleRequest || u.nonPreemptibleUsed != v.nonPreemptibleUsed
}

// ceiling is the most that the share's runtime could be in a cluster of any size.
func (s *share) ceiling() int64 {
	if s.weight == 0 && !s.quota.unshared {
		return min(max(s.min, s.total[guaranteed]), s.max)
	}
	return s.max
}

// refresh brings the totals of a share and its ancestors up to date. It runs at every level for every pod, and
// calls are dear in Wasm, so what it calls is small enough to be inlined.
func (s *share) refresh() {
	for ; s != nil; s = s.parent {
		pods, total := s.pods(), &s.total
		oldUsed, oldDemand, oldGuaranteed := total[used], total[demand], total[guaranteed]
		s.set(used, plus(pods.used, s.below[used].clamped()))
		s.set(nonPreemptibleRequest, plus(pods.nonPreemptibleRequest, s.below[nonPreemptibleRequest].clamped()))
		s.set(nonPreemptibleUsed, plus(pods.nonPreemptibleUsed, s.below[nonPreemptibleUsed].clamped()))
		s.set(staying, plus(pods.staying(), s.below[staying].clamped()))
		if s.quota.guarantees {
			s.allocated = plus(pods.used, s.below[guaranteed].clamped())
			s.set(guaranteed, max(s.allocated, s.min))
		}
		s.childRequest = plus(pods.request, s.below[demand].clamped())
		s.request = s.childRequest
		kept := plus(pods.staying(), s.below[reserved].clamped())
		if s.quota.keepsMin {
			s.request, kept = max(s.request, s.min), max(kept, s.min, total[guaranteed])
		}
		s.set(reserved, kept)
		s.set(demand, min(s.request, s.max))

		s.gaps.stepKnown = false
		s.touch()
		if s.payer != nil {
			s.payer.paid.add(total[used] - oldUsed)
		}
		if s.parent != nil && (total[demand] != oldDemand || total[guaranteed] != oldGuaranteed) {
			s.parent.division.restake(s)
		}
	}
}

func (s *share) set(figure int, value int64) {
	if s.parent != nil {
		s.parent.below[figure].add(value - s.total[figure])
	}
	s.total[figure] = value
}

// pass adds the share's totals to whoever adds them up, or with a sign of -1 takes them out.
func (s *share) pass(sign int64) {
	if s.payer != nil {
		s.payer.paid.add(sign * s.total[used])
		s.payer.payers += int(sign)
		return
	}
	if s.parent != nil {
		for figure, value := range s.total {
			s.parent.below[figure].add(sign * value)
		}
		s.parent.division.regroup(sign * s.min)
		s.parent.disordered = true
		s.parent.refresh()
	}
}

// attach makes the share part of its quota's parent.
func (s *share) attach() {
	above := s.quota.parent.share(s.resource)
	if s.quota.unshared {
		s.payer = above
	} else {
		s.parent, s.position = above, len(above.children)
		above.children = append(above.children, s)
	}
	s.pass(1)
}

func (s *share) detach() {
	if parent := s.parent; parent != nil {
		last := len(parent.children) - 1
		moved := parent.children[last]
		parent.children[s.position], moved.position = moved, s.position
		parent.children = slices.Delete(parent.children, last, last+1)
	}
	s.pass(-1)
	s.parent, s.payer = nil, nil
}

// prune drops a share that stands for nothing, and then any above it. Pods may name any resource, so without this
// the instance would grow for ever.
func (s *share) prune() {
	for s != nil && len(s.children)+s.payers == 0 && !s.isOffered &&
		s.limits == (limits{max: unlimited}) && s.own == (usage{}) && s.reported == (snapshot{}) {
		above := cmp.Or(s.parent, s.payer)
		s.detach()
		i, _ := s.quota.search(s.resource)
		s.quota.shares, s = slices.Delete(s.quota.shares, i, i+1), above
	}
}
