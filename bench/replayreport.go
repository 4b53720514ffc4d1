package bench

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/bench/internal/replay"
	"github.com/inlay-scheduler/inlay/bench/internal/report"
)

type replayReport struct {
	Version int             `json:"version"`
	Nodes   int             `json:"nodes"`
	Seconds int64           `json:"seconds"`
	Notes   []string        `json:"notes,omitempty"`
	Results []replay.Result `json:"results"`

	trace  string
	ofJobs bool
	// These say which of its two policies a result is named after.
	namesQueue, namesPolicy bool
	// times is set for a page. A terminal gives each time the unit that suits it.
	times *timeUnit
}

func (r replayReport) span(seconds float64) string {
	if r.times == nil {
		return span(seconds)
	}
	return r.times.span(seconds)
}

func (r replayReport) name(result replay.Result) string {
	switch {
	case !r.namesQueue:
		return result.Policy + movesSuffix(result)
	case !r.namesPolicy:
		return result.Queue + movesSuffix(result)
	}
	return result.Queue + "/" + result.Policy + movesSuffix(result)
}

// unit is what a row of the trace is.
func (r replayReport) unit() string {
	if r.ofJobs {
		return "job"
	}
	return "pod"
}

// tenant is what the trace groups its rows by.
func (r replayReport) tenant() string {
	if r.ofJobs {
		return "Team"
	}
	return "Quota"
}

var outcomeColumns = []string{"Started", "Mean wait", "Median", "95%", "Longest", "Preemptions"}

func (r replayReport) outcomeCells(o replay.Outcome) []string {
	return []string{
		fmt.Sprintf("%d of %d", o.Started, o.Jobs),
		r.span(o.Wait.Mean), r.span(float64(o.Wait.P50)), r.span(float64(o.Wait.P95)), r.span(float64(o.Wait.Max)), fmt.Sprint(o.Preemptions),
	}
}

func (r replayReport) setting() string {
	first := r.Results[0]
	what := fmt.Sprintf("%d pods", first.Pods)
	if r.ofJobs {
		what = fmt.Sprintf("%d jobs of %s", first.Jobs, what)
	}
	setting := fmt.Sprintf("%s on %d nodes over %s", what, r.Nodes, r.span(float64(r.Seconds)))
	if first.TimedOut > 0 {
		setting += fmt.Sprintf("; %d were ended at their limit", first.TimedOut)
	}
	return setting
}

func (r replayReport) results() report.Table {
	t := report.Table{Names: 1, Columns: slices.Concat([]string{"Policy", "GPU allocated"}, outcomeColumns, []string{"Lost card hours", "Violations"})}
	for _, result := range r.Results {
		t.Rows = append(t.Rows, slices.Concat(
			[]string{r.name(result), fmt.Sprintf("%.2f%%", result.Allocation)}, r.outcomeCells(result.Outcome),
			[]string{fmt.Sprintf("%.1f", result.LostCardHours), fmt.Sprint(result.Violations)},
		))
	}
	return t
}

// bySize has the policies of one size next to each other. Every result has the same sizes.
func (r replayReport) bySize() report.Table {
	t := report.Table{Title: "By " + r.unit() + " size", Names: 2, Columns: slices.Concat([]string{"Cards", "Policy", "Card hours"}, outcomeColumns)}
	for i := range r.Results[0].Sizes {
		for _, result := range r.Results {
			size := result.Sizes[i]
			t.Rows = append(t.Rows, append([]string{size.Name, r.name(result), fmt.Sprintf("%.1f", size.CardHours)}, r.outcomeCells(size.Outcome)...))
		}
	}
	return t
}

func (r replayReport) byTenant() report.Table {
	t := report.Table{
		Title: "By " + strings.ToLower(r.tenant()), Names: 2, Columns: slices.Concat([]string{r.tenant(), "Policy", "Share", "Card hours"}, outcomeColumns),
	}
	var tenants [][]replay.Tenant
	for _, result := range r.Results {
		tenants = append(tenants, slices.Concat(result.Teams, result.Quotas))
	}
	// Teams without quotas are the usual case, and need no remark.
	remark := !r.ofJobs || slices.ContainsFunc(tenants[0], func(t replay.Tenant) bool { return t.Enforced })
	for i := range tenants[0] {
		for j, result := range r.Results {
			tenant := tenants[j][i]
			name := cmp.Or(tenant.Name, "-")
			if remark && !tenant.Enforced {
				name += " (no limit)"
			}
			cells := []string{name, r.name(result), fmt.Sprintf("%.1f%%", tenant.Share), fmt.Sprintf("%.1f", tenant.CardHours)}
			t.Rows = append(t.Rows, append(cells, r.outcomeCells(tenant.Outcome)...))
		}
	}
	return t
}

