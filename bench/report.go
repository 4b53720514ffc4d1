package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench/internal/report"
)

// A pageMaker is set by a command once it has results.
type pageMaker func() report.Page

// withReport adds --report to a command, and checks all its outputs. The file is opened first, so that a bad path does
// not cost a whole run, and is written after a failed audit too.
func withReport(command *cobra.Command, page *pageMaker) *cobra.Command {
	path := command.Flags().String("report", "", "write the results and their charts to a `file`, as one HTML page")
	run := command.RunE
	command.PreRunE = checkOutputs
	command.RunE = func(command *cobra.Command, args []string) error {
		if *path == "" {
			return run(command, args)
		}
		var failed error
		err := writeWhole(*path, 0o644, func(file io.Writer) error {
			if failed = run(command, args); *page == nil {
				return cmp.Or(failed, errors.New("this run has nothing for --report to draw"))
			}
			return (*page)().Write(file)
		})
		return cmp.Or(err, failed)
	}
	return command
}

// figure writes a dash for what was not measured.
func figure(format string, value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func (r benchReport) page() report.Page {
	inlay := r.Runs[0]
	page := report.Page{
		Title: "Inlay benchmark: " + r.Workload,
		Setting: fmt.Sprintf("%d nodes, %d pods and %d quotas on the %s engine; events %s, hand-over %s. Rounds: %d; figures are medians, and curves the middle round's.",
			inlay.Nodes, inlay.Pods, inlay.Quotas, r.Engine, map[bool]string{true: "on", false: "off"}[r.Events], r.HandOver, len(inlay.Rounds)),
		Columns: []string{"Scheduler", "Bound", "Pods/s", "Least and most", "Start", "Median wait", "99th percentile", "CPU", "Per 1,000 pods", "Peak memory", "Violations"},
	}
	rates := report.Ranking{Title: "Throughput", Key: true, Note: "From the first Binding to the last. More is better.", Format: "%.0f pods/s"}
	tails := report.Ranking{Title: "Latency", Note: "The 99th percentile of the wait for a node. Less is better.", Format: "%.2f s"}
	bound := report.Chart{Title: "Pods bound", Note: "A flat stretch is a stall, or a full cluster.", X: "seconds since the first Binding", Y: "pods"}
	waits := report.Chart{Title: "Wait for a node", Note: "From the scheduler's start, when all pods are queued already.", X: "percentile of bound pods", Y: "seconds"}
	var details strings.Builder
	for _, run := range r.Runs {
		tail, spread := report.Percentile(run.Waits, 99).Seconds(), "-"
		if len(run.Rounds) > 1 {
			spread = fmt.Sprintf("%.0f to %.0f", slices.Min(run.Rounds), slices.Max(run.Rounds))
		}
		page.Entrants = append(page.Entrants, report.Entrant{Name: run.Scheduler, Cells: []string{
			strconv.Itoa(run.Bound), figure("%.0f", run.PodsPerSecond), spread,
			figure("%.2f s", run.StartSeconds), figure("%.2f s", report.Percentile(run.Waits, 50).Seconds()), figure("%.2f s", tail),
			figure("%.1f s", run.CPUSeconds), figure("%.2f s", run.CPUMillisecondsPerPod), figure("%.0f MiB", float64(run.PeakMemoryMiB)),
			strconv.Itoa(run.Violations),
		}})
		for _, example := range run.Examples {
			page.Problems = append(page.Problems, "Violation by "+run.Scheduler+": "+example)
		}
		if err := run.Lost(); err != nil {
			page.Problems = append(page.Problems, err.Error())
		}
		if run.WriteTrials(&details); run.QoS != nil {
			_ = run.QoS.Write(&details) // A builder takes everything.
		}
		rates.Values, tails.Values = append(rates.Values, run.PodsPerSecond), append(tails.Values, tail)
		bound.Lines = append(bound.Lines, report.Counts(run.Waits))
		waits.Lines = append(waits.Lines, report.Percentiles(run.Waits, time.Second, 100))
	}
	page.Rankings, page.Charts, page.Details = []report.Ranking{rates}, []report.Chart{bound, waits}, strings.TrimSpace(details.String())
	if !slices.Contains(tails.Values, 0) { // One that bound nothing would come first.
		page.Rankings = append(page.Rankings, tails)
	}
	return page
}

func (r packReport) page() report.Page {
	page := report.Page{
		Title:   "Inlay packing: " + filepath.Base(r.pods),
		Setting: fmt.Sprintf("On the nodes of %s. Pods arrive one at a time, and each is placed at once or dropped. Seeds: %d; figures are means.", filepath.Base(r.nodes), r.Seeds),
		Columns: []string{"Policy", "Allocated at 100%", "At 130%", "Deviation", "Knew the mix", "Pods/s", "Median latency", "99th percentile", "Violations"},
	}
	const arrived = "demand that has arrived, in % of the cluster's GPU"
	at100 := report.Ranking{Title: "GPU allocated", Key: true, Note: "Once demand equals the cluster's GPU. More is better.", Format: "%.2f%%"}
	rates := report.Ranking{Title: "Throughput", Note: "Of one seed, with one pod in flight; seeds share the machine.", Format: "%.0f pods/s"}
	allocated := report.Chart{Title: "Allocation", Note: "A line leaves the diagonal when pods begin to be dropped.", X: arrived, Y: "% of GPU allocated"}
	wasted := report.Chart{Title: "Lost to packing", Note: "GPU that is idle although dropped pods asked for it. Less is better.", X: arrived, Y: "% of GPU"}
	latency := report.Chart{Title: "Latency", Note: "From a pod's creation to its Binding or refusal.", X: "percentile of pods, up to the 99th", Y: "milliseconds"}
	for _, result := range r.Results {
		latencies, total := result.Latencies(), time.Duration(1)
		for _, l := range latencies {
			total += l
		}
		rate := float64(len(latencies)) / total.Seconds()
		milliseconds := func(percent int) string {
			return figure("%.2f ms", 1000*report.Percentile(latencies, percent).Seconds())
		}
		page.Entrants = append(page.Entrants, report.Entrant{Name: result.Policy, Cells: []string{
			fmt.Sprintf("%.2f%%", result.AllocationAt100), fmt.Sprintf("%.2f%%", result.AllocationAt130), fmt.Sprintf("%.2f", result.DeviationAt100),
			map[bool]string{true: "yes", false: "no"}[result.KnewMix], figure("%.0f", rate), milliseconds(50), milliseconds(99), strconv.Itoa(result.Violations),
		}})
		var curve, loss []report.Point
		for percent, stage := range result.Stages() {
			curve = append(curve, report.Point{X: float64(percent), Y: stage.Allocated})
			loss = append(loss, report.Point{X: float64(percent), Y: stage.Lost})
		}
		for _, run := range result.Runs {
			if len(run.Violations) > 0 {
				page.Problems = append(page.Problems, fmt.Sprintf("Violation by %s, seed %d: %s", result.Policy, run.Seed, run.Violations[0]))
			}
		}
		at100.Values, rates.Values = append(at100.Values, result.AllocationAt100), append(rates.Values, rate)
		allocated.Lines, wasted.Lines = append(allocated.Lines, curve), append(wasted.Lines, loss)
		latency.Lines = append(latency.Lines, report.Percentiles(latencies, time.Millisecond, 99))
	}
	page.Rankings, page.Charts = []report.Ranking{at100, rates}, []report.Chart{allocated, wasted, latency}
	return page
}
