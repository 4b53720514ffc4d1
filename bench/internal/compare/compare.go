// Package compare times schedulers on the same workload, each on a fresh cluster, and audits what they did.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/simqos"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
)

// A Contest is a workload and who runs it.
type Contest struct {
	// Kubeconfig, if set, names an existing cluster to run in.
	Kubeconfig string

	Workload *workload.Workload
	Engine   Engine
	Rivals   []string
	Rounds   int
	Inlay    scheduler.Options
	Display  *progress.Display
	// QoS runs after Inlay's first round, if the workload has rules.
	QoS *qos.Module
	// Profile asks for the Profiles of Inlay's first round.
	Profile bool
}

// A Run is a contestant's result over all rounds. Rates and times are medians.
type Run struct {
	Scheduler string `json:"scheduler"`
	Nodes     int    `json:"nodes"`
	Pods      int    `json:"pods"`
	// Bound and Finished are the least of any round.
	Bound         int     `json:"bound"`
	Finished      int     `json:"finished"`
	PodsPerSecond float64 `json:"podsPerSecond"`
	// QuotasWritten is how many of the Quotas showed their use in their status by the end: the least of any round.
	Quotas        int `json:"quotas,omitempty"`
	QuotasWritten int `json:"quotasWritten,omitempty"`
	Groups        int `json:"groups,omitempty"`
	// Violations counts those of all rounds, and Examples has the first few.
	Violations int      `json:"violations"`
	Examples   []string `json:"violationExamples,omitempty"`
	// Waits are from the scheduler's start to each Binding, in the round of the middle speed.
	Waits []time.Duration `json:"-"`
	// Rounds holds each round's pods per second.
	Rounds []float64 `json:"rounds"`
	// StartSeconds is from the scheduler's start to its first Binding.
	StartSeconds float64 `json:"startSeconds"`
	// CPUMillisecondsPerPod counts from the first decision on, and so leaves out the start.
	CPUMillisecondsPerPod float64 `json:"cpuMillisecondsPerPod"`
	// Backlog, Chaos and Profiles are the first round's.
	Backlog  *Backlog         `json:"backlog,omitempty"`
	Chaos    *Chaos           `json:"chaos,omitempty"`
	Profiles process.Profiles `json:"-"`
	// These include the start. The peak is the highest of any round; on the memory engine it is the process's growth.
	CPUSeconds    float64 `json:"cpuSeconds,omitempty"`
	PeakMemoryMiB int     `json:"peakMemoryMiB,omitempty"`

	QoS *simqos.Result `json:"qos,omitempty"`
}

// Run lets the contestants take turns, so that a change in the machine's speed falls on all alike.
func (c Contest) Run(ctx context.Context) ([]Run, error) {
	c.Inlay.NoEvents = !c.Workload.Events
	if slices.Contains(c.Rivals, BindOnly) {
		if err := checkFit(ctx, c.Workload); err != nil {
			return nil, fmt.Errorf("%s: %w", BindOnly, err)
		}
	}
	names := append([]string{Inlay}, c.Rivals...)
	rounds := make([][]Run, len(names))
	for round := 1; round <= c.Rounds; round++ {
		for i, name := range names {
			label := fmt.Sprintf("%s, round %d of %d", name, round, c.Rounds)
			run, err := c.once(ctx, name, label)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			c.Profile = false
			c.Display.Printf("%s: bound %d of %d pods at %.0f pods/s", label, run.Bound, run.Pods, run.PodsPerSecond)
			rounds[i], c.QoS = append(rounds[i], run), nil
		}
	}
	runs := make([]Run, len(names))
	for i := range names {
		runs[i] = combine(rounds[i])
	}
	return runs, nil
}

