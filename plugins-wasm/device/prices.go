package main

import (
	"math"
	"slices"
)

// Packing the mix's shares into as few cards as possible is the cutting-stock problem. Its dual gives each size
// a price, in cards: what one more share of that size would cost. A share of 0.81 costs nearly a whole card if
// hardly anything fits beside it. The free part of a card is then worth the dearest set of shares that fits it,
// and placing shares where they lose least worth follows the ideal packing, without knowing the order of arrival.

const (
	// cells is the resolution: percentages and eighths of a card are exact.
	cells = 200
	// maxSizes and priceRounds bound the work, which is their product with cells.
	maxSizes    = 32
	priceRounds = 40
	// temperature, in cards, is how much worse than the best a way to fill a card may be and still be used.
	temperature = 0.01
)

func cellsOf(milli Milli) int { return int(milli * cells / wholeCard) }

// A size is a share that is less than a card, with how many of it the mix has.
type size struct {
	cells  int
	weight float64
}

// sizesOf returns the sizes in rising order. If there are too many, the lightest are rounded up to the next.
func sizesOf(shapes []kindShape) []size {
	var weights [cells]float64
	for _, shape := range shapes {
		if shape.milli < wholeCard {
			weights[max(1, cellsOf(shape.milli))] += float64(shape.weight) * float64(shape.count)
		}
	}
	var sizes []size
	for cells, weight := range weights {
		if weight > 0 {
			sizes = append(sizes, size{cells, weight})
		}
	}
	for len(sizes) > maxSizes {
		loss := func(i int) float64 { return sizes[i].weight * float64(sizes[i+1].cells-sizes[i].cells) }
		least := 0
		for i := range len(sizes) - 1 {
			if loss(i) < loss(least) {
				least = i
			}
		}
		sizes[least+1].weight += sizes[least].weight
		sizes = slices.Delete(sizes, least, least+1)
	}
	return sizes
}

// worthOfCells returns the Milli that each amount of free cells is worth. An idle card is worth a whole one.
func worthOfCells(shapes []kindShape) (worth [cells + 1]float64) {
	sizes := sizesOf(shapes)
	prices := pricesOf(sizes)
	for free := 1; free <= cells; free++ {
		if worth[free] = worth[free-1]; len(sizes) == 0 {
			worth[free] = float64(free)
		}
		for i := 0; i < len(sizes) && sizes[i].cells <= free; i++ {
			worth[free] = max(worth[free], worth[free-sizes[i].cells]+prices[i])
		}
	}
	scale := float64(wholeCard) / max(worth[cells], math.SmallestNonzeroFloat32)
	for free := range worth {
		worth[free] *= scale
	}
	worth[cells] = float64(wholeCard)
	return worth
}

// pricesOf solves a smoothed dual. Each way of filling a card is given a likelihood that grows exponentially
// with the price of its contents, and prices move until the sizes are used as often as they arrive.
func pricesOf(sizes []size) []float64 {
	prices, odds, used := make([]float64, len(sizes)), make([]float64, len(sizes)), make([]float64, len(sizes))
	arrivals := 0.0
	for i, s := range sizes {
		prices[i], arrivals = float64(s.cells)/cells, arrivals+s.weight
	}
	// Likelihoods are relative to selling every cell at its plain fraction of a card, which keeps them in range.
	var unsold [cells + 1]float64
	for free := range unsold {
		unsold[free] = math.Exp(-float64(free) / cells / temperature)
	}
	for round := 0; round < priceRounds && len(sizes) > 0; round++ {
		for i, s := range sizes {
			odds[i] = math.Exp((prices[i] - float64(s.cells)/cells) / temperature)
		}
		// ways[free] sums the likelihoods of all ways to fill that many cells.
		ways := unsold
		for free := range ways {
			for i := 0; i < len(sizes) && sizes[i].cells <= free; i++ {
				ways[free] += odds[i] * ways[free-sizes[i].cells]
			}
		}
		// reach[free] sums those of getting there from an idle card.
		var reach [cells + 1]float64
		reach[cells] = 1 / ways[cells]
		clear(used)
		uses := 0.0
		for free := cells; free > 0; free-- {
			for i := 0; i < len(sizes) && sizes[i].cells <= free && reach[free] > 0; i++ {
				step, rest := reach[free]*odds[i], free-sizes[i].cells
				reach[rest] += step
				used[i] += step * ways[rest]
				uses += step * ways[rest]
			}
		}
		const damping, longestStep = 0.5, 3
		cardPrice := 1 + temperature*math.Log(ways[cells])
		for i, s := range sizes {
			shortfall := math.Log(s.weight / arrivals * uses / max(used[i], math.SmallestNonzeroFloat32))
			prices[i] = max(0, (prices[i]+damping*temperature*max(-longestStep, min(shortfall, longestStep)))/cardPrice)
		}
	}
	return prices
}
