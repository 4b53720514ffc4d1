package replay

import (
	"cmp"
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"
)

// An ending is what became of a run.
type ending string

const (
	finished     ending = "finished"
	evicted      ending = "evicted"
	stillRunning ending = "running"
)

// A run is one pod's stay on a node, under the names that the trace gives them.
type run struct {
	job, node  string
	start, end int64
	ending     ending
}

// WriteSchedule writes a row for each run of each pod, in the order of their starts. It takes a name for each result.
func WriteSchedule(out io.Writer, results []Result, name func(Result) string) error {
	rows := csv.NewWriter(out)
	_ = rows.Write([]string{"queue", "job", "node", "start_s", "end_s", "outcome"}) // Error has the first failure.
	for _, result := range results {
		queue := asText(name(result))
		for _, r := range slices.SortedStableFunc(slices.Values(result.runs), func(a, b run) int { return cmp.Compare(a.start, b.start) }) {
			end := ""
			if r.ending != stillRunning {
				end = strconv.FormatInt(r.end, 10)
			}
			_ = rows.Write([]string{queue, asText(r.job), asText(r.node), strconv.FormatInt(r.start, 10), end, string(r.ending)})
		}
	}
	rows.Flush()
	return rows.Error()
}

// asText keeps a spreadsheet from taking a name for a formula.
func asText(name string) string {
	if strings.IndexAny(name, "=+-@\t\r") == 0 {
		return "'" + name
	}
	return name
}
