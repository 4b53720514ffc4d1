package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench/internal/packing"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

type packer struct {
	nodes, pods, placements string
	policies                []string
	seeds                   int
	json, claims            bool
	inlay                   scheduler.Options
	display                 *progress.Display
	page                    pageMaker
}

type packReport struct {
	Seeds   int              `json:"seeds"`
	Results []packing.Result `json:"results"`

	nodes, pods string
}

func packCommand() *cobra.Command {
	var p packer
	command := &cobra.Command{
		Use:   "pack",
		Short: "Measure how much of a cluster's GPU each policy gets allocated",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			p.display = progress.New(command.ErrOrStderr())
			defer p.display.Clear()
			return withScratch(command.Context(), &p.inlay, func() error { return p.run(command.Context(), command.OutOrStdout()) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&p.nodes, "nodes", "", "the trace's node list as CSV")
	flags.StringVar(&p.pods, "pods", "", "the trace's pod list as CSV")
	flags.StringSliceVar(&p.policies, "policy", nil, "the policies to compare: "+policyNames+" (default pack)")
	flags.IntVar(&p.seeds, "seeds", 1, "how many orders of arrival to average over")
	flags.StringVar(&p.placements, "placements", "", "a CSV file for every pod's node and cards")
	flags.BoolVar(&p.claims, "claims", false, "ask for the cards as DRA claims, on nodes that publish them in slices")
	flags.BoolVar(&p.json, "json", false, "print one JSON document")
	addPluginFlag(flags, &p.inlay)
	return withReport(command, &p.page)
}

func (p *packer) run(ctx context.Context, out io.Writer) error {
	const mostSeeds = 1000
	if p.nodes == "" || p.pods == "" {
		return errors.New("give a trace with --nodes and --pods")
	}
	if p.seeds < 1 || p.seeds > mostSeeds {
		return fmt.Errorf("--seeds is %d; write 1 to %d", p.seeds, mostSeeds)
	}
	trace, err := workload.LoadTrace(p.nodes, p.pods)
	if err != nil {
		return err
	}
	trace.Claims = p.claims
	if err := packing.Check(trace); err != nil {
		return fmt.Errorf("%s and %s: %w", p.nodes, p.pods, err)
	}
	if err := showMisfits(ctx, p.display, trace.Workload("")); err != nil {
		return err
	}

	report := packReport{Seeds: p.seeds, nodes: p.nodes, pods: p.pods}
	if p.placements == "" {
		report.Results, err = p.measure(ctx, trace)
	} else {
		// The file is opened first, so that a bad path does not cost a whole run.
		err = writeWhole(p.placements, 0o644, func(file io.Writer) (err error) {
			if report.Results, err = p.measure(ctx, trace); err != nil {
				return err
			}
			return writePlacements(file, report.Results)
		})
	}
	if err != nil {
		return err
	}
	p.page = report.page
	p.display.Clear()
	if p.json {
		err = cli.WriteJSON(out, report)
	} else {
		err = report.writeTable(out)
	}
	for _, result := range report.Results {
		for _, run := range result.Runs {
			if len(run.Violations) > 0 {
				return violationsError(result.Policy, result.Violations, run.Violations)
			}
		}
	}
	return err
}

func (p *packer) measure(ctx context.Context, trace *workload.Trace) ([]packing.Result, error) {
	options, unnamed, err := policyOptions(ctx, p.inlay, p.policies)
	if err != nil {
		return nil, err
	}
	var results []packing.Result
	for _, o := range options {
		result, err := packing.Measure(ctx, trace, cmp.Or(o.Policy, unnamed), o, p.seeds, p.display)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

func writePlacements(out io.Writer, results []packing.Result) error {
	rows := [][]string{{"policy", "seed", "pod", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec", "node", "cards"}}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	for _, result := range results {
		for _, run := range result.Runs {
			for _, placement := range run.Placements {
				cards := make([]string, len(placement.Cards))
				for i, card := range placement.Cards {
					cards[i] = strconv.Itoa(card)
				}
				pod := placement.Pod
				rows = append(rows, []string{
					result.Policy, number(run.Seed), pod.Name, number(pod.CPUMilli), number(pod.MemoryMiB), number(pod.Cards),
					number(pod.Milli), pod.Spec, placement.Node, strings.Join(cards, "|"),
				})
			}
		}
	}
	return cli.WriteCSV(out, rows)
}

func (r packReport) writeTable(out io.Writer) error {
	fmt.Fprintf(out, "\nGPU allocated, by the demand that has arrived; mean of %d seeds\n\n", r.Seeds)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "POLICY\tAT 100%\tAT 130%\tDEVIATION\tKNEW THE MIX\tPER SEED\tVIOLATIONS")
	for _, result := range r.Results {
		knew := "no"
		if result.KnewMix {
			knew = "yes"
		}
		fmt.Fprintf(table, "%s\t%.2f%%\t%.2f%%\t%.2f\t%s\t%.1f s\t%d\n", result.Policy, result.AllocationAt100, result.AllocationAt130,
			result.DeviationAt100, knew, result.SecondsPerSeed, result.Violations)
	}
	return table.Flush()
}
