package main

// A pick stands for all of a node's cards that are like it. It is the first of those with the fewest bonds.
type pick struct {
	card
	position, bonds, cards int32
	breaksSet              bool
}

// A stock is what pack.waste adds up over a node's cards, so that one card can be exchanged in a few steps.
type stock struct {
	// mix is nil until it has been taken, and kind if the node has several.
	mix     *mix
	kind    *kind
	outlook *outlook
	picks   []pick
	// before is the node's waste as it is.
	before, worth, opening float64
	idle                   int
	needed                 [appetites]appetite
}

// residue is more than rounding leaves of a sum whose terms have all been taken out.
const residue = 0.01

// isLone reports whether the pod has one request, for any cards, and the pack policy alone decides. Most pods do.
func (s *search) isLone() bool {
	if _, packs := s.policy.(pack); !packs || len(s.needs) != 1 || len(s.pod.Budgets) > 0 || s.hami.ordersCards() || s.hami.node != "" {
		return false
	}
	n := &s.needs[0]
	return (n.Count == 1 || n.Count > 1 && !n.SameNuma) && !n.Transient && !n.namesID
}

// scoreLone gives such a pod the score of a search and its first card, or else returns nil. The node must have one kind of card, and no
// choice to make among several. Calls are dear in Wasm, and this makes a fraction of a search's.
func (s *search) scoreLone(node *nodeInfo) (score float64, best *pick) {
	st, n := &node.stock, &s.needs[0]
	if st.mix != s.mix {
		s.takeStock(node)
	}
	several := n.Count > 1
	if st.kind == nil || several && node.uneven {
		return 0, nil
	}
	o, count := st.outlook, float64(n.Count)
	d, cpu, memory := n.on(st.kind), float64(max(node.cpu-s.pod.CpuMilli, 0)), float64(max(node.memory-s.pod.MemoryBytes, 0))
	var top float64
	for k := range st.picks {
		p := &st.picks[k]
		if p.memory < d.memory || p.cores < d.cores || s.checkCard(n, &p.card, int(p.position)) != accepted {
			continue
		}
		if several && (best != nil || p.cards < n.Count) {
			return 0, nil
		}
		left := p.kind.free(p.memory-d.memory, p.cores-d.cores, p.slots-1)
		from, to, idle := cellsOf(p.free), cellsOf(left), st.idle
		if p.free == wholeCard && left != wholeCard {
			idle -= int(n.Count)
		}
		lost, gained := count*o.worth[from], count*o.worth[to]
		worth := st.worth - lost + gained
		waste := st.opening + count*(opening(left)-opening(p.free)) + o.tooFewWaste(idle) - worth
		for q := appetites - 1; q >= 0; q-- {
			sum, less, more := &st.needed[q], &o.needs[from][q], &o.needs[to][q]
			neededCPU, neededMemory := sum.cpu-lost*less.cpu+gained*more.cpu, sum.memory-lost*less.memory+gained*more.memory
			if cpu+residue >= neededCPU && memory+residue >= neededMemory {
				break
			}
			waste += strandingWeight * worth * (1 - fedPart(cpu, memory, neededCPU, neededMemory)) / appetites
		}
		preference := denoise(st.before-waste) + count*float64(d.milli)
		if best == nil || preference > top || preference == top && (p.bonds < best.bonds || p.bonds == best.bonds && p.position < best.position) {
			best, top = p, preference
		}
	}
	switch score = points(top); {
	case several:
		score += pointsPerLink * float64(node.usual)
	case best != nil && best.breaksSet:
		score -= breakPoints
	}
	return score, best
}

func (s *search) takeStock(node *nodeInfo) {
	st := &node.stock
	if len(node.kinds) != 1 {
		st.mix = s.mix
		return
	}
	if st.picks == nil {
		s.findPicks(node)
	}
	if s.node = node; node.wasteMix != s.mix {
		s.measureNode(pack{})
	}
	o := s.mix.on(node.kinds[0]).lookOut()
	*st = stock{mix: s.mix, kind: node.kinds[0], outlook: o, picks: st.picks, before: node.waste}
	for _, i := range node.open {
		free := node.cards[i].free
		worth, needs := o.worth[cellsOf(free)], o.needs[cellsOf(free)]
		st.worth += worth
		st.opening += opening(free)
		if free == wholeCard {
			st.idle++
		}
		for q := range needs {
			st.needed[q].cpu += worth * needs[q].cpu
			st.needed[q].memory += worth * needs[q].memory
		}
	}
}

func (s *search) findPicks(node *nodeInfo) {
	s.start(node)
	picks := s.picks[:0]
	for _, i := range node.open {
		bonds, k := int32(s.bonds(i)), 0
		for k < len(picks) && !picks[k].like(&s.cards[i]) {
			k++
		}
		if k == len(picks) {
			picks = append(picks, pick{card: s.cards[i], position: int32(i), bonds: bonds})
		} else if bonds < picks[k].bonds {
			picks[k].position, picks[k].bonds = int32(i), bonds
		}
		picks[k].cards++
	}
	for k := range picks {
		picks[k].breaksSet = node.uneven && s.breaksSet(int(picks[k].position))
	}
	s.picks, node.stock.picks = picks, append([]pick{}, picks...)
}
