package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/bench/internal/report"
	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
)

func (r whatIfReport) page() report.Page {
	page := report.Page{
		Title: "Inlay what-if: " + filepath.Base(r.Snapshot), Setting: r.setting() + ".", Subject: 1,
		Columns: []string{"Cluster", "Nodes", "Cards", "Idle cards", "Pods running", "Pods waiting", "GPU allocated", "CPU allocated"},
	}
	waiting := report.Ranking{Title: "Pods waiting", Key: true, Note: "An evicted pod counts as waiting. Less is better.", Format: "%.0f"}
	allocated := report.Ranking{Title: "Cards allocated", Key: true, Note: "A share counts as the larger of its memory and core fractions.", Format: "%.2f"}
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
