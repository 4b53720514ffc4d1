// Package replay plays a trace's arrivals and departures through the real scheduler and its queue on a virtual clock. The clock
// stands still while the scheduler decides, and then jumps to the next event.
package replay

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/audit"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/memapi"
	"github.com/inlay-scheduler/inlay/internal/stepping"
)

type departure struct {
	at  int64
	job *job
}

// epoch is the virtual time of a trace's second 0.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Unix()

// A change is a version of a pod.
type change struct {
	pod     *corev1.Pod
	deleted bool
}

// A player is a stepping.Driver. It stands in for the controllers and the kubelets.
type player struct {
	*memapi.Client
	clock   *clocktesting.FakePassiveClock
	pods    typedcore.PodInterface
	changes []change
	auditor *audit.Auditor
	books   *books
	// jobs is in the order of arrival.
	jobs    []*job
	arrived func()

	now int64
	// present holds the jobs that run or wait, by their pods' names.
	present map[string]*job
	// departures has the next one last.
	departures []departure
}

// Play replays a timeline from an empty cluster, calling step for each arrival.
func Play(ctx context.Context, timeline *workload.Timeline, quotas []*elasticquota.ElasticQuota, options scheduler.Options, step func()) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, client, clock := timeline.Workload(""), memapi.New(), clocktesting.NewFakePassiveClock(time.Unix(epoch+timeline.Start, 0))
	w.Quotas, options.CustomResources, options.NoEvents, client.PassiveClock = quotas, client.Dynamic(), true, clock
	nodes, err := w.CreateNodes(ctx, client, func() {})
	if err != nil {
		return Result{}, err
	}
	stored, err := w.CreateQuotas(ctx, client.Dynamic(), func() {})
	if err != nil {
		return Result{}, err
	}
	p := &player{
		Client: client, clock: clock, pods: client.CoreV1().Pods(metav1.NamespaceDefault), auditor: audit.New(nodes, true), books: newBooks(timeline),
		jobs: newJobs(timeline, w), arrived: step, present: map[string]*job{},
	}
	p.auditor.AddQuotas(stored)
	client.Follow(ctx, corev1.SchemeGroupVersion.WithResource("pods"), func(object runtime.Object, deleted bool) {
		p.changes = append(p.changes, change{object.(*corev1.Pod), deleted})
	})
	if err := scheduler.Run(ctx, stepping.Driver(p), options); err != nil {
		return Result{}, err
	}
	for _, j := range p.present {
		p.books.close(j, max(p.now, p.books.end))
	}
	return p.books.result(p.jobs, p.auditor.Violations), nil
}

// Drive implements stepping.Driver. The scheduler's own timers fire at the next whole second.
func (p *player) Drive(ctx context.Context, settle stepping.Settle) error {
	// afterwards is how long the scheduler is given to start a waiting pod by itself, once the trace has nothing more.
	const never, afterwards = math.MaxInt64, 3600
	timer := int64(never)
	for coming := p.jobs; ; {
		next := int64(never)
		if len(coming) > 0 {
			next = coming[0].Arrives
		}
		if n := len(p.departures); n > 0 {
			next = min(next, p.departures[n-1].at)
		}
		if next == never && timer > p.now+afterwards {
			return nil
		}
		now := min(next, timer)
		if next != never {
			p.now = now
		}
		p.clock.SetTime(time.Unix(epoch+now, 0))
		var err error
		if coming, err = p.play(ctx, now, coming); err != nil {
			return err
		}
		due, err := p.schedule(ctx, settle, now)
		if err != nil {
			return err
		}
		timer = never
		if !due.IsZero() {
			timer = due.Add(time.Second-1).Unix() - epoch
		}
	}
}

// play makes one second's departures and arrivals, and returns the jobs that are still to come.
func (p *player) play(ctx context.Context, now int64, coming []*job) ([]*job, error) {
	for n := len(p.departures); n > 0 && p.departures[n-1].at == now; n-- {
		j := p.departures[n-1].job
		p.departures = p.departures[:n-1]
		p.leave(j)
		if err := p.pods.Delete(ctx, j.pod.Name, metav1.DeleteOptions{}); err != nil {
			return nil, err
		}
	}
	for ; len(coming) > 0 && coming[0].Arrives == now; coming = coming[1:] {
		if err := p.submit(ctx, coming[0]); err != nil {
			return nil, err
		}
		p.arrived()
		if coming[0].Leaves != workload.Never {
			p.plan(departure{coming[0].Leaves, coming[0]})
		}
	}
	return coming, context.Cause(ctx)
}

func (p *player) plan(d departure) {
	at, _ := slices.BinarySearchFunc(p.departures, d, func(a, b departure) int { return cmp.Compare(b.at, a.at) })
	p.departures = slices.Insert(p.departures, at, d)
}

func (p *player) submit(ctx context.Context, j *job) error {
	j.since, p.present[j.pod.Name] = p.now, j
	pod := j.pod.Object(scheduler.DefaultName)
	pod.Spec.Priority = new(j.Priority)
	_, err := p.pods.Create(ctx, pod, metav1.CreateOptions{})
	return err
}

// leave ends a job's running or waiting.
func (p *player) leave(j *job) {
	p.books.close(j, p.now)
	j.running = false
	delete(p.present, j.pod.Name)
}

// schedule lets the scheduler work, and answers what it does, until nothing more happens.
func (p *player) schedule(ctx context.Context, settle stepping.Settle, now int64) (timer time.Time, err error) {
	const evictionsPerPod = 100
	budget := evictionsPerPod * len(p.present)
	for timer = settle(); len(p.changes) > 0; timer = settle() {
		changes := p.changes
		p.changes = nil
		for _, c := range changes {
			p.auditor.Observe(c.pod, c.deleted)
			switch j := p.present[c.pod.Name]; {
			case j == nil:
			case c.deleted:
				p.now, budget = now, budget-1
				err = p.evicted(ctx, j)
			case c.pod.Spec.NodeName != "" && !j.running:
				p.now = now
				err = p.start(ctx, j, c.pod)
			}
			if err != nil {
				return timer, err
			}
		}
		if budget < 0 {
			return timer, fmt.Errorf("at second %d, pods evict each other without end", now)
		}
	}
	return timer, nil
}

// evicted gives a job a new pod, as its controller would.
func (p *player) evicted(ctx context.Context, j *job) error {
	p.books.evicted(j, p.now)
	p.leave(j)
	if j.RunsFor != workload.Never {
		p.departures = slices.DeleteFunc(p.departures, func(d departure) bool { return d.job == j })
	}
	return p.submit(ctx, j)
}

func (p *player) start(ctx context.Context, j *job, pod *corev1.Pod) error {
	p.books.close(j, p.now)
	j.started, j.running, j.since = true, true, p.now
	if j.RunsFor != workload.Never {
		p.plan(departure{p.now + j.RunsFor, j})
	}
	started := *pod
	started.Status.StartTime = new(metav1.NewTime(p.Now()))
	// It may have been evicted already.
	if _, err := p.pods.Update(ctx, &started, metav1.UpdateOptions{}); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}
