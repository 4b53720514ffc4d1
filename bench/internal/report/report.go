// Package report writes measurements as one HTML page that needs no other file, no network and no script.
package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"time"
)

//go:embed report.html
var source string

var layout = template.Must(template.New("report").Funcs(template.FuncMap{"pen": penOf, "stripes": stripes, "plot": plot, "bars": bars}).Parse(source))

// A Page compares entrants, such as schedulers or policies.
type Page struct {
	Title, Setting string
	// Columns head the entrants' names, and then their Cells.
	Columns  []string
	Entrants []Entrant
	// Subject is the entrant that the others are compared with.
	Subject  int
	Problems []string
	Rankings []Ranking
	Charts   []Chart
	Tables   []Table
	// Details are shown as a terminal would.
	Details string
}

// An Entrant has the same colour throughout its page.
type Entrant struct {
	Name  string
	Cells []string
}

// A Ranking has a bar for each entrant.
type Ranking struct {
	Title, Note string
	// Key is set for a figure that the page exists to compare.
	Key bool
	// Format prints a value.
	Format string
	Values []float64
}

// A Chart has a line for each entrant, which may be empty. Its axes start at zero, and no value is negative.
type Chart struct {
	Title, Note string
	X, Y        string
	Lines       [][]Point
}

// A Table breaks the results down.
type Table struct {
	Title   string
	Columns []string
	// Names is how many of a row's first cells name it.
	Names int
	Rows  [][]string
}

// A Point is in the units of its chart's axes.
type Point struct{ X, Y float64 }

// Findings returns the ratios of the key figures, the subject's to each other entrant's.
func (p Page) Findings() (findings []string) {
	for _, r := range p.Rankings {
		for i, other := range r.Values {
			if !r.Key || i == p.Subject {
				continue
			}
			own, subject, rival := r.Values[p.Subject], p.Entrants[p.Subject].Name, p.Entrants[i].Name
			var finding string
			switch {
			case own == other:
				finding = fmt.Sprintf("%s and %s tie, at "+r.Format, subject, rival, own)
			case own == 0 || other == 0:
				finding = fmt.Sprintf("%s is at "+r.Format+", and %s at "+r.Format, subject, own, rival, other)
			default:
				finding = fmt.Sprintf("%s is at %s times %s ("+r.Format+" against "+r.Format+")", subject, ratio(own/other), rival, own, other)
			}
			findings = append(findings, r.Title+": "+finding+".")
		}
	}
	return findings
}

// ratio has a third decimal where the second would hide the difference.
func ratio(value float64) string {
	if value < 0.1 || math.Abs(value-1) < 0.1 {
		return fmt.Sprintf("%.3f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// Write writes the page.
func (p Page) Write(out io.Writer) error { return layout.Execute(out, p) }

// Percentile returns the least of the sorted times that this percentage of them do not exceed, or 0 if there are none.
func Percentile(sorted []time.Duration, percent int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[max(0, (len(sorted)*percent+99)/100-1)]
}

// Percentiles returns the line of the sorted times in a unit, up to a percentile.
func Percentiles(sorted []time.Duration, unit time.Duration, last int) (line []Point) {
	for percent := 0; percent <= last && len(sorted) > 0; percent++ {
		line = append(line, Point{float64(percent), float64(Percentile(sorted, percent)) / float64(unit)})
	}
	return line
}

// Counts returns how many of the sorted times have passed, by the seconds since the first.
func Counts(sorted []time.Duration) []Point {
	line := make([]Point, len(sorted))
	for i, at := range sorted {
		line[i] = Point{(at - sorted[0]).Seconds(), float64(i + 1)}
	}
	return line
}

// thin keeps a page small however many pods there were.
func thin(line []Point) (kept []Point) {
	const most = 400
	if len(line) <= most {
		return line
	}
	for i := range most {
		kept = append(kept, line[i*(len(line)-1)/(most-1)])
	}
	return kept
}
