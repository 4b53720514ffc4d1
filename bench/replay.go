package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench/internal/contest"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/replay"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
)

type replayer struct {
	nodes, pods, profile string
	policies             []string
	priorities           map[string]int
	json                 bool
	inlay                scheduler.Options
	display              *progress.Display
	page                 pageMaker
}

type replayReport struct {
	Version int             `json:"version"`
	Nodes   int             `json:"nodes"`
	Seconds int64           `json:"seconds"`
	Results []replay.Result `json:"results"`

	pods string
}

func replayCommand() *cobra.Command {
	var r replayer
	command := &cobra.Command{
		Use:   "replay",
		Short: "Play a trace's arrivals and departures on a virtual clock: waits, allocation, preemptions and shares",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			r.display = progress.New(command.ErrOrStderr())
			defer r.display.Clear()
			return withScratch(command.Context(), &r.inlay, func() error { return r.run(command.Context(), command.OutOrStdout()) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&r.nodes, "nodes", "", "the trace's node list as CSV")
	flags.StringVar(&r.pods, "pods", "", "the trace's pod list as CSV, with creation_time and deletion_time")
	flags.StringVar(&r.profile, "profile", "", "a profile with the quotas that the trace's quota or qos column names")
	flags.StringToIntVar(&r.priorities, "priorities", nil, "priorities by the qos column, over LS=2,Guaranteed=2,Burstable=1,BE=0")
	flags.StringSliceVar(&r.policies, "policy", nil, "the policies to compare: "+policyNames+" (default pack)")
	flags.BoolVar(&r.json, "json", false, "print one JSON document")
	addPluginFlag(flags, &r.inlay)
	return withReport(command, &r.page)
}

func (r *replayer) load() (*workload.Timeline, []*elasticquota.ElasticQuota, error) {
	if r.nodes == "" || r.pods == "" {
		return nil, nil, errors.New("give a trace with --nodes and --pods")
	}
	tenancy := workload.Tenancy{Priorities: map[string]int32{"ls": 2, "guaranteed": 2, "burstable": 1, "be": 0}, Quotas: map[string]bool{}}
	for class, priority := range r.priorities {
		if priority < 0 || priority > workload.MaxPriority {
			return nil, nil, fmt.Errorf("--priorities gives %.40q %d; write 0 to %d", class, priority, workload.MaxPriority)
		}
		tenancy.Priorities[strings.ToLower(strings.TrimSpace(class))] = int32(priority)
	}
	profile, err := workload.LoadProfile(cmp.Or(r.profile, "empty"))
	if err != nil {
		return nil, nil, err
	}
	if len(profile.Nodes)+len(profile.Pods) > 0 {
		return nil, nil, fmt.Errorf("profile %s has nodes or pods, but a replay takes those from the trace; leave only its quotas", r.profile)
	}
	for _, q := range profile.Quotas {
		tenancy.Quotas[q.Name] = !q.IsParent()
	}
	timeline, err := workload.LoadTimeline(r.nodes, r.pods, tenancy)
	if err == nil && len(profile.Quotas) > 0 && !slices.ContainsFunc(timeline.Lives, func(l workload.Life) bool { return l.Quota != "" }) {
		err = fmt.Errorf("no pod of %s is in a quota of %s; add a quota column, or name the quotas after the qos column", r.pods, r.profile)
	}
	return timeline, profile.Quotas, err
}

func (r *replayer) run(ctx context.Context, out io.Writer) error {
	timeline, quotas, err := r.load()
	if err != nil {
		return err
	}
	options, unnamed, err := policyOptions(ctx, r.inlay, r.policies)
	if err != nil {
		return err
	}
	if err := showMisfits(ctx, r.display, timeline.Workload("")); err != nil {
		return err
	}
	report := replayReport{Version: 1, Nodes: len(timeline.Nodes), Seconds: timeline.End - timeline.Start, pods: r.pods}
	for _, o := range options {
		name := cmp.Or(o.Policy, unnamed)
		r.display.Begin(name+": arrivals", len(timeline.Pods))
		result, err := replay.Play(ctx, timeline, quotas, o, r.display.Step)
		if err != nil {
			return fmt.Errorf("policy %s: %w", name, err)
		}
		result.Policy = name
		report.Results = append(report.Results, result)
	}
	r.page = report.page
	r.display.Clear()
	if r.json {
		err = cli.WriteJSON(out, report)
	} else {
		_, err = io.WriteString(out, columns(report.writeResults, report.writeQuotas, report.writeTimeline))
	}
	for _, result := range report.Results {
		if err := violationsError(result.Policy, result.Violations, result.Examples); err != nil {
			return err
		}
	}
	return err
}

// policyOptions returns a checked configuration for each policy, and what to call one that names none.
func policyOptions(ctx context.Context, inlay scheduler.Options, policies []string) (options []scheduler.Options, unnamed string, err error) {
	// With no policy named, a user's device plugin is given no configuration.
	if unnamed = "pack"; len(inlay.Plugins) > 0 {
		unnamed = filepath.Base(inlay.Plugins[0])
	}
	if len(policies) == 0 {
		policies = []string{""}
	}
	for _, policy := range policies {
		inlay.Policy = strings.TrimSpace(policy)
		if err := contest.Preflight(ctx, inlay); err != nil {
			return nil, "", err
		}
		options = append(options, inlay)
	}
	return options, unnamed, nil
}

const outcomeHeader = "STARTED\tMEAN WAIT\tMEDIAN\t95%\tLONGEST\tPREEMPTIONS"

func outcomeCells(o replay.Outcome) string {
	return fmt.Sprintf("%d of %d\t%s\t%s\t%s\t%s\t%d", o.Started, o.Pods,
		span(o.Wait.Mean), span(float64(o.Wait.P50)), span(float64(o.Wait.P95)), span(float64(o.Wait.Max)), o.Preemptions)
}

func resultCells(r replay.Result) string {
	return fmt.Sprintf("%.2f%%\t%s\t%.1f\t%d", r.Allocation, outcomeCells(r.Outcome), r.LostCardHours, r.Violations)
}

func (r replayReport) setting() string {
	return fmt.Sprintf("%d pods on %d nodes over %s", r.Results[0].Pods, r.Nodes, span(float64(r.Seconds)))
}

func (r replayReport) writeResults(table io.Writer) {
	fmt.Fprintf(table, "\n%s\n\nPOLICY\tGPU ALLOCATED\t%s\tLOST CARD HOURS\tVIOLATIONS\n", r.setting(), outcomeHeader)
	for _, result := range r.Results {
		fmt.Fprintf(table, "%s\t%s\n", cell(result.Policy), resultCells(result))
	}
}

func (r replayReport) writeQuotas(table io.Writer) {
	fmt.Fprintf(table, "\nPOLICY\tQUOTA\tSHARE\tCARD HOURS\t%s\n", outcomeHeader)
	for _, result := range r.Results {
		for _, t := range result.Quotas {
			name := cell(cmp.Or(t.Name, "-"))
			if !t.Enforced {
				name += " (no limit)"
			}
			fmt.Fprintf(table, "%s\t%s\t%.1f%%\t%.1f\t%s\n", cell(result.Policy), name, t.Share, t.CardHours, outcomeCells(t.Outcome))
		}
	}
}

func (r replayReport) writeTimeline(table io.Writer) {
	fmt.Fprint(table, "\nFROM")
	for _, result := range r.Results {
		fmt.Fprintf(table, "\t%s: ALLOCATED\tWAITING", cell(result.Policy))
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
