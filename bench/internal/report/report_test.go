package report

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAxesEndOnRoundNumbers(t *testing.T) {
	for most, want := range map[float64]string{
		0: "0.0 0.2 0.4 0.6 0.8 1.0", 0.03: "0.000 0.005 0.010 0.015 0.020 0.025 0.030", 0.7: "0.0 0.1 0.2 0.3 0.4 0.5 0.6 0.7",
		99: "0 20 40 60 80 100", 130: "0 20 40 60 80 100 120 140", 10_001: "0 2000 4000 6000 8000 10000 12000",
	} {
		var labels []string
		for _, tick := range axisFor(most).ticks(0, 1) {
			labels = append(labels, tick.Label)
		}
		require.Equal(t, want, strings.Join(labels, " "), most)
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	times := []time.Duration{15, 20, 35, 40, 50}
	for percent, want := range map[int]time.Duration{0: 15, 20: 15, 21: 20, 50: 35, 99: 50, 100: 50} {
		require.Equal(t, want, Percentile(times, percent), percent)
	}
	require.Zero(t, Percentile(nil, 50))
	require.Empty(t, Percentiles(nil, time.Second, 100))
}

func TestALongLineIsThinnedAndKeepsItsEnds(t *testing.T) {
	times := make([]time.Duration, 100_000)
	for i := range times {
		times[i] = time.Minute + time.Duration(i)*10*time.Second/time.Duration(len(times)-1)
	}
	points := strings.Fields(plot(Chart{Lines: [][]Point{Counts(times)}}).Lines[0])
	require.Len(t, points, 400)
	require.Equal(t, []string{"64.0,256.0", "544.0,12.0"}, []string{points[0], points[399]})
}

func TestARunThatPlacedNothingHasNoCurves(t *testing.T) {
	page := Page{Entrants: []Entrant{{Name: "idle"}}, Rankings: []Ranking{{Format: "%.0f", Values: []float64{0}}}, Charts: []Chart{{Lines: [][]Point{nil}}}}
	var text strings.Builder
	require.NoError(t, page.Write(&text))
	require.Contains(t, text.String(), `<rect width="0.0%"`)
	require.NotContains(t, text.String(), "<polyline")
}

func TestAPageStatesTheRatiosOfItsKeyFigures(t *testing.T) {
	page := Page{Entrants: []Entrant{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}, {Name: "e"}}, Subject: 1, Rankings: []Ranking{
		{Title: "Wait", Key: true, Format: "%.0f s", Values: []float64{120, 300, 300, 0, 299}},
		{Title: "Other", Format: "%.0f", Values: []float64{1, 2, 3, 4, 5}},
	}}
	require.Equal(t, []string{
		"Wait: b is at 2.50 times a (300 s against 120 s).", "Wait: b and c tie, at 300 s.", "Wait: b is at 300 s, and d at 0 s.",
		"Wait: b is at 1.003 times e (300 s against 299 s).",
	}, page.Findings())
}
