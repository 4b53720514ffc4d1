package main

import (
	"cmp"
	"slices"
)

// Cohorts are worth their upkeep among so many siblings, and their sorting once the same stakes have been divided so
// many times.
const manySiblings, manyDivisions = 64, 16

// A cohort is the siblings that have the same weight and lack as much. Only their names tell them apart, so a
// division can take them as one.
type cohort struct {
	weight, lack int64
	// members are their positions, in order.
	members []int32
}

// cohorts are in the order of their weights, and then of what they lack.
type cohorts []cohort

func (c cohort) compare(weight, lack int64) int {
	return cmp.Or(cmp.Compare(c.weight, weight), cmp.Compare(c.lack, lack))
}

// group returns nil if too few of the shares are alike.
func group(shares []*share) cohorts {
	hungry := slices.DeleteFunc(slices.Clone(shares), func(s *share) bool { return s.stake.lack == 0 })
	// In this order each joins at the end.
	slices.SortFunc(hungry, func(a, b *share) int {
		return cmp.Or(cohort{weight: a.weight, lack: a.stake.lack}.compare(b.weight, b.stake.lack), a.position-b.position)
	})
	grouped := cohorts{}
	for _, s := range hungry {
		grouped.join(s, s.stake.lack)
	}
	if 4*len(grouped) > 3*len(hungry) {
		return nil
	}
	return grouped
}

func (c cohorts) search(s *share, lack int64) (i int, found bool) {
	return slices.BinarySearchFunc(c, s, func(other cohort, s *share) int { return other.compare(s.weight, lack) })
}

func (c *cohorts) join(s *share, lack int64) {
	if lack == 0 {
		return
	}
	i, found := c.search(s, lack)
	if !found {
		*c = slices.Insert(*c, i, cohort{weight: s.weight, lack: lack})
	}
	members := &(*c)[i].members
	*members = slices.Insert(*members, before(*members, int32(s.position)), int32(s.position))
}

func (c *cohorts) leave(s *share, lack int64) {
	if lack == 0 {
		return
	}
	i, _ := c.search(s, lack)
	members := &(*c)[i].members
	at := before(*members, int32(s.position))
	if *members = slices.Delete(*members, at, at+1); len(*members) == 0 {
		*c = slices.Delete(*c, i, i+1)
	}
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
