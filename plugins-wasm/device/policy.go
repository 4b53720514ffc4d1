package main

import (
	"math"
	"math/rand/v2"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A policy rates the state of a search, in which the pod has already been given what is being rated.
type policy interface {
	// score rates the node.
	score(s *search) float64
	// preference rates the card at position i against the node's other cards.
	preference(s *search, i int) float64
}

// A measure is a policy that places pods where they add least to some measure of wasted GPU.
type measure interface {
	// typical picks and simplifies the shapes that the measure looks at.
	typical(shapes []*sdk.Shape) []*sdk.Shape
	// waste measures one kind of card on a node, in Milli. frees is in descending order, without zeros.
	waste(m *kindMix, cpu, memory int64, frees []Milli) float64
}

// gain is by how many Milli the pod lowers the node's waste.
func (s *search) gain(m measure) float64 {
	if s.node.wasteMix != s.mix {
		s.measureNode(m)
	}
	return denoise(s.node.waste - s.waste(m, &s.state))
}

func (s *search) measureNode(m measure) {
	s.node.waste, s.node.wasteMix = s.waste(m, &s.node.state), s.mix
}

// denoise removes the noise of floating point, which would move scores that lie exactly on a step.
// Wasm has an instruction for rounding to even, but not for math.Round.
func denoise(milli float64) float64 { return math.RoundToEven(milli*1e6) / 1e6 }

func (s *search) waste(m measure, st *state) float64 {
	total := 0.0
	for _, kind := range s.node.kinds {
		if s.frees = s.node.appendFrees(s.frees[:0], st.cards, kind); len(s.frees) > 0 {
			total += m.waste(s.mix.on(kind), st.cpu, st.memory, s.frees)
		}
	}
	return total
}

// appendFrees appends the free parts of one kind of the node's cards in descending order, without zeros.
func (n *nodeInfo) appendFrees(frees []Milli, cards []card, kind *kind) []Milli {
	for _, i := range n.open {
		if c := &cards[i]; c.kind == kind && c.free > 0 {
			frees = append(frees, c.free)
			for k := len(frees) - 1; k > 0 && frees[k-1] < frees[k]; k-- {
				frees[k-1], frees[k] = frees[k], frees[k-1]
			}
		}
	}
	return frees
}

func sum(frees []Milli) (total int64) {
	for _, free := range frees {
		total += int64(free)
	}
	return total
}

// bestFit takes the node with the least CPU and GPU left, and its fullest card.
type bestFit struct{}

func (bestFit) score(s *search) float64 {
	// The baseline in FGD's paper weighs 128 cores the same as 8 cards.
	const cpuPerMilli, perPoint = 16, 2 * 128_000 / 100
	left := s.cpu
	for i := range s.cards {
		left += cpuPerMilli * int64(s.cards[i].free)
	}
	return math.Floor(100 - float64(left)/perPoint)
}

func (bestFit) preference(s *search, i int) float64 { return -float64(s.cards[i].free) }

// random shows what the other policies are worth.
type random struct{}

func (random) score(*search) float64 { return 100 * rand.Float64() }

func (random) preference(*search, int) float64 { return rand.Float64() }
