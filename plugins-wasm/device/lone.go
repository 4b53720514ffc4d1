package main

// A pick stands for all of a node's cards that are like it. It is the first of those with the fewest bonds.
type pick struct {
	card
	position, bonds int
	breaksSet       bool
}

// A stock is what pack.waste adds up over a node's cards, so that one card can be exchanged in a few steps.
type stock struct {
	mix     *mix
	outlook *outlook
	// before is the node's waste as it is.
	before, worth, opening float64
	idle                   int
	needed                 [appetites]appetite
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
	st := &node.stock
	if st.mix != s.mix {
		s.takeStock(node)
	}
	n, o := &s.needs[0], st.outlook
	d, cpu, memory := n.on(node.kinds[0]), float64(max(node.cpu-s.pod.CpuMilli, 0)), float64(max(node.memory-s.pod.MemoryBytes, 0))
	var best *pick
	var top float64
	for k := range node.picks {
		p := &node.picks[k]
		if p.memory < d.memory || s.checkCard(n, &p.card, p.position) != accepted {
			continue
		}
		left := p.kind.free(p.memory-d.memory, p.cores-d.cores, p.slots-1)
		from, to, idle := cellsOf(p.free), cellsOf(left), st.idle
		if p.free == wholeCard {
			idle--
		}
		if left == wholeCard {
			idle++
		}
		lost, gained := o.worth[from], o.worth[to]
		worth := st.worth - lost + gained
		waste := st.opening - opening(p.free) + opening(left) + o.tooFewWaste(idle) - worth
		for q := appetites - 1; q >= 0; q-- {
			sum, less, more := &st.needed[q], &o.needs[from][q], &o.needs[to][q]
			fed := fedPart(cpu, memory, sum.cpu-lost*less.cpu+gained*more.cpu, sum.memory-lost*less.memory+gained*more.memory)
			if fed == 1 {
				break
			}
			waste += strandingWeight * worth * (1 - fed) / appetites
		}
		preference := denoise(st.before-waste) + float64(d.milli)
		if best == nil || preference > top || preference == top && (p.bonds < best.bonds || p.bonds == best.bonds && p.position < best.position) {
			best, top = p, preference
		}
	}
	if score = points(top); best != nil && best.breaksSet {
		score -= breakPoints
	}
	return score, best != nil
}

func (s *search) takeStock(node *nodeInfo) {
	if node.picks == nil {
		s.findPicks(node)
	}
	if s.node = node; node.wasteMix != s.mix {
		s.measureNode(pack{})
	}
	o, st := s.mix.on(node.kinds[0]).lookOut(), &node.stock
	*st = stock{mix: s.mix, outlook: o, before: node.waste}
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
		bonds, k := s.bonds(i), 0
		for k < len(picks) && !picks[k].like(&s.cards[i]) {
			k++
		}
		if k == len(picks) {
			picks = append(picks, pick{card: s.cards[i], position: i, bonds: bonds})
		} else if bonds < picks[k].bonds {
			picks[k].position, picks[k].bonds = i, bonds
		}
	}
	for k := range picks {
		picks[k].breaksSet = node.uneven && s.breaksSet(picks[k].position)
	}
	s.picks, node.picks = picks, append([]pick{}, picks...)
}
