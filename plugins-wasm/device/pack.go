package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// pack places a pod where it destroys least of what future pods could use. From the mix it works out, for each
// kind of card:
//
//   - what a card's free part is worth, by the prices of an ideal packing of the mix's shares (prices.go);
//   - how much CPU and memory the pods that would fill that part will need;
//   - how many pods want more idle cards than a node has.
//
// The weights are round numbers that did well on real and synthetic workloads alike; none is one trace's optimum.
type pack struct{}

const (
	// strandingWeight is the part of a predicted shortage of CPU or memory that counts. Not all of it does,
	// because the policy steers hungry pods to other nodes.
	strandingWeight = 0.6
	// gangWeight is the same for idle cards that are too few for a pod that wants several.
	gangWeight = 0.5
	// openingCost, in Milli for a half-used card, favours finishing cards where the prices are indifferent.
	openingCost = 20
	// scoreStep is the Milli in one point. Coarse scores tie, ties go to the first node, and later nodes stay empty.
	scoreStep = 40
	// appetites is how many quantiles stand for the pods' need of CPU and memory.
	appetites = 8
)

func (p pack) score(s *search) float64 { return points(p.preference(s, 0)) }

func points(preference float64) float64 { return 50 + math.Floor(preference/scoreStep) }

func (p pack) preference(s *search, _ int) float64 { return s.gain(p) + float64(s.taken) }

func (pack) typical(shapes []*sdk.Shape) []*sdk.Shape { return shapes }

// An outlook is what pack expects of one kind of card.
type outlook struct {
	// worth and needs are by the card's free part, in cells.
	worth [cells + 1]float64
	needs [cells + 1]*[appetites]appetite
	// tooFew[n] is the fraction of pods that want more than n cards.
	tooFew []float64
	// groups is scratch memory for waste.
	groups []group
}

// A group is a node's cards that have the same free part, and what they are worth together.
type group struct {
	worth float64
	cells int
}

// An appetite is the CPU and memory that pods take for each Milli of GPU.
type appetite struct{ cpu, memory float64 }

// waste is the negative of what the cards are worth, less what the node is likely to strand.
func (pack) waste(m *kindMix, cpu, memory int64, frees []Milli) float64 {
	o := m.lookOut()
	groups := o.groups[:0]
	worth, waste, idle := 0.0, 0.0, 0
	for i := 0; i < len(frees); {
		free, first := frees[i], i
		for i < len(frees) && frees[i] == free {
			i++
		}
		if free == wholeCard {
			idle = i
		}
		count := float64(i - first)
		value := count * o.worth[cellsOf(free)]
		worth += value
		waste += count * opening(free)
		groups = append(groups, group{value, cellsOf(free)})
	}
	o.groups = groups
	// The quantiles rise, so below the first that the node can feed, it can feed all.
	for q := appetites - 1; q >= 0; q-- {
		var needed appetite
		for _, g := range groups {
			needs := &o.needs[g.cells][q]
			needed.cpu += g.worth * needs.cpu
			needed.memory += g.worth * needs.memory
		}
		fed := fedPart(float64(max(cpu, 0)), float64(max(memory, 0)), needed.cpu, needed.memory)
		if fed == 1 {
			break
		}
		waste += strandingWeight * worth * (1 - fed) / appetites
	}
	return waste + o.tooFewWaste(idle) - worth
}

func opening(free Milli) float64 {
	part := float64(free) / float64(wholeCard)
	return openingCost * 4 * part * (1 - part)
}

// fedPart is how much of what is needed a node has, by the scarcer of the two.
func fedPart(cpu, memory, neededCPU, neededMemory float64) float64 {
	fed := 1.0
	if cpu < neededCPU {
		fed = cpu / atLeastOne(neededCPU)
	}
	if memory < fed*neededMemory {
		fed = memory / atLeastOne(neededMemory)
	}
	return fed
}

// atLeastOne is max, which for a float is a call in Wasm.
func atLeastOne(x float64) float64 {
	if x < 1 {
		return 1
	}
	return x
}

func (o *outlook) tooFewWaste(idle int) float64 {
	if idle >= len(o.tooFew) {
		return 0
	}
	return gangWeight * o.tooFew[idle] * float64(idle) * float64(wholeCard)
}

func (m *kindMix) lookOut() *outlook {
	if m.outlook == nil {
		m.outlook = newOutlook(m)
	}
	return m.outlook
}

func newOutlook(m *kindMix) *outlook {
	o, none := &outlook{worth: worthOfCells(m.shapes)}, &[appetites]appetite{}
	for free := range o.needs {
		o.needs[free] = none
	}
	for _, shape := range m.shapes {
		for n := 0; shape.count > 1 && n < shape.count; n++ {
			if n == len(o.tooFew) {
				o.tooFew = append(o.tooFew, 0)
			}
			o.tooFew[n] += float64(shape.weight) / float64(m.total)
		}
	}

	byCPU, byMemory := byAppetite(m.shapes, func(s kindShape) int64 { return s.cpu }), byAppetite(m.shapes, func(s kindShape) int64 { return s.memory })
	// A free part is fed to the shapes that fit it, so its needs change only where another size begins to fit.
	for _, size := range append(sizesOf(m.shapes), size{cells: cells}) {
		cpu, memory := quantiles(byCPU, size.cells), quantiles(byMemory, size.cells)
		needs := &[appetites]appetite{}
		for q := range needs {
			needs[q] = appetite{cpu[q], memory[q]}
		}
		for free := size.cells; free <= cells; free++ {
			o.needs[free] = needs
		}
	}
	return o
}

// An eater is a shape with its need of one resource for each Milli, and its weight in the demand for GPU.
type eater struct {
	cells            int
	perMilli, weight float64
}

func byAppetite(shapes []kindShape, resource func(kindShape) int64) []eater {
	eaters := make([]eater, len(shapes))
	for i, shape := range shapes {
		gpu := float64(shape.count) * float64(shape.milli)
		eaters[i] = eater{cellsOf(shape.milli), float64(resource(shape)) / gpu, float64(shape.weight) * gpu}
	}
	slices.SortFunc(eaters, func(a, b eater) int { return cmp.Compare(a.perMilli, b.perMilli) })
	return eaters
}

// quantiles looks only at the eaters that fit that many cells.
func quantiles(eaters []eater, room int) (result [appetites]float64) {
	total, sum, q := 0.0, 0.0, 0
	for _, e := range eaters {
		if e.cells <= room {
			total += e.weight
		}
	}
	for _, e := range eaters {
		if e.cells > room {
			continue
		}
		for sum += e.weight; q < appetites && sum >= total*(float64(q)+0.5)/appetites; q++ {
			result[q] = e.perMilli
		}
	}
	return result
}
