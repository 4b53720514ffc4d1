package main

import (
	"cmp"
	"math/bits"
	"slices"
)

// Cohorts are worth their upkeep among so many siblings, and their sorting once the same stakes have been divided so
// many times.
const manySiblings, manyDivisions = 64, 16

// cohortSize balances the two costs of a round: a look at every cohort, and at every member of the one that it cuts.
const cohortSize = 128

// A bid is what the share at a position lacks.
type bid struct {
	lack int64
	// sum adds up the lacks of a list as far as this one. It may wrap around, since only differences are used.
	sum      int64
	position int32
}

// bids are in the order of their lacks.
type bids []bid

// A cohort is the siblings of one weight in one block of positions. Unless a round's cut falls in that block, it
// offers them all the same, so a division can take them as one.
type cohort struct {
	weight int64
	// gain is what each has won so far in a division.
	gain int64
	bids bids
}

type cohorts struct {
	// list is in the order of the weights.
	list []cohort
	// A position's block is what is left of it without so many low bits.
	blockBits int
}

func group(shares []*share) *cohorts {
	sorted := slices.Clone(shares)
	slices.SortFunc(sorted, func(a, b *share) int { return cmp.Or(cmp.Compare(a.weight, b.weight), a.position-b.position) })
	weights := 1
	for i := 1; i < len(sorted); i++ {
		if sorted[i].weight != sorted[i-1].weight {
			weights++
		}
	}
	c := &cohorts{blockBits: bits.Len(uint(min(weights*cohortSize, len(shares)) - 1))}
	// Each cohort has room for all its shares, and lies next to the one that a round visits before it.
	room := make(bids, len(sorted))
	for i, s := range sorted {
		if i == 0 || s.weight != sorted[i-1].weight || s.position>>c.blockBits != sorted[i-1].position>>c.blockBits {
			c.list = append(c.list, cohort{weight: s.weight, bids: room[i:i]})
		}
		s.stake.cohort = len(c.list) - 1
		if last := &c.list[s.stake.cohort]; s.stake.lack > 0 {
			last.bids = append(last.bids, bid{lack: s.stake.lack, position: int32(s.position)})
		}
	}
	for _, each := range c.list {
		slices.SortFunc(each.bids, func(a, b bid) int { return cmp.Compare(a.lack, b.lack) })
		each.bids.addUp()
	}
	return c
}

// move follows a change of what a share lacks. One that lacks nothing has no bid.
func (c *cohorts) move(s *share, oldLack int64) {
	list, position := c.list[s.stake.cohort].bids, int32(s.position)
	if oldLack > 0 {
		i := list.upTo(oldLack - 1)
		for list[i].position != position {
			i++
		}
		list = slices.Delete(list, i, i+1)
	}
	if lack := s.stake.lack; lack > 0 {
		list = slices.Insert(list, list.upTo(lack), bid{lack: lack, position: position})
	}
	list.addUp()
	c.list[s.stake.cohort].bids = list
}

func (b bids) addUp() {
	var sum int64
	for i := range b {
		sum += b[i].lack
		b[i].sum = sum
	}
}

// upTo counts the bids that lack no more than so much.
func (b bids) upTo(lack int64) int {
	low, high := 0, len(b)
	for low < high {
		if middle := (low + high) >> 1; b[middle].lack <= lack {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// split copies the bids into room, which is as long, and returns those before a position and the others.
func (b bids) split(room bids, position int32) (below, others bids) {
	n := 0
	for i := range b {
		if b[i].position < position {
			n++
		}
	}
	low, high := 0, n
	for i := range b {
		to := high
		if b[i].position < position {
			to, low = low, low+1
		} else {
			high++
		}
		room[to].lack, room[to].position = b[i].lack, b[i].position
	}
	room.addUp()
	return room[:n], room[n:]
}
