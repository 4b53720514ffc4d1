package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

type pack struct{}

func (p pack) score(s *search) float64 { return 50 + math.Floor(s.gain(p)/40) }

func (p pack) preference(s *search, _ int) float64 { return s.gain(p) }

func (pack) typical(shapes []*sdk.Shape) []*sdk.Shape {
	shapes = mergeShapes(shapes, func(*sdk.Pod) {})
	slices.SortStableFunc(shapes, func(a, b *sdk.Shape) int { return cmp.Compare(b.Count, a.Count) })
	return shapes[:min(len(shapes), maxShapes)]
}

func (pack) waste(m *kindMix, cpu, memory int64, frees []Milli) float64 {
	return fgd{}.waste(m, cpu, memory, frees)
}
