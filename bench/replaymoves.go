package bench

import (
	"fmt"
	"io"

	"github.com/inlay-scheduler/inlay/bench/internal/replay"
	"github.com/inlay-scheduler/inlay/bench/internal/report"
)

func movesSuffix(result replay.Result) string {
	if result.Moves == nil {
		return ""
	}
	return "+moves"
}

// moves compares each result that has moves with the one before it, which is of the same policy without.
func (r replayReport) moves() report.Table {
	t := report.Table{Title: "What moves gain and cost", Names: 1, Columns: []string{
		"Policy", "Mean wait", "Longest", "GPU allocated", "Pods moved", "For " + r.unit() + "s", "Card hours lost to moves", "Movers' wait",
	}}
	change := func(seconds float64) string {
		if seconds < 0 {
			return "-" + span(-seconds)
		}
		return "+" + span(seconds)
	}
	for i, with := range r.Results {
		if moves := with.Moves; moves != nil {
			without := r.Results[i-1]
			t.Rows = append(t.Rows, []string{
				r.name(with), change(with.Wait.Mean - without.Wait.Mean), change(float64(with.Wait.Max - without.Wait.Max)),
				fmt.Sprintf("%+.2f points", with.Allocation-without.Allocation), fmt.Sprint(moves.Pods), fmt.Sprint(moves.For),
				fmt.Sprintf("%.1f", moves.LostCardHours), span(float64(moves.WaitSeconds)),
			})
		}
	}
	return t
}

func (r replayReport) writeMoves(table io.Writer) {
	if moves := r.moves(); len(moves.Rows) > 0 {
		writeTable(table, moves)
	}
}