func (c Contest) once(ctx context.Context, name, label string) (run Run, err error) {
	if c.Workload.Chaos != nil {
		return c.underChaos(ctx, label)
	}
	w, schedulerName := c.Workload, scheduler.DefaultName
	program := name
	switch name {
	case KubeScheduler:
		w, schedulerName = w.WithoutQuotas().WithoutGroups().WholeCards(), corev1.DefaultSchedulerName
	case BindOnly:
		w = w.WithoutQuotas().WithoutGroups()
	case WithoutQuotas:
		w, program = w.WithoutQuotas(), Inlay
	case WithoutGroups:
		w, program = w.WithoutGroups(), Inlay
	case WithoutPlugins:
		program, c.Inlay.Plugins = Inlay, nil
	}
	outer := ctx
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.Display.Begin(label+": starting a cluster", 0)
	arena, err := c.start(ctx, cancel, w)
	if err != nil {
		return run, err
	}
	defer func() { err = arena.leave(ctx, cancel, err) }()

	c.Display.Begin(label+": creating nodes and pods", w.Objects())
	nodes, err := w.CreateNodes(ctx, arena.client, c.Display.Step)
	if err != nil {
		return run, err
	}
	published, err := w.CreateDRA(ctx, arena.client)
	if err != nil {
		return run, err
	}
	if err := w.CreatePods(ctx, arena.client, schedulerName, c.Display.Step); err != nil {
		return run, err
	}
	if err := w.AwaitClaims(ctx, arena.client); err != nil {
		return run, err
	}
	quotas, err := w.CreateQuotas(ctx, arena.custom, c.Display.Step)
	if err != nil {
		return run, err
	}
	running, err := listRunning(ctx, arena.client, w)
	if err != nil {
		return run, err
	}
	feed, err := OpenFeed(ctx, arena.client)
	if err != nil {
		return run, err
	}
	claims, err := openClaimLog(ctx, arena.client, published)
	if err != nil {
		return run, err
	}
	debug.FreeOSMemory() // The last contestant's garbage is not this one's cost.

	c.Display.Begin(label+": scheduling", len(w.Pods))
	started := time.Now()
	stop, err := arena.enter(program, c.Inlay)
	if err != nil {
		return run, err
	}
	meter := startMeter(arena.subject, c.Profile)
	seen, err := observe(ctx, feed, w, running, meter.counting(c.Display.Step))
	perPod := meter.perPod(len(w.Pods))
	var backlog *Backlog
	if err == nil && w.Backlog != nil {
		backlog, err = c.measureBacklog(ctx, arena, feed, seen, w)
	}
	profiles, unread := meter.stop()
	err = cmp.Or(err, unread)
	written := 0
	if err == nil && len(quotas) > 0 {
		written, err = quotasWritten(ctx, arena.custom)
	}
	auditor := audit.New(nodes, name != KubeScheduler)
	auditor.AddSlices(published)
	if err == nil {
		err = claims.catchUp(ctx, auditor)
	}
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	cancel(err)
	usage := stop()
	var protected *simqos.Result
	if err == nil && c.QoS != nil && len(w.QoS.Objects) > 0 {
		protected, err = simqos.Measure(outer, arena.client, c.QoS, w, c.Display)
	}
	if err != nil {
		return run, err
	}

	auditor.AddQuotas(quotas)
	for i := range running {
		auditor.Adopt(&running[i])
	}
	for _, change := range seen.changes {
		auditor.Observe(change.Pod, change.Deleted)
	}
	auditor.CheckGroups()
	auditor.CheckPeers()
	auditor.CheckClaims()
	run = Run{
		Scheduler: name, Nodes: len(nodes), Pods: len(w.Pods), Bound: seen.bound(), Finished: seen.finished,
		Quotas: len(quotas), QuotasWritten: written, Groups: w.Groups(),
		CPUMillisecondsPerPod: perPod, Backlog: backlog, Profiles: profiles,
		Violations: len(auditor.Violations), Examples: auditor.Violations,
		CPUSeconds: usage.CPU.Seconds(), PeakMemoryMiB: usage.PeakMiB, QoS: protected,
	}
	seen.time(&run, started)
	return run, nil
}

func listRunning(ctx context.Context, client kubernetes.Interface, w *workload.Workload) ([]corev1.Pod, error) {
	if len(w.Running) == 0 {
		return nil, nil
	}
	list, err := client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }), nil
}

func quotasWritten(ctx context.Context, client dynamic.Interface) (written int, err error) {
	list, err := client.Resource(elasticquota.Resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	for _, q := range list.Items {
		if used, _, _ := unstructured.NestedMap(q.Object, "status", "used"); len(used) > 0 && !elasticquota.IsBuiltIn(q.GetName()) {
			written++
		}
	}
	return written, nil
}

func combine(rounds []Run) Run {
	const mostExamples = 5
	run := rounds[0]
	run.Violations, run.Examples = 0, nil
	run.Waits = slices.SortedFunc(slices.Values(rounds), func(a, b Run) int { return cmp.Compare(a.PodsPerSecond, b.PodsPerSecond) })[len(rounds)/2].Waits
	for _, r := range rounds {
		run.Rounds = append(run.Rounds, r.PodsPerSecond)
		run.Bound, run.Finished = min(run.Bound, r.Bound), min(run.Finished, r.Finished)
		run.QuotasWritten = min(run.QuotasWritten, r.QuotasWritten)
		run.PeakMemoryMiB = max(run.PeakMemoryMiB, r.PeakMemoryMiB)
		run.Violations += r.Violations
		run.Examples = append(run.Examples, r.Examples[:min(len(r.Examples), mostExamples-len(run.Examples))]...)
	}
	run.PodsPerSecond = median(rounds, func(r Run) float64 { return r.PodsPerSecond })
	run.CPUMillisecondsPerPod = median(rounds, func(r Run) float64 { return r.CPUMillisecondsPerPod })
	run.StartSeconds = median(rounds, func(r Run) float64 { return r.StartSeconds })
	run.CPUSeconds = median(rounds, func(r Run) float64 { return r.CPUSeconds })
	return run
}

func median(rounds []Run, value func(Run) float64) float64 {
	sorted := slices.SortedFunc(slices.Values(rounds), func(a, b Run) int { return cmp.Compare(value(a), value(b)) })
	return (value(sorted[(len(sorted)-1)/2]) + value(sorted[len(sorted)/2])) / 2
}
