package main

import (
	"cmp"
	"math"
	"slices"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// fgd is Fragmentation Gradient Descent (Weng et al., USENIX ATC '23). A node's waste is the free GPU that a
// typical pod could not use.
type fgd struct{}

// maxShapes bounds the cost of a score, which grows with the mix.
const maxShapes = 256

// score is deliberately coarse: ties go to the first node, which keeps later nodes empty.
func (f fgd) score(s *search) float64 {
	return math.Floor(100 / (1 + math.Exp(-s.gain(f)/float64(wholeCard))))
}

func (f fgd) preference(s *search, _ int) float64 { return f.score(s) }

// typical ignores memory, and keeps the most frequent shapes that cover 95% of pods.
func (fgd) typical(shapes []*sdk.Shape) []*sdk.Shape {
	shapes = mergeShapes(shapes, func(pod *sdk.Pod) { pod.MemoryBytes = 0 })
	slices.SortStableFunc(shapes, func(a, b *sdk.Shape) int {
		x, y := mainRequest(a.Pod), mainRequest(b.Pod)
		return cmp.Or(
			cmp.Compare(b.Count, a.Count),
			cmp.Compare(b.Pod.CpuMilli, a.Pod.CpuMilli),
			cmp.Compare(y.GetMemoryPercent(), x.GetMemoryPercent()),
			cmp.Compare(y.GetMemoryMib(), x.GetMemoryMib()),
			cmp.Compare(y.GetCount(), x.GetCount()),
			strings.Compare(strings.Join(y.GetUseModels(), "|"), strings.Join(x.GetUseModels(), "|")))
	})
	var total, covered uint64
	for _, shape := range shapes {
		total += uint64(shape.Count)
	}
	for i, shape := range shapes {
		if covered += uint64(shape.Count); covered*100 >= total*95 || i+1 == maxShapes {
			return shapes[:i+1]
		}
	}
	return shapes
}

func (fgd) waste(m *kindMix, cpu, _ int64, frees []Milli) float64 {
	waste := sum(frees) * m.total
	fitting, usable := 0, int64(0)
	for i := range m.shapes {
		shape := &m.shapes[i]
		for ; fitting < len(frees) && frees[fitting] >= shape.milli; fitting++ {
			usable += int64(frees[fitting])
		}
		if fitting >= shape.count && shape.cpu <= cpu {
			waste -= shape.weight * usable
		}
	}
	return float64(waste) / float64(max(m.total, 1))
}
