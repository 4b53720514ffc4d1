package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/bench/internal/chaos"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
)

const samples = 20

var pluginFailure = regexp.MustCompile(`plugin \S+ failed`)

// A storm plays a workload's chaos from one goroutine.
type storm struct {
	Contest
	client  kubernetes.Interface
	feed    *Feed
	proxy   *chaos.Proxy
	fleet   *chaos.Fleet
	auditor *audit.Auditor
	meter   *meter
	// unaudited has the changes to pods that wait for those to claims.
	claims    *claimLog
	unaudited []Change

	started time.Time
	// live holds the pods that exist, by name.
	live                     map[string]*life
	created, bound, finished int
	violations               []string
	result                   Chaos
}

type life struct {
	created       time.Time
	node, message string
	// removed is set once the storm itself has deleted it.
	removed bool
}

// A beat is something to do at intervals.
type beat struct {
	every time.Duration
	do    func(context.Context) error
	next  time.Duration
}

func (s *storm) run(ctx context.Context, label string) (run Run, err error) {
	w := s.Workload
	s.live = map[string]*life{}
	// Nothing fails until the scheduler has started.
	if _, err := s.fillAndEmpty(ctx); err != nil {
		return run, err
	}
	s.meter.counting(func() {})()
	s.started, s.created, s.bound, s.result = time.Now(), 0, 0, Chaos{}
	s.proxy.Percent.Store(w.Chaos.FailedWrites)
	s.Display.Begin(label+": chaos for "+w.Chaos.Duration.String(), samples)
	beats := []beat{
		{every: time.Second / time.Duration(w.Chaos.PodsPerSecond), do: func(ctx context.Context) error { return s.create(ctx, w.Pods[s.created%len(w.Pods)]) }},
		{every: max(w.Chaos.OutageEvery, time.Second/10), do: s.fail},
		{every: max(w.Chaos.Duration/samples, time.Second), do: s.sample},
	}
	for time.Since(s.started) < w.Chaos.Duration {
		first := &beats[0]
		for i := range beats {
			if beats[i].next < first.next {
				first = &beats[i]
			}
		}
		if err = s.followUntil(ctx, s.started.Add(first.next)); err == nil {
			err = first.do(ctx)
			first.next += first.every
		}
		if err != nil {
			return run, err
		}
	}

	s.Display.Begin(label+": mending all, and waiting for the last pods", 0)
	s.proxy.Percent.Store(0)
	if err := s.fleet.Mend(ctx); err != nil {
		return run, err
	}
	patience := stallTime
	for _, pod := range w.Pods {
		patience = max(patience, stallTime+pod.RunFor)
	}
	if err := s.until(ctx, patience, func() bool { return len(s.live) == 0 }); err != nil {
		return run, err
	}
	if err := s.sample(ctx); err != nil {
		return run, err
	}
	result := s.result
	result.FailedNodes, result.FailedCards, result.LostPods = s.fleet.Nodes, s.fleet.Cards, result.LostPods+len(s.live)
	result.RefusedWrites, result.UnansweredWrites = s.proxy.Refused.Load(), s.proxy.Unanswered.Load()
	for name, l := range s.live {
		s.Display.Printf("lost pod %s: node %q, %s", name, l.node, l.message)
	}
	run = Run{
		Pods: s.created, Bound: s.bound, Finished: s.finished, PodsPerSecond: float64(s.bound) / time.Since(s.started).Seconds(),
		CPUMillisecondsPerPod: s.meter.perPod(max(s.created, 1)), Chaos: &result,
	}
	result.LostCards, err = s.fillAndEmpty(ctx)
	if err == nil {
		err = s.audit(ctx)
	}
	s.auditor.CheckClaims()
	run.Examples = append(s.violations, s.auditor.Violations...)
	run.Violations = len(run.Examples)
	return run, err
}

// followUntil goes on for up to a second more while changes keep coming. A storm that is behind its beats would
// otherwise make changes faster than it reads them.
func (s *storm) followUntil(ctx context.Context, due time.Time) (err error) {
	for last := time.Now().Add(max(time.Until(due), 0) + time.Second); err == nil && time.Now().Before(last); {
		err = s.follow(ctx, max(time.Until(due), time.Millisecond))
	}
	if errors.Is(err, ErrQuiet) {
		return nil
	}
	return err
}

