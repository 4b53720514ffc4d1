package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

// An origin is the snapshot that a command starts from, if any.
type origin struct {
	file  string
	again bool
}

func (o *origin) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.file, "snapshot", "", "start from a file of inlayctl snapshot; --profile then adds to it, or overrides by name")
	flags.BoolVar(&o.again, "place-again", false, "take the snapshot's pods off their nodes first")
}

var errNoSnapshot = errors.New("--place-again needs --snapshot")

// load returns the snapshot as saved and as changed. It moves the profile's nodes, quotas and pods into the latter.
// Without a snapshot both are empty.
func (o *origin) load(ctx context.Context, display *progress.Display, profile *workload.Workload) (saved, start *snapshot.Snapshot, err error) {
	if o.file == "" && o.again {
		return nil, nil, errNoSnapshot
	} else if o.file == "" {
		return &snapshot.Snapshot{}, &snapshot.Snapshot{}, showMisfits(ctx, display, profile)
	}
	if err := refuseTrials(profile, "--snapshot"); err != nil {
		return nil, nil, err
	}
	if saved, err = snapshot.Load(o.file); err == nil {
		err = showMisfits(ctx, display, profile, saved.RegisteredNodes()...)
	}
	if err == nil {
		start, err = saved.With(ctx, profile, scheduler.DefaultName, o.again)
	}
	profile.Nodes, profile.Quotas, profile.Pods = nil, nil, nil
	return saved, start, err
}

type whatIfReport struct {
	Version     int            `json:"version"`
	Snapshot    string         `json:"snapshot"`
	Profile     string         `json:"profile,omitempty"`
	PlacedAgain bool           `json:"placedAgain"`
	Engine      compare.Engine `json:"engine"`
	Notes       []string       `json:"notes,omitempty"`
	snapshot.Comparison
	Runs []compare.Run `json:"runs"`
}

// whatIf lets Inlay loose on a snapshot, and reports what changes.
func (b *benchmark) whatIf(ctx context.Context, out io.Writer) (err error) {
	if b.origin.file == "" {
		return errNoSnapshot
	}
	switch {
	case b.nodes+b.pods+b.Kubeconfig != "" || b.allowRealNodes || len(b.Rivals) > 0 || b.Rounds > 1:
		return errors.New("--snapshot is one run of Inlay on a simulated cluster; leave out --nodes, --pods, --kubeconfig, --allow-real-nodes, --against and --rounds")
	case b.trials != (trialFlags{}):
		return errors.New("--snapshot lasts until Inlay has nothing left to do, and is not profiled; leave out --duration, --cpu-profile and --heap-profile")
	}
	if b.Workload, err = workload.LoadProfile(cmp.Or(b.profile, "empty")); err != nil {
		return err
	}
	saved, start, err := b.origin.load(ctx, b.Display, b.Workload)
	if err != nil {
		return err
	}
	if len(b.Workload.QoS.Objects) > 0 {
		return fmt.Errorf("%s has QoS rules, which bench does not play on a snapshot; try them with inlayctl sim --snapshot", b.Workload.Name)
	}
	if err := compare.Preflight(ctx, b.Inlay); err != nil {
		return err
	}
	run, settled, err := b.Settle(ctx, start)
	if err != nil {
		return err
	}
	report := whatIfReport{
		Version: 1, Snapshot: b.origin.file, Profile: b.profile, PlacedAgain: b.origin.again, Engine: b.Engine, Notes: saved.Notes,
		Comparison: saved.Compare(start, settled), Runs: []compare.Run{run},
	}
	b.page = report.page
	b.Display.Clear()
	if b.json {
		err = cli.WriteJSON(out, report)
	} else {
		_, err = io.WriteString(out, columns(report.writeTallies, report.writeChanges))
	}
	if err := violationsError(run.Scheduler, run.Violations, run.Examples); err != nil {
		return err
	}
	return err
}

func (r whatIfReport) setting() string {
	title, placement := r.Snapshot, "running pods kept where they are"
	if r.Profile != "" {
		title += " with " + r.Profile
	}
	if r.PlacedAgain {
		placement = "all pods placed again"
	}
	return fmt.Sprintf("%s on the %s engine; %s", title, r.Engine, placement)
}

func (r whatIfReport) writeTallies(table io.Writer) {
	fmt.Fprintf(table, "\n%s\n\n\tBEFORE\tAFTER\tCHANGE\n", cell(r.setting()))
	count := func(what string, before, after int) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%+d\n", what, before, after, after-before)
	}
	percent := func(what string, before, after float64) {
		fmt.Fprintf(table, "%s\t%.1f%%\t%.1f%%\t%+.1f\n", what, before, after, after-before)
	}
	count("Nodes", r.Before.Nodes, r.After.Nodes)
	count("Cards", r.Before.Cards, r.After.Cards)
	count("Idle cards", r.Before.IdleCards, r.After.IdleCards)
	count("Pods running", r.Before.Running, r.After.Running)
	count("Pods waiting", r.Before.Waiting, r.After.Waiting)
	percent("GPU allocated", r.Before.GPUAllocation, r.After.GPUAllocation)
	percent("CPU allocated", r.Before.CPUAllocation, r.After.CPUAllocation)
}

func (r whatIfReport) writeChanges(table io.Writer) {
	header := "\nQUOTA\tRUNNING\tWAITING\tCARDS\n"
	for _, q := range r.Quotas {
		if q.Before != q.After {
			fmt.Fprintf(table, "%s%s\t%d -> %d\t%d -> %d\t%.2f -> %.2f\n", header, cell(q.Name),
				q.Before.Running, q.After.Running, q.Before.Waiting, q.After.Waiting, q.Before.CardsAllocated, q.After.CardsAllocated)
			header = ""
		}
	}
	fmt.Fprintf(table, "\nOf the snapshot's pods, %d started, %d lost their node and %d moved; --json names them. Violations: %d.\n",
		len(r.Started), len(r.Displaced), len(r.Moved), r.Runs[0].Violations)
	for _, note := range r.Notes {
		fmt.Fprintf(table, "%s.\n", cell(note))
	}
}
