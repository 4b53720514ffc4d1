package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/replay"
	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

const replayGCPercent = 300

// queuePolicies has the default first.
var queuePolicies = []string{"fair", "fifo", "greedy"}

type replayer struct {
	nodes, pods, jobs, teams string
	profile, snapshot        string
	schedule                 string
	queues, policies         []string
	priorities               map[string]int
	json, moves              bool
	inlay                    scheduler.Options
	display                  *progress.Display
	page                     pageMaker
}

func replayCommand() *cobra.Command {
	var r replayer
	command := &cobra.Command{
		Use:   "replay",
		Short: "Play a trace's jobs or pods on a virtual clock: waits, allocation, preemptions and shares",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// A replay keeps little and allocates much.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(replayGCPercent)
			}
			r.display = progress.New(command.ErrOrStderr())
			defer r.display.Clear()
			return withScratch(command.Context(), &r.inlay, func() error { return r.run(command.Context(), command.OutOrStdout()) })
		},
	}
	flags := command.Flags()
	flags.StringVar(&r.nodes, "nodes", "", "the trace's node list as CSV")
	flags.StringVar(&r.jobs, "jobs", "", "the trace's job list as CSV, or the output of sacct --parsable2")
	flags.StringVar(&r.pods, "pods", "", "the trace's pod list as CSV, with creation_time and deletion_time")
	flags.StringVar(&r.teams, "teams", "", "a CSV file with each team's gpus, which its quota guarantees")
	flags.StringVar(&r.profile, "profile", "", "a profile with the quotas that the trace names, or with nodes in place of --nodes")
	flags.StringVar(&r.snapshot, "snapshot", "", "a file of inlayctl snapshot, whose nodes take the place of --nodes")
	flags.StringToIntVar(&r.priorities, "priorities", nil, "priorities by the qos column, over LS=2,Guaranteed=2,Burstable=1,BE=0")
	flags.StringSliceVar(&r.queues, "queue", nil, "the queue policies to compare: "+strings.Join(queuePolicies, ", ")+" (default "+queuePolicies[0]+")")
	flags.StringSliceVar(&r.policies, "policy", nil, "the packing policies to compare: "+policyNames+" (default pack)")
	flags.BoolVar(&r.moves, "moves", false, "play each policy again with jobs that consent to moves, to see what gathering free cards gains and costs")
	flags.StringVar(&r.schedule, "schedule", "", "write each run of each pod to a CSV `file`")
	flags.BoolVar(&r.json, "json", false, "print one JSON document")
	addPluginFlag(flags, &r.inlay)
	return withReport(command, &r.page)
}

func (r *replayer) checkFlags() error {
	for i, queue := range r.queues {
		if r.queues[i] = strings.ToLower(strings.TrimSpace(queue)); !slices.Contains(queuePolicies, r.queues[i]) {
			return fmt.Errorf("--queue has %.40q; write any of %s", queue, strings.Join(queuePolicies, ", "))
		}
	}
	switch {
	case (r.jobs == "") == (r.pods == ""):
		return errors.New("give a trace with either --jobs or --pods")
	case r.nodes+r.profile+r.snapshot == "":
		return errors.New("give the nodes with --nodes, --profile or --snapshot")
	case r.nodes != "" && r.snapshot != "":
		return errors.New("--nodes and --snapshot both give the nodes; leave one out")
	case r.teams != "" && r.jobs == "":
		return errors.New("--teams needs --jobs; a pod list takes its quotas from --profile")
	case len(r.priorities) > 0 && r.pods == "":
		return errors.New("--priorities needs --pods; jobs all have one priority")
	}
	return nil
}

func (r *replayer) load(ctx context.Context) (timeline *workload.Timeline, quotas []*elasticquota.ElasticQuota, err error) {
	profile, err := workload.LoadProfile(cmp.Or(r.profile, "empty"))
	if err != nil {
		return nil, nil, err
	}
	if r.nodes != "" && len(profile.Nodes)+len(profile.Pods) > 0 {
		return nil, nil, fmt.Errorf("profile %s has nodes or pods, but with --nodes a replay takes those from the trace; leave only its quotas", r.profile)
	}
	if r.teams != "" && len(profile.Quotas) > 0 {
		return nil, nil, fmt.Errorf("--teams and profile %s both give quotas; leave out those of one", r.profile)
	}
	if timeline, err = r.loadTrace(profile.Quotas); err != nil {
		return nil, nil, err
	}
	if r.nodes != "" {
		err = timeline.LoadNodes(r.nodes)
	} else {
		err = r.takeNodes(ctx, timeline, profile)
	}
	quotas = profile.Quotas
	if err == nil && r.teams != "" {
		quotas, err = timeline.LoadTeams(r.teams)
	}
	return timeline, quotas, err
}

