package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The plotting area within the 560 by 300 picture of report.html.
const left, right, top, bottom = 64, 544, 12, 256

type pen struct{ Colour, Dashes string }

// penOf uses Okabe and Ito's colours, which the colour-blind can tell apart.
func penOf(entrant int) pen {
	colours := []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"}
	dashes := []string{"none", "6 3", "2 3"}
	return pen{colours[entrant%len(colours)], dashes[entrant/len(colours)%len(dashes)]}
}

type tick struct{ At, Label string }

// An axis runs from zero to a round number.
type axis struct {
	step  float64
	steps int
}

func axisFor(most float64) axis {
	const mostSteps = 7
	if most <= 0 {
		most = 1
	}
	power := math.Pow(10, math.Floor(math.Log10(most/mostSteps)))
	step := 10 * power
	for _, factor := range []float64{5, 2, 1} {
		if factor*power*mostSteps >= most {
			step = factor * power
		}
	}
	return axis{step, int(math.Ceil(most/step - 1e-9))}
}

func (a axis) place(value, from, to float64) string {
	return fmt.Sprintf("%.1f", from+(to-from)*value/(a.step*float64(a.steps)))
}

func (a axis) ticks(from, to float64) (ticks []tick) {
	decimals := max(0, int(math.Ceil(-math.Log10(a.step)-1e-9)))
	for i := range a.steps + 1 {
		value := float64(i) * a.step
		ticks = append(ticks, tick{a.place(value, from, to), strconv.FormatFloat(value, 'f', decimals, 64)})
	}
	return ticks
}

type picture struct {
	XTicks, YTicks []tick
	Lines          []string
}

// plot returns nil for a chart without points.
func plot(chart Chart) *picture {
	all := slices.Concat(chart.Lines...)
	if len(all) == 0 {
		return nil
	}
	var most Point
	for _, point := range all {
		most = Point{max(most.X, point.X), max(most.Y, point.Y)}
	}
	x, y := axisFor(most.X), axisFor(most.Y)
	p := &picture{XTicks: x.ticks(left, right), YTicks: y.ticks(bottom, top)}
	for _, line := range chart.Lines {
		var points []string
		for _, point := range thin(line) {
			points = append(points, x.place(point.X, left, right)+","+y.place(point.Y, bottom, top))
		}
		p.Lines = append(p.Lines, strings.Join(points, " "))
	}
	return p
}

type bar struct{ Width, Label string }

func bars(ranking Ranking) (bars []bar) {
	most := slices.Max(append([]float64{math.SmallestNonzeroFloat64}, ranking.Values...))
	for _, value := range ranking.Values {
		bars = append(bars, bar{fmt.Sprintf("%.1f%%", 100*value/most), fmt.Sprintf(ranking.Format, value)})
	}
	return bars
}

// stripes returns where each entrant's stripe begins, and the period after which they repeat. Each line is drawn whole and
// then again within its own stripes, so lines that coincide take turns.
func stripes(entrants []Entrant) (s struct {
	Width, Period int
	Starts        []int
}) {
	s.Width = 9
	for range entrants {
		s.Starts, s.Period = append(s.Starts, s.Period), s.Period+s.Width
	}
	return s
}
