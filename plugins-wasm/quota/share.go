package main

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

	// Above a tree's quotas, offered is what the tree has, and paid is what unshared quotas use of it.
	offered   int64
	isOffered bool
	paid      wide

	stake    stake
	division division
	gaps     gaps
	reported snapshot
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

// pods returns what is counted of the quota's own pods.
func (s *share) pods() usage {
	if s.counted() {
		return s.own
	}
	return usage{}
}

func (u usage) staying() int64 { return minus(u.used, u.leaving) }

// ceiling is the most that the share's runtime could be in a cluster of any size.
func (s *share) ceiling() int64 {
	if s.weight == 0 && !s.quota.unshared {
		return min(max(s.min, s.total[guaranteed]), s.max)
	}
	return s.max
}

// refresh brings the totals of a share and its ancestors up to date.
func (s *share) refresh() {
	for ; s != nil; s = s.parent {
		before := s.total
		s.addUp()
		s.pass(&before, &s.total)
	}
}

func (s *share) addUp() {
	pods, total := s.pods(), &s.total
	total[used] = plus(pods.used, s.below[used].clamped())
	total[nonPreemptibleRequest] = plus(pods.nonPreemptibleRequest, s.below[nonPreemptibleRequest].clamped())
	total[nonPreemptibleUsed] = plus(pods.nonPreemptibleUsed, s.below[nonPreemptibleUsed].clamped())
	total[staying] = plus(pods.staying(), s.below[staying].clamped())
	total[reserved] = plus(pods.staying(), s.below[reserved].clamped())
	s.childRequest = plus(pods.request, s.below[demand].clamped())
	s.request = s.childRequest
	if s.quota.guarantees {
		s.allocated = plus(pods.used, s.below[guaranteed].clamped())
		total[guaranteed] = max(s.allocated, s.min)
	}
	if s.quota.keepsMin {
		s.request = max(s.request, s.min)
		total[reserved] = max(total[reserved], s.min, total[guaranteed])
	}
	total[demand] = min(s.request, s.max)
	s.gaps.stepKnown = false
}

// pass tells whoever adds up the share's totals that they have changed.
func (s *share) pass(before, after *[figures]int64) {
	if s.payer != nil {
		s.payer.paid.add(after[used] - before[used])
	}
	parent := s.parent
	if parent == nil {
		return
	}
	for i := range figures {
		if change := after[i] - before[i]; change != 0 {
			parent.below[i].add(change)
		}
	}
	parent.gaps.heldKnown = false
	if before[demand] != after[demand] || before[guaranteed] != after[guaranteed] {
		parent.division.restake(s)
	}
}

// attach makes the share part of its quota's parent.
func (s *share) attach() {
	above := s.quota.parent.share(s.resource)
	if s.quota.unshared {
		s.payer = above
	} else {
		s.parent, s.position = above, len(above.children)
		above.children, above.disordered = append(above.children, s), true
		above.division.regroup(s.min)
	}
	s.pass(&[figures]int64{}, &s.total)
	s.parent.refresh()
}

func (s *share) detach() {
	parent := s.parent
	if parent != nil {
		last := len(parent.children) - 1
		moved := parent.children[last]
		parent.children[s.position], moved.position = moved, s.position
		parent.children[last] = nil
		parent.children, parent.disordered = parent.children[:last], true
		parent.division.regroup(-s.min)
	}
	s.pass(&s.total, &[figures]int64{})
	s.parent, s.payer = nil, nil
	parent.refresh()
}