func writeTable(out io.Writer, t report.Table) {
	fmt.Fprintf(out, "\n%s\n", strings.ToUpper(strings.Join(t.Columns, "\t")))
	for _, row := range t.Rows {
		cells := make([]string, len(row))
		for i, text := range row {
			cells[i] = cell(text)
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
}

func (r replayReport) writeResults(table io.Writer) {
	fmt.Fprintf(table, "\n%s\n", r.setting())
	writeTable(table, r.results())
}

func (r replayReport) writeSizes(table io.Writer) { writeTable(table, r.bySize()) }

func (r replayReport) writeTenants(table io.Writer) { writeTable(table, r.byTenant()) }

func (r replayReport) writeTimeline(table io.Writer) {
	fmt.Fprint(table, "\nFROM")
	for _, result := range r.Results {
		fmt.Fprintf(table, "\t%s: ALLOCATED\tWAITING", cell(r.name(result)))
	}
	const perRow = replay.Intervals / 10
	for first := 0; first < replay.Intervals; first += perRow {
		fmt.Fprint(table, "\n", span(float64(r.Seconds)*float64(first)/replay.Intervals))
		for _, result := range r.Results {
			var allocation, waiting float64
			for _, interval := range result.Timeline[first : first+perRow] {
				allocation, waiting = allocation+interval.Allocation/perRow, waiting+interval.Waiting/perRow
			}
			fmt.Fprintf(table, "\t%.1f%%\t%.1f", allocation, waiting)
		}
	}
	fmt.Fprintln(table)
}

func (r replayReport) page() report.Page {
	// The unit suits the longest wait, unless the period would then come to too many of them.
	scale := float64(r.Seconds) / 500
	for _, result := range r.Results {
		scale = max(scale, float64(result.Wait.Max))
	}
	r.times = new(unitFor(scale))
	results := r.results()
	page := report.Page{
		Title: "Inlay replay: " + filepath.Base(r.trace), Setting: r.setting() + ", on a virtual clock.",
		Columns: results.Columns, Tables: []report.Table{r.bySize(), r.byTenant()}, Details: strings.Join(r.Notes, "\n"),
	}
	if moves := r.moves(); len(moves.Rows) > 0 {
		page.Tables = slices.Insert(page.Tables, 0, moves)
	}
	since := r.times.name + " since the trace's start"
	means := report.Ranking{Title: "GPU allocated", Key: true, Note: "The mean over the trace's period, without work lost to evictions.", Format: "%.2f%%"}
	waits := report.Ranking{Title: "Mean wait", Key: true, Note: "Each " + r.unit() + "'s whole time in the queue. Less is better.", Format: r.times.format}
	longest := report.Ranking{Title: "Longest wait", Key: true, Note: "Less is better.", Format: r.times.format}
	allocated := report.Chart{Title: "Allocation", Note: "The mean of each hundredth of the period.", X: since, Y: "% of GPU allocated"}
	waiting := report.Chart{Title: "Pods waiting", Note: allocated.Note, X: since, Y: "pods"}
	if r.ofJobs {
		waiting.Title, waiting.Y = "Jobs waiting", "jobs"
	}
	for i, result := range r.Results {
		page.Entrants = append(page.Entrants, report.Entrant{Name: r.name(result), Cells: results.Rows[i][1:]})
		for _, example := range result.Examples {
			page.Problems = append(page.Problems, "Violation by "+r.name(result)+": "+example)
		}
		var curve, queue []report.Point
		for _, interval := range result.Timeline {
			at := (interval.Second - result.Timeline[0].Second) / r.times.seconds
			curve, queue = append(curve, report.Point{X: at, Y: interval.Allocation}), append(queue, report.Point{X: at, Y: interval.Waiting})
		}
		means.Values, waits.Values = append(means.Values, result.Allocation), append(waits.Values, result.Wait.Mean/r.times.seconds)
		longest.Values = append(longest.Values, float64(result.Wait.Max)/r.times.seconds)
		allocated.Lines, waiting.Lines = append(allocated.Lines, curve), append(waiting.Lines, queue)
	}
	page.Rankings, page.Charts = []report.Ranking{means, waits, longest}, []report.Chart{allocated, waiting}
	return page
}