// fillAndEmpty gives each card a pod of its own, and returns how many took none.
func (s *storm) fillAndEmpty(ctx context.Context) (unused int, err error) {
	if err := s.empty(ctx); err != nil {
		return 0, err
	}
	var claimants, others []workload.Pod
	for _, spec := range s.Workload.Nodes {
		pod := workload.Pod{Name: "whole-card", Vendor: hami.DefaultVendors().Find(string(spec.Card.Vendor)), Cards: 1, Claim: spec.DRA}
		if pods := slices.Repeat([]workload.Pod{pod}, min(spec.Cards, int(spec.MaxPods))); spec.DRA {
			claimants = append(claimants, pods...)
		} else {
			others = append(others, pods...)
		}
	}
	if err := workload.CreateTemplates(ctx, s.client, claimants); err != nil {
		return 0, err
	}
	want := s.bound
	// The others could take the cards that claims need.
	for _, pods := range [][]workload.Pod{claimants, others} {
		for _, pod := range pods {
			if err := s.create(ctx, pod); err != nil {
				return 0, err
			}
		}
		want += len(pods)
		if err := s.until(ctx, stallTime, func() bool { return s.bound == want }); err != nil {
			return 0, err
		}
	}
	return want - s.bound, s.empty(ctx)
}

func (s *storm) empty(ctx context.Context) error {
	for name := range s.live {
		if err := s.remove(ctx, name); err != nil {
			return err
		}
	}
	return s.until(ctx, stallTime, func() bool { return len(s.live) == 0 })
}

// until also returns, without an error, once nothing has changed for so long.
func (s *storm) until(ctx context.Context, patience time.Duration, done func() bool) (err error) {
	for !done() && err == nil {
		err = s.follow(ctx, patience)
	}
	if errors.Is(err, ErrQuiet) {
		return nil
	}
	return err
}

func (s *storm) create(ctx context.Context, pod workload.Pod) error {
	pod.Name = fmt.Sprint(pod.Name, "-", s.created)
	s.live[pod.Name] = &life{created: time.Now()}
	s.created++
	_, err := s.client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod.Object(scheduler.DefaultName), metav1.CreateOptions{})
	return err
}

func (s *storm) remove(ctx context.Context, name string) error {
	s.live[name].removed = true
	if err := s.client.CoreV1().Pods(metav1.NamespaceDefault).Delete(ctx, name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// fail also does the pod garbage collector's work for a node that is gone.
func (s *storm) fail(ctx context.Context) error {
	gone, err := s.fleet.Fail(ctx)
	for name, l := range s.live {
		if err == nil && gone != "" && l.node == gone {
			err = s.remove(ctx, name)
		}
	}
	return err
}

func (s *storm) audit(ctx context.Context) error {
	if err := s.claims.catchUp(ctx, s.auditor); err != nil {
		return err
	}
	for _, change := range s.unaudited {
		s.auditor.Observe(change.Pod, change.Deleted)
	}
	s.unaudited = nil
	return nil
}

func (s *storm) sample(ctx context.Context) error {
	if err := s.audit(ctx); err != nil {
		return err
	}
	r, err := s.meter.subject.Read(true)
	sample := Sample{
		Seconds: int(time.Since(s.started).Seconds()), HeapMiB: float64(r.HeapBytes>>10) / 1024, ResidentMiB: r.ResidentBytes >> 20, Goroutines: r.Goroutines,
	}
	for _, l := range s.live {
		if l.node == "" {
			sample.Waiting++
		}
	}
	s.result.Samples = append(s.result.Samples, sample)
	s.Display.Step()
	return err
}

// follow takes in one change, and deletes a pod that has finished or has no node to run on.
func (s *storm) follow(ctx context.Context, patience time.Duration) error {
	change, err := s.feed.Next(ctx, patience)
	if err != nil {
		return err
	}
	pod, l := change.Pod, s.live[change.Pod.Name]
	s.unaudited = append(s.unaudited, change)
	if l == nil {
		return nil
	}
	if _, condition := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); condition != nil && condition.Message != l.message {
		if l.message = condition.Message; pluginFailure.MatchString(l.message) {
			s.result.PluginFailures++
		}
	}
	if l.node == "" && pod.Spec.NodeName != "" {
		s.bound++
		l.node, s.result.LongestWaitSeconds = pod.Spec.NodeName, max(s.result.LongestWaitSeconds, time.Since(l.created).Seconds())
		if violation := cmp.Or(s.fleet.Violation(pod, l.created), s.fleet.ClaimViolation(ctx, pod, l.created)); violation != "" {
			s.violations = append(s.violations, violation)
		}
	}
	switch {
	case change.Deleted:
		s.ended(pod, l)
	case podutil.IsPodTerminal(pod) || s.fleet.Gone(l.node):
		return s.remove(ctx, pod.Name)
	}
	return nil
}

func (s *storm) ended(pod *corev1.Pod, l *life) {
	delete(s.live, pod.Name)
	_, disruption := podutil.GetPodCondition(&pod.Status, corev1.DisruptionTarget)
	switch {
	case disruption != nil:
		s.result.EvictedPods++
	case podutil.IsPodTerminal(pod):
		s.finished++
	case !l.removed:
		s.result.LostPods++
		s.Display.Printf("lost pod %s: it was deleted, but not evicted", pod.Name)
	}
}
