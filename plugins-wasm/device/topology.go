package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const (
	// pointsPerLink makes a better link between a container's cards outweigh ordinary differences in packing.
	pointsPerLink = 25
	// breakPoints only breaks ties, against a small request that splits a well-connected idle set.
	breakPoints = 0.5
	// Among more cards than this, sets are grown greedily from each card instead of all being tried.
	exhaustiveCards = 10
)

// A connection rates a set of cards by its weakest link, then by all its links together.
type connection struct {
	weakest sdk.Link
	total   int
}

var perfect = connection{weakest: sdk.LinkFabric}

func (c connection) beats(other connection) bool {
	return c.weakest > other.weakest || c.weakest == other.weakest && c.total > other.total
}

// with returns the connection of set, which is c, once card i has joined it.
func (c connection) with(node *sdk.Node, set []int, i int) connection {
	for _, j := range set {
		link := node.Link(i, j)
		c.weakest, c.total = min(c.weakest, link), c.total+int(link)
	}
	return c
}

// bestConnected returns the best-connected count of the ordered cards; of equal sets, the earliest.
func (s *search) bestConnected(ordered []int, count int, sameNUMA bool) []int {
	node := s.node.Node
	var best []int
	var bestConnection connection
	joins := func(set []int, i int) bool {
		return !sameNUMA || len(set) == 0 || node.Cards[i].Numa == node.Cards[set[0]].Numa
	}
	offer := func(set []int, c connection) {
		if best == nil || c.beats(bestConnection) {
			best, bestConnection = append(best[:0], set...), c
		}
	}

	var extend func(set, rest []int, c connection)
	extend = func(set, rest []int, c connection) {
		if len(set) == count {
			offer(set, c)
			return
		}
		for k := 0; len(set)+len(rest)-k >= count; k++ {
			if next := c.with(node, set, rest[k]); joins(set, rest[k]) && next.weakest >= bestConnection.weakest {
				extend(append(set, rest[k]), rest[k+1:], next)
			}
		}
	}
	if len(ordered) <= exhaustiveCards {
		extend(make([]int, 0, count), ordered, perfect)
		return best
	}

	// toSet[k] is how ordered[k] connects to the set being grown.
	toSet := make([]connection, len(ordered))
	for _, seed := range s.seeds(ordered) {
		set, c := []int{seed}, perfect
		for k := range toSet {
			toSet[k] = perfect
		}
		for len(set) < count {
			pick := -1
			for k, i := range ordered {
				if toSet[k].total < 0 || i == set[len(set)-1] || !joins(set, i) {
					toSet[k].total = -1
					continue
				}
				if toSet[k] = toSet[k].with(node, set[len(set)-1:], i); pick < 0 || toSet[k].beats(toSet[pick]) {
					pick = k
				}
			}
			if pick < 0 {
				break
			}
			c, set = c.with(node, set, ordered[pick]), append(set, ordered[pick])
		}
		if len(set) == count {
			offer(set, c)
		}
	}
	return best
}

// seeds returns the first card of each group of cards that share a fabric and a NUMA node.
func (s *search) seeds(ordered []int) []int {
	var seeds []int
	for _, i := range ordered {
		if !slices.ContainsFunc(seeds, func(j int) bool {
			return s.node.Link(i, j) == sdk.LinkFabric && s.node.Cards[i].Numa == s.node.Cards[j].Numa
		}) {
			seeds = append(seeds, i)
		}
	}
	return seeds
}

// bonds is how much connection between idle cards is lost by using card i.
func (s *search) bonds(i int) int {
	if !s.node.uneven || s.cards[i].free < wholeCard {
		return 0
	}
	total := 0
	for j, link := range s.node.linksOf(i) {
		if j != i && s.cards[j].free == wholeCard {
			total += int(link) * int(link)
		}
	}
	return total
}

// topologyScore lets the choice of node follow the links too.
func (s *search) topologyScore() float64 {
	weakest, several, score := sdk.LinkFabric, false, 0.0
	chosen := s.chosen
	for r := range s.needs {
		set := chosen[:s.needs[r].Count]
		chosen = chosen[len(set):]
		for k := 1; k < len(set); k++ {
			weakest = min(weakest, perfect.with(s.node.Node, set[:k], set[k]).weakest)
		}
		if len(set) > 1 {
			several = true
		} else if s.node.uneven && s.breaksSet(set[0]) {
			score = -breakPoints
		}
	}
	if several {
		score += pointsPerLink * float64(weakest)
	}
	return score
}

// breaksSet reports whether card i and all its closest neighbours were idle before this pod.
func (s *search) breaksSet(i int) bool {
	if s.node.cards[i].free != wholeCard {
		return false
	}
	closest, idle := sdk.LinkNUMA, false
	for j, link := range s.node.linksOf(i) {
		if j == i {
			continue
		}
		switch link, peer := sdk.Link(link), &s.node.cards[j]; {
		case link > closest:
			closest, idle = link, peer.free == wholeCard
		case link == closest:
			idle = idle && peer.free == wholeCard
		}
	}
	return idle
}
