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
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/simqos"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

type benchmark struct {
	compare.Contest
	trials               trialFlags
	page                 pageMaker
	profile, nodes, pods string
	json                 bool
	origin               origin
	allowRealNodes       bool
}

type benchReport struct {
	Workload string         `json:"workload"`
	Engine   compare.Engine `json:"engine"`
	Events   bool           `json:"events"`
	HandOver hami.HandOver  `json:"handOver"`
	Runs     []compare.Run  `json:"runs"`
}

func benchCommand() *cobra.Command {
	var b benchmark
	command := &cobra.Command{
		Use:   "bench",
		Short: "Time Inlay, alone or against other schedulers, and audit the result",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			b.Display = progress.New(command.ErrOrStderr())
			defer b.Display.Clear()
			return withScratch(command.Context(), &b.Inlay, func() error { return b.run(command.Context(), command.OutOrStdout()) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&b.profile, "profile", "", "a profile's file, or one of "+strings.Join(workload.ProfileNames(), ", ")+" (default scale-1k)")
	flags.StringVar(&b.nodes, "nodes", "", "a trace's node list as CSV, in place of a profile")
	flags.StringVar(&b.pods, "pods", "", "a trace's pod list as CSV")
	flags.StringVar((*string)(&b.Engine), "engine", string(compare.KWOK), "kwok, the real API server, or memory")
	flags.StringSliceVar(&b.Rivals, "against", nil, "any of "+strings.Join(compare.Rivals, ", "))
	flags.IntVar(&b.Rounds, "rounds", 0, "how often each scheduler runs (default 3 with --against, else 1)")
	flags.StringVar(&b.Inlay.Policy, "policy", "", policyNames)
	flags.StringVar(&b.Inlay.QueuePolicy, "queue-policy", "", queuePolicyUsage)
	b.addClusterFlags(flags)
	flags.BoolVar(&b.json, "json", false, "print one JSON document")
	addPluginFlag(flags, &b.Inlay)
	b.trials.add(flags)
	return withReport(command, &b.page)
}

func (b *benchmark) load() (*workload.Workload, error) {
	if b.nodes == "" && b.pods == "" {
		return workload.LoadProfile(cmp.Or(b.profile, "scale-1k"))
	}
	if b.nodes == "" || b.pods == "" || b.profile != "" {
		return nil, errors.New("give either --profile, or both --nodes and --pods")
	}
	trace, err := workload.LoadTrace(b.nodes, b.pods)
	if err != nil {
		return nil, err
	}
	return trace.Workload(filepath.Base(b.pods)), nil
}

func (b *benchmark) run(ctx context.Context, out io.Writer) (err error) {
	const usualRounds, mostRounds = 3, 100
	switch {
	case b.Engine != compare.KWOK && b.Engine != compare.Memory:
		return fmt.Errorf("--engine is %q; write kwok or memory", b.Engine)
	case b.Rounds < 0 || b.Rounds > mostRounds:
		return fmt.Errorf("--rounds is %d; write 1 to %d", b.Rounds, mostRounds)
	case len(b.Rivals) > 0:
		b.Rounds = cmp.Or(b.Rounds, usualRounds)
	default:
		b.Rounds = cmp.Or(b.Rounds, 1)
	}
	if err := compare.CheckRivals(b.Rivals); err != nil {
		return err
	}
	if b.origin != (origin{}) {
		return b.whatIf(ctx, out)
	}
	if b.Workload, err = b.load(); err != nil {
		return err
	}
	if len(b.Workload.Nodes) == 0 || len(b.Workload.Pods) == 0 {
		return fmt.Errorf("profile %s has no nodes or no pods, so there is nothing to time", b.Workload.Name)
	}
	if err := b.checkCluster(ctx); err != nil {
		return err
	}
	if err := b.trials.apply(&b.Contest); err != nil {
		return err
	}
	if len(b.Inlay.Plugins) == 0 && slices.Contains(b.Rivals, compare.WithoutPlugins) {
		return fmt.Errorf("no --plugin is given, so %s would be the same run", compare.WithoutPlugins)
	}
	if len(b.Workload.Quotas) == 0 && slices.Contains(b.Rivals, compare.WithoutQuotas) {
		return fmt.Errorf("%s has no quotas, so %s would be the same run; try --profile quota-1k", b.Workload.Name, compare.WithoutQuotas)
	}
	if b.Workload.Groups() == 0 && slices.Contains(b.Rivals, compare.WithoutGroups) {
		return fmt.Errorf("%s has no groups, so %s would be the same run; try --profile gangs", b.Workload.Name, compare.WithoutGroups)
	}
	if err := showMisfits(ctx, b.Display, b.Workload); err != nil {
		return err
	}
	if b.QoS, b.Inlay.Plugins, err = simqos.OpenModule(ctx, b.Inlay.CacheDir, b.Inlay.Plugins); err != nil {
		return err
	}
	defer b.QoS.Close()
	if err := compare.Preflight(ctx, b.Inlay); err != nil {
		return err
	}
	report := benchReport{Workload: b.Workload.Name, Engine: b.Engine, Events: b.Workload.Events, HandOver: b.Workload.HandOver}
	if report.Runs, err = b.trials.run(ctx, &b.Contest); err != nil {
		return err
	}
	b.page = report.page
	b.Display.Clear()
	if b.json {
		err = cli.WriteJSON(out, report)
	} else {
		err = report.writeTable(out)
	}
	for _, run := range report.Runs {
		if err := violationsError(run.Scheduler, run.Violations, run.Examples); err != nil {
			return err
		}
		err = cmp.Or(err, run.Lost())
	}
	return err
}

func (r benchReport) writeTable(out io.Writer) error {
	events := "off"
	if r.Events {
		events = "on"
	}
	inlay := r.Runs[0]
	quotas := ""
	if inlay.Quotas > 0 {
		quotas = fmt.Sprintf(", %d quotas (%d with a status by the end)", inlay.Quotas, inlay.QuotasWritten)
	}
	if inlay.Groups > 0 {
		quotas += fmt.Sprintf(", %d groups", inlay.Groups)
	}
	fmt.Fprintf(out, "\n%s on the %s engine: %d nodes, %d pods%s; events %s, hand-over %s; median of %d\n\n",
		r.Workload, r.Engine, inlay.Nodes, inlay.Pods, quotas, events, r.HandOver, len(inlay.Rounds))
	defer func() {
		for _, run := range r.Runs {
			run.WriteTrials(out)
		}
	}()
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "SCHEDULER\tBOUND\tPODS/S\tINLAY IS\tSTART\tCPU\tPER POD\tPEAK MEMORY\tVIOLATIONS")
	for i, run := range r.Runs {
		ratio := 0.0
		if i > 0 && run.PodsPerSecond > 0 {
			ratio = inlay.PodsPerSecond / run.PodsPerSecond
		}
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%s\t%s\t%s\t%.2f ms\t%s\t%d\n", run.Scheduler, run.Bound, run.PodsPerSecond, figure("%.2fx", ratio),
			figure("%.1f s", run.StartSeconds), figure("%.1f s", run.CPUSeconds), run.CPUMillisecondsPerPod,
			figure("%.0f MiB", float64(run.PeakMemoryMiB)), run.Violations)
	}
	if err := table.Flush(); err != nil || inlay.QoS == nil {
		return err
	}
	return inlay.QoS.Write(out)
}
