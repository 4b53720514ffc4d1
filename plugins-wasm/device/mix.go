package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A mix is the workload that a measure expects.
type mix struct {
	shapes []*sdk.Shape
	total  int64
	kinds  []*kindMix
}

// A kindMix is the mix as one kind of card sees it.
type kindMix struct {
	// shapes holds those that can use the card, the largest share first. total counts the others too.
	shapes []kindShape
	total  int64
	// outlook is filled in by the pack policy.
	outlook *outlook
}

type kindShape struct {
	milli       Milli
	count       int
	cpu, memory int64
	weight      int64
}

func newMix(shapes []*sdk.Shape) *mix {
	m := &mix{shapes: shapes}
	for _, shape := range shapes {
		m.total += int64(shape.Count)
	}
	return m
}

func (m *mix) on(k *kind) *kindMix {
	for k.id >= len(m.kinds) {
		m.kinds = append(m.kinds, nil)
	}
	if m.kinds[k.id] != nil {
		return m.kinds[k.id]
	}
	weights := map[kindShape]int64{}
	for _, shape := range m.shapes {
		request := mainRequest(shape.Pod)
		if request == nil {
			continue
		}
		if d := demandOn(request, k.example); d.refusal == accepted && d.milli <= wholeCard && shape.Count > 0 {
			weights[kindShape{d.milli, int(request.Count), shape.Pod.CpuMilli, shape.Pod.MemoryBytes, 0}] += int64(shape.Count)
		}
	}
	result := &kindMix{total: m.total}
	for shape, weight := range weights {
		shape.weight = weight
		result.shapes = append(result.shapes, shape)
	}
	slices.SortFunc(result.shapes, func(a, b kindShape) int {
		return cmp.Or(cmp.Compare(b.milli, a.milli), b.count-a.count, cmp.Compare(b.cpu, a.cpu), cmp.Compare(b.memory, a.memory))
	})
	m.kinds[k.id] = result
	return result
}

// distance is the fraction of pods in which two mixes differ.
func (m *mix) distance(other *mix) float64 {
	if m.total == 0 || other.total == 0 {
		return 1
	}
	shares := map[string]float64{}
	for _, shape := range other.shapes {
		shares[shapeKey(shape.Pod)] = float64(shape.Count) / float64(other.total)
	}
	common := 0.0
	for _, shape := range m.shapes {
		common += math.Min(shares[shapeKey(shape.Pod)], float64(shape.Count)/float64(m.total))
	}
	return 1 - common
}

func shapeKey(pod *sdk.Pod) string {
	key, err := pod.MarshalVT()
	if err != nil {
		panic(err)
	}
	return string(key)
}

// mergeShapes simplifies a copy of each shape and adds up those that have become equal.
func mergeShapes(shapes []*sdk.Shape, simplify func(*sdk.Pod)) []*sdk.Shape {
	var merged []*sdk.Shape
	byKey := map[string]*sdk.Shape{}
	for _, shape := range shapes {
		pod := shape.Pod.CloneVT()
		simplify(pod)
		key := shapeKey(pod)
		if byKey[key] == nil {
			byKey[key] = &sdk.Shape{Pod: pod}
			merged = append(merged, byKey[key])
		}
		byKey[key].Count += shape.Count
	}
	return merged
}

// mainRequest stands for a pod in the mix: its first lasting request for the most cards, or nil.
func mainRequest(pod *sdk.Pod) *sdk.Request {
	var main *sdk.Request
	for _, request := range pod.Requests {
		if !request.Transient && request.Count > main.GetCount() {
			main = request
		}
	}
	return main
}
