package main

import "math"

// A pick stands for all of a node's cards that are like it. It is the first of those with the fewest bonds.
type pick struct {
	position, bonds int
	breaksSet       bool
}

// isLone reports whether the pod wants any one card, and the pack policy alone decides. Most pods do.
func (s *search) isLone() bool {
	if _, packs := s.policy.(pack); !packs || len(s.needs) != 1 || len(s.pod.Budgets) > 0 || s.hami.ordersCards() || s.hami.node != "" {
		return false
	}
	n := &s.needs[0]
	return n.Count == 1 && !n.Transient && !n.namesID
}

// scoreLone gives such a pod the score of a search, on a node with one kind of card, or else returns false. Calls are
// dear in Wasm, and this makes a fraction of a search's.
func (s *search) scoreLone(node *nodeInfo) (score float64, done bool) {
	if len(node.kinds) != 1 {
		return 0, false
	}
	if node.picks == nil {
		s.findPicks(node)
	}
	if s.node = node; node.wasteMix != s.mix {
		s.measureNode(pack{})
	}
	n, mix := &s.needs[0], s.mix.on(node.kinds[0])
	d := n.on(node.kinds[0])
	var best *pick
	var top float64
	for k := range node.picks {
		p := &node.picks[k]
		c := node.cards[p.position]
		if s.checkCard(n, &c, p.position) != accepted {
			continue
		}
		before := c.free
		c.memory, c.cores, c.slots = c.memory-d.memory, c.cores-d.cores, c.slots-1
		c.measure()
		waste := 0.0
		if s.frees = lowered(s.frees[:0], node.frees, before, c.free); len(s.frees) > 0 {
			waste = pack{}.waste(mix, node.cpu-s.pod.CpuMilli, node.memory-s.pod.MemoryBytes, s.frees)
		}
		preference := denoise(node.waste-waste) + float64(d.milli)
		if best == nil || preference > top || preference == top && (p.bonds < best.bonds || p.bonds == best.bonds && p.position < best.position) {
			best, top = p, preference
		}
	}
	if score = points(top); best != nil && best.breaksSet {
		score -= breakPoints
	}
	return score, best != nil
}

// lowered appends descending frees to result, with one that is before replaced by after, and without zeros.
func lowered(result, frees []Milli, before, after Milli) []Milli {
	for _, free := range frees {
		if free == before {
			before = math.MinInt32
			continue
		}
		if free < after {
			result, after = append(result, after), 0
		}
		result = append(result, free)
	}
	if after > 0 {
		result = append(result, after)
	}
	return result
}

func (s *search) findPicks(node *nodeInfo) {
	s.start(node)
	picks := make([]pick, 0, len(node.open))
	for _, i := range node.open {
		p, k := pick{position: i, bonds: s.bonds(i)}, 0
		for k < len(picks) && !s.cards[picks[k].position].like(&s.cards[i]) {
			k++
		}
		if k == len(picks) {
			picks = append(picks, p)
		} else if p.bonds < picks[k].bonds {
			picks[k] = p
		}
	}
	for k := range picks {
		picks[k].breaksSet = node.uneven && s.breaksSet(picks[k].position)
	}
	node.picks, node.frees = picks, node.appendFrees(make([]Milli, 0, len(node.open)), node.cards, node.kinds[0])
}
