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
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/stepping"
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
	changes []change
	auditor *audit.Auditor
	books   *books
	// jobs is in the order of arrival.
	jobs []*job
	step func()
	// nodeNames has the trace's name for each node.
	nodeNames map[string]string

	now int64
	// present holds the jobs that run or wait, by their pods' UIDs.
	present map[types.UID]*job
	// departures has the next one last.
	departures []departure
}

// Play replays a timeline from an empty cluster, calling step when a job first starts. With movable, jobs consent to moves.
func Play(ctx context.Context, timeline *workload.Timeline, quotas []*elasticquota.ElasticQuota, options scheduler.Options, movable bool, step func()) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, client, clock := timeline.Workload(""), memapi.New(), clocktesting.NewFakePassiveClock(time.Unix(epoch+timeline.Start, 0))
	w.Quotas, options.CustomResources, options.NoEvents, client.PassiveClock = quotas, client.Dynamic(), true, clock
	nodes, err := w.CreateNodes(ctx, client, func() {})
	if err != nil {
		return Result{}, err
	}
	if err := createNamespaces(client, timeline); err != nil {
		return Result{}, err
	}
	stored, err := w.CreateQuotas(ctx, client.Dynamic(), func() {})
	if err != nil {
		return Result{}, err
	}
	p := &player{
		Client: client, clock: clock, auditor: audit.New(nodes, true), books: newBooks(timeline),
		jobs: newJobs(timeline, w, movable), step: step, present: map[types.UID]*job{}, nodeNames: map[string]string{},
	}
	for i, node := range nodes {
		p.nodeNames[node.Name] = timeline.Nodes[i].Name
	}
	p.auditor.AddQuotas(stored)
	client.BeforeEvict = func(eviction *policyv1.Eviction) error { return p.evicting(ctx, eviction) }
	if movable {
		p.books.moves = &Moves{}
	}
	client.Follow(ctx, corev1.SchemeGroupVersion.WithResource("pods"), func(object runtime.Object, deleted bool) {
		p.changes = append(p.changes, change{object.(*corev1.Pod), deleted})
	})
	if err := scheduler.Run(ctx, stepping.Driver(p), options); err != nil {
		return Result{}, err
	}
	p.now = max(p.now, p.books.end)
	for _, j := range p.jobs {
		if len(j.members) > 0 {
			p.close(j, stillRunning)
		}
	}
	p.auditor.CheckGroups()
	return p.books.result(p.jobs, p.auditor.Violations), nil
}

func createNamespaces(client *memapi.Client, timeline *workload.Timeline) error {
	names := sets.New[string]()
	for _, life := range timeline.Lives {
		names.Insert(cmp.Or(life.Namespace, metav1.NamespaceDefault))
	}
	for name := range names {
		if err := client.Tracker().Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return err
		}
	}
	return nil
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
		j.timedOut = j.outrunsLimit()
		if err := p.leave(ctx, j, finished); err != nil {
			return nil, err
		}
	}
	for ; len(coming) > 0 && coming[0].Arrives == now; coming = coming[1:] {
		if err := p.submit(ctx, coming[0]); err != nil {
			return nil, err
		}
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
	j.since = p.now
	for member := range j.Pods {
		pod := j.object(member)
		pod, err := p.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		j.members, p.present[pod.UID] = append(j.members, pod), j
	}
	return nil
}

// close books a job's running or waiting.
func (p *player) close(j *job, how ending) {
	if !j.running {
		p.books.waited(j, p.now)
		return
	}
	p.books.ran(j, p.now, how)
	for _, pod := range j.bound {
		p.books.runs = append(p.books.runs, run{j.name, p.nodeNames[pod.Spec.NodeName], j.since, p.now, how})
	}
}

// leave ends a job's running or waiting, and deletes what is left of its pods.
func (p *player) leave(ctx context.Context, j *job, how ending) error {
	p.close(j, how)
	for _, pod := range j.members {
		delete(p.present, pod.UID)
		if err := p.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	j.running, j.members, j.bound = false, nil, nil
	return nil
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
			switch j := p.present[c.pod.UID]; {
			case j == nil:
			case c.deleted:
				p.now, budget = now, budget-1
				err = p.evicted(ctx, j)
			case c.pod.Spec.NodeName != "" && !j.running:
				p.now = now
				err = p.bound(ctx, j, c.pod)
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

// evicting notes an eviction that is a move.
func (p *player) evicting(ctx context.Context, eviction *policyv1.Eviction) error {
	namespace, name, moves := audit.MovedFor(eviction)
	if !moves {
		return nil
	}
	mover, err := p.CoreV1().Pods(eviction.Namespace).Get(ctx, eviction.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	waiting, err := p.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	p.auditor.ObserveMove(mover, waiting)
	j := p.present[mover.UID]
	j.moves, j.moving = j.moves+1, true
	p.present[waiting.UID].helped = true
	return nil
}

// evicted sends a job that has lost a pod back to the queue whole, as its controller would.
func (p *player) evicted(ctx context.Context, j *job) error {
	j.evictions++
	if j.RunsFor != workload.Never {
		p.departures = slices.DeleteFunc(p.departures, func(d departure) bool { return d.job == j })
	}
	if err := p.leave(ctx, j, evicted); err != nil {
		return err
	}
	return p.submit(ctx, j)
}

// bound starts a pod, as its kubelet would, and the job with its last pod.
func (p *player) bound(ctx context.Context, j *job, pod *corev1.Pod) error {
	if slices.ContainsFunc(j.bound, func(other *corev1.Pod) bool { return other.UID == pod.UID }) {
		return nil
	}
	if j.bound = append(j.bound, pod); len(j.bound) == len(j.members) {
		p.start(j)
	}
	started := *pod
	started.Status.Phase, started.Status.StartTime = corev1.PodRunning, new(metav1.NewTime(p.Now()))
	// It may have been evicted already.
	if _, err := p.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, &started, metav1.UpdateOptions{}); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

func (p *player) start(j *job) {
	p.books.waited(j, p.now)
	if !j.started {
		p.step()
	}
	j.started, j.running, j.moving, j.since = true, true, false, p.now
	if j.outrunsLimit() {
		p.plan(departure{p.now + j.Limit, j})
	} else if j.RunsFor != workload.Never {
		p.plan(departure{p.now + j.RunsFor, j})
	}
}
