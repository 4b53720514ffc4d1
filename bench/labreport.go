package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
	"github.com/inlay-scheduler/inlay/internal/report"
)

func (r whatIfReport) page() report.Page {
	page := report.Page{
		Title: "Inlay what-if: " + filepath.Base(r.Snapshot), Setting: r.setting() + ".",
		Columns: []string{"Cluster", "Nodes", "Cards", "Idle cards", "Pods running", "Pods waiting", "GPU allocated", "CPU allocated"},
	}
	waiting := report.Ranking{Title: "Pods waiting", Note: "An evicted pod counts as waiting. Less is better.", Format: "%.0f"}
	allocated := report.Ranking{Title: "Cards allocated", Note: "A share counts as the larger of its memory and core fractions.", Format: "%.2f"}
	idle := report.Ranking{Title: "Idle cards", Note: "These have no pod at all, and so can take one that wants a whole card.", Format: "%.0f"}
	add := func(name string, t snapshot.Tally) {
		page.Entrants = append(page.Entrants, report.Entrant{Name: name, Cells: []string{
			strconv.Itoa(t.Nodes), strconv.Itoa(t.Cards), strconv.Itoa(t.IdleCards), strconv.Itoa(t.Running), strconv.Itoa(t.Waiting),
			fmt.Sprintf("%.1f%%", t.GPUAllocation), fmt.Sprintf("%.1f%%", t.CPUAllocation),
		}})
		waiting.Values, idle.Values = append(waiting.Values, float64(t.Waiting)), append(idle.Values, float64(t.IdleCards))
		allocated.Values = append(allocated.Values, t.CardsAllocated)
	}
	add("before", r.Before)
	add("after", r.After)
	for _, example := range r.Runs[0].Examples {
		page.Problems = append(page.Problems, "Violation: "+example)
	}
	page.Rankings, page.Details = []report.Ranking{waiting, allocated, idle}, strings.TrimSpace(columns(r.writeChanges))
	return page
}

func (r replayReport) page() report.Page {
	page := report.Page{
		Title: "Inlay replay: " + filepath.Base(r.pods), Setting: r.setting() + ", on a virtual clock.",
		Columns: []string{"Policy", "GPU allocated", "Started", "Mean wait", "Median", "95%", "Longest", "Preemptions", "Lost card hours", "Violations"},
	}
	const since = "hours since the trace's start"
	means := report.Ranking{Title: "GPU allocated", Note: "The mean over the trace's period.", Format: "%.2f%%"}
	waits := report.Ranking{Title: "Mean wait", Note: "Each pod's whole time without a node. Less is better.", Format: "%.0f s"}
	allocated := report.Chart{Title: "Allocation", Note: "The mean of each hundredth of the period.", X: since, Y: "% of GPU allocated"}
	waiting := report.Chart{Title: "Pods waiting", Note: allocated.Note, X: since, Y: "pods"}
	for _, result := range r.Results {
		page.Entrants = append(page.Entrants, report.Entrant{Name: result.Policy, Cells: strings.Split(resultCells(result), "\t")})
		for _, example := range result.Examples {
			page.Problems = append(page.Problems, "Violation by "+result.Policy+": "+example)
		}
		var curve, queue []report.Point
		for _, interval := range result.Timeline {
			at := (interval.Second - result.Timeline[0].Second) / hour
			curve, queue = append(curve, report.Point{X: at, Y: interval.Allocation}), append(queue, report.Point{X: at, Y: interval.Waiting})
		}
		means.Values, waits.Values = append(means.Values, result.Allocation), append(waits.Values, result.Wait.Mean)
		allocated.Lines, waiting.Lines = append(allocated.Lines, curve), append(waiting.Lines, queue)
	}
	page.Rankings, page.Charts = []report.Ranking{means, waits}, []report.Chart{allocated, waiting}
	page.Details = strings.TrimSpace(columns(r.writeQuotas))
	return page
}