// loadTrace reads the jobs or pods, and puts them in a profile's quotas.
func (r *replayer) loadTrace(quotas []*elasticquota.ElasticQuota) (timeline *workload.Timeline, err error) {
	tenancy := workload.Tenancy{Priorities: map[string]int32{"ls": 2, "guaranteed": 2, "burstable": 1, "be": 0}, Quotas: map[string]bool{}}
	for class, priority := range r.priorities {
		if priority < 0 || priority > workload.MaxPriority {
			return nil, fmt.Errorf("--priorities gives %.40q %d; write 0 to %d", class, priority, workload.MaxPriority)
		}
		tenancy.Priorities[strings.ToLower(strings.TrimSpace(class))] = int32(priority)
	}
	for _, q := range quotas {
		tenancy.Quotas[q.Name] = !q.IsParent()
	}
	advice := "add a quota column, or name the quotas after the qos column"
	if r.pods != "" {
		timeline, err = workload.LoadTimeline(r.pods, tenancy)
	} else if timeline, err = workload.LoadJobs(r.jobs); err == nil {
		advice, err = "name the quotas after the teams, in lower case", timeline.JoinQuotas(tenancy.Quotas)
	}
	if err == nil && len(quotas) > 0 && !slices.ContainsFunc(timeline.Lives, func(l workload.Life) bool { return l.Quota != "" }) {
		err = fmt.Errorf("no pod of %s is in a quota of %s; %s", r.pods+r.jobs, r.profile, advice)
	}
	return timeline, err
}

// takeNodes gives a trace the snapshot's nodes and the profile's.
func (r *replayer) takeNodes(ctx context.Context, timeline *workload.Timeline, profile *workload.Workload) (err error) {
	saved := &snapshot.Snapshot{}
	if r.snapshot != "" {
		if saved, err = snapshot.Load(r.snapshot); err != nil {
			return err
		}
	}
	cluster, err := (&snapshot.Snapshot{Nodes: saved.Nodes, ResourceSlices: saved.ResourceSlices}).With(ctx, &workload.Workload{Nodes: profile.Nodes}, scheduler.DefaultName, false)
	if err != nil {
		return err
	}
	nodes := cluster.TraceNodes()
	if len(nodes) == 0 {
		return fmt.Errorf("%s has no node that takes pods; add some, or use --nodes", cmp.Or(r.snapshot, r.profile))
	}
	if len(saved.Pods)+len(profile.Pods) > 0 {
		timeline.Notes = append(timeline.Notes, "The cluster starts empty, without the pods of "+cmp.Or(r.snapshot, r.profile))
	}
	return timeline.SetNodes(nodes)
}

func (r *replayer) run(ctx context.Context, out io.Writer) error {
	if err := r.checkFlags(); err != nil {
		return err
	}
	var report replayReport
	var err error
	if r.schedule == "" {
		report, err = r.play(ctx)
	} else {
		// The file is opened first, so that a bad path costs no replay.
		err = writeWhole(r.schedule, 0o644, func(file io.Writer) (err error) {
			if report, err = r.play(ctx); err != nil {
				return err
			}
			return replay.WriteSchedule(file, report.Results, r.queueColumn)
		})
	}
	if err != nil {
		return err
	}
	r.page = report.page
	r.display.Clear()
	if r.json {
		err = cli.WriteJSON(out, report)
	} else {
		_, err = io.WriteString(out, columns(report.writeResults, report.writeMoves, report.writeSizes, report.writeTenants, report.writeTimeline))
	}
	for _, result := range report.Results {
		if err := violationsError(report.name(result), result.Violations, result.Examples); err != nil {
			return err
		}
	}
	return err
}

func (r *replayer) queueColumn(result replay.Result) string {
	if len(r.policies) > 1 {
		return result.Queue + "/" + result.Policy + movesSuffix(result)
	}
	return result.Queue + movesSuffix(result)
}

// play replays the trace under each pair of a queue policy and a packing policy.
func (r *replayer) play(ctx context.Context) (report replayReport, err error) {
	timeline, quotas, err := r.load(ctx)
	if err != nil {
		return report, err
	}
	options, unnamed, err := policyOptions(ctx, r.inlay, r.policies)
	if err != nil {
		return report, err
	}
	if oversized := timeline.OversizedJobs(); oversized != "" {
		timeline.Notes = append(timeline.Notes, oversized)
	}
	for _, note := range timeline.Notes {
		r.display.Printf("%s", cell(note))
	}
	if err := showMisfits(ctx, r.display, timeline.Workload("")); err != nil {
		return report, err
	}
	report = replayReport{
		Version: 1, Nodes: len(timeline.Nodes), Seconds: timeline.End - timeline.Start, Notes: timeline.Notes, trace: r.pods + r.jobs, ofJobs: timeline.OfJobs,
		namesQueue: timeline.OfJobs || len(r.queues) > 0, namesPolicy: len(r.policies)+len(r.inlay.Plugins) > 0,
	}
	// With no queue policy named, a user's queue plugin is given no configuration.
	queues := r.queues
	if len(queues) == 0 {
		queues = []string{""}
	}
	for _, queue := range queues {
		for _, o := range options {
			names := []replay.Result{{Queue: cmp.Or(queue, queuePolicies[0]), Policy: cmp.Or(o.Policy, unnamed)}}
			if r.moves {
				names = append(names, replay.Result{Queue: names[0].Queue, Policy: names[0].Policy, Moves: &replay.Moves{}})
			}
			o.QueuePolicy = queue
			for _, named := range names {
				r.display.Begin(fmt.Sprintf("%s: %ss started", cell(report.name(named)), report.unit()), len(timeline.Lives))
				result, err := replay.Play(ctx, timeline, quotas, o, named.Moves != nil, r.display.Step)
				if err != nil {
					return report, fmt.Errorf("policy %s: %w", report.name(named), err)
				}
				result.Queue, result.Policy = named.Queue, named.Policy
				report.Results = append(report.Results, result)
			}
		}
	}
	return report, nil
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
		if err := compare.Preflight(ctx, inlay); err != nil {
			return nil, "", err
		}
		options = append(options, inlay)
	}
	return options, unnamed, nil
}
