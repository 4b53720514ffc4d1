// Package replay plays a trace's arrivals and departures through the real scheduler on a virtual clock. The clock
// stands still while the scheduler decides, and then jumps to the next event.
package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/inlay-scheduler/inlay/bench/internal/contest"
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

// A player is a stepping.Driver.
type player struct {
	*memapi.Client
	pods    typedcore.PodInterface
	attempt stepping.Attempt
	feed    *contest.Feed
	// fed is the version up to which the feed has been read.
	fed     int
	auditor *audit.Auditor
	books   *books
	rooms   *rooms
	// onlyRoom is set if nothing but a lack of room can keep a job waiting.
	onlyRoom bool
	// jobs is in the order of arrival.
	jobs    []*job
	arrived func()

	now int64
	// An era ends when the clock moves or a pod is evicted.
	era    int
	starts int64
	// present holds the jobs that run or wait, by their pods' names.
	present map[string]*job
	// waiting is in the order of the scheduler's queue, and departures has the next one last.
	waiting    []*job
	departures []departure
}

// Play replays a timeline from an empty cluster, calling step for each arrival.
func Play(ctx context.Context, timeline *workload.Timeline, quotas []*elasticquota.ElasticQuota, options scheduler.Options, step func()) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, client := timeline.Workload(""), memapi.New()
	w.Quotas, options.CustomResources = quotas, client.Dynamic()
	nodes, err := w.CreateNodes(ctx, client, func() {})
	if err != nil {
		return Result{}, err
	}
	stored, err := w.CreateQuotas(ctx, client.Dynamic(), func() {})
	if err != nil {
		return Result{}, err
	}
	p := &player{
		Client: client, pods: client.CoreV1().Pods(metav1.NamespaceDefault), auditor: audit.New(nodes, true), books: newBooks(timeline),
		rooms: newRooms(timeline, w), onlyRoom: len(quotas)+len(options.Plugins) == 0,
		jobs: newJobs(timeline, w), arrived: step, present: map[string]*job{},
	}
	p.auditor.AddQuotas(stored)
	if p.feed, err = contest.OpenFeed(ctx, client); err != nil {
		return Result{}, err
	}
	if err := scheduler.Run(ctx, stepping.Driver(p), options); err != nil {
		return Result{}, err
	}
	for _, j := range p.present {
		p.books.close(j, max(p.now, p.books.end))
	}
	return p.books.result(p.jobs, p.auditor.Violations), nil
}

// Drive implements stepping.Driver.
func (p *player) Drive(ctx context.Context, attempt stepping.Attempt) error {
	p.attempt = attempt
	for coming := p.jobs; len(coming) > 0 || len(p.departures) > 0; {
		p.era++
		if n := len(p.departures); n > 0 && (len(coming) == 0 || p.departures[n-1].at < coming[0].Arrives) {
			p.now = p.departures[n-1].at
		} else {
			p.now = coming[0].Arrives
		}
		for n := len(p.departures); n > 0 && p.departures[n-1].at == p.now; n-- {
			j := p.departures[n-1].job
			p.departures = p.departures[:n-1]
			p.leave(j)
			if err := p.pods.Delete(ctx, j.pod.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
		if _, err := p.catchUp(ctx); err != nil {
			return err
		}
		for ; len(coming) > 0 && coming[0].Arrives == p.now; coming = coming[1:] {
			if err := p.submit(ctx, coming[0]); err != nil {
				return err
			}
			if p.arrived(); coming[0].Leaves != workload.Never {
				p.plan(departure{coming[0].Leaves, coming[0]})
			}
		}
		if err := p.schedule(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) plan(d departure) {
	at, _ := slices.BinarySearchFunc(p.departures, d, func(a, b departure) int { return cmp.Compare(b.at, a.at) })
	p.departures = slices.Insert(p.departures, at, d)
}

func (p *player) position(j *job) int {
	at, _ := slices.BinarySearchFunc(p.waiting, j, func(a, b *job) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Arrives, b.Arrives), cmp.Compare(a.row, b.row))
	})
	return at
}

func (p *player) submit(ctx context.Context, j *job) error {
	j.since, j.tried, p.present[j.pod.Name], p.waiting = p.now, false, j, slices.Insert(p.waiting, p.position(j), j)
	pod := j.pod.Object(scheduler.DefaultName)
	pod.Spec.Priority = new(j.Priority)
	_, err := p.pods.Create(ctx, pod, metav1.CreateOptions{})
	return err
}

// leave ends a job's running or waiting.
func (p *player) leave(j *job) {
	if p.books.close(j, p.now); j.host != nil {
		p.rooms.vacate(j)
	} else {
		at := p.position(j)
		p.waiting = slices.Delete(p.waiting, at, at+1)
	}
	delete(p.present, j.pod.Name)
}

// catchUp audits the changes so far, and returns the jobs that the scheduler has evicted.
func (p *player) catchUp(ctx context.Context) (evicted []*job, err error) {
	for p.fed < p.PodVersion() {
		change, err := p.feed.Next(ctx, time.Minute)
		if err != nil {
			return nil, err
		}
		if p.fed, err = strconv.Atoi(change.Pod.ResourceVersion); err != nil {
			return nil, err
		}
		p.auditor.Observe(change.Pod, change.Deleted)
		if j := p.present[change.Pod.Name]; change.Deleted && j != nil {
			evicted = append(evicted, j)
		}
	}
	// Victims are evicted in parallel.
	slices.SortFunc(evicted, func(a, b *job) int { return cmp.Compare(a.row, b.row) })
	return evicted, nil
}

// schedule tries the waiting jobs until none can start.
func (p *player) schedule(ctx context.Context) error {
	const evictionsPerPod = 100
	budget := evictionsPerPod * len(p.present)
	for i := 0; i < len(p.waiting); {
		j := p.waiting[i]
		// A policy learns the mix from the pods that it is asked about, so each is tried when it arrives.
		if j.tried && (j.refusal.era == p.era || p.onlyRoom && !p.rooms.opened(j)) {
			i++
			continue
		}
		victims, err := p.try(ctx, j)
		if err != nil {
			return err
		}
		if budget -= len(victims); budget < 0 {
			return fmt.Errorf("at second %d, pods evict each other without end", p.now)
		}
		for _, victim := range victims {
			if err := p.submit(ctx, victim); err != nil {
				return err
			}
			i = 0
		}
	}
	return nil
}

// try starts a job or notes its refusal. Its victims come back only after that, as a controller's new pods would.
func (p *player) try(ctx context.Context, j *job) (victims []*job, err error) {
	for {
		bound, err := p.attempt(ctx, metav1.NamespaceDefault, j.pod.Name)
		if err != nil {
			return nil, err
		}
		evicted, err := p.catchUp(ctx)
		switch {
		case err != nil:
			return nil, err
		case bound:
			return victims, p.start(ctx, j)
		case len(evicted) == 0:
			j.tried, *j.refusal = true, refusal{p.era, len(p.rooms.vacated)}
			return victims, nil
		}
		for _, victim := range evicted {
			p.books.evicted(victim, p.now)
			if p.leave(victim); victim.RunsFor != workload.Never {
				p.departures = slices.DeleteFunc(p.departures, func(d departure) bool { return d.job == victim })
			}
		}
		victims, p.era = append(victims, evicted...), p.era+1
	}
}

func (p *player) start(ctx context.Context, j *job) error {
	p.books.close(j, p.now)
	at := p.position(j)
	p.waiting, j.started, j.since = slices.Delete(p.waiting, at, at+1), true, p.now
	if j.RunsFor != workload.Never {
		p.plan(departure{p.now + j.RunsFor, j})
	}
	pod, err := p.pods.Get(ctx, j.pod.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	p.rooms.enter(j, pod.Spec.NodeName)
	// Victims are chosen by the order of their starts, in which a tie would be broken by chance.
	p.starts++
	pod.Status.StartTime = new(metav1.Unix(p.starts, 0))
	_, err = p.pods.Update(ctx, pod, metav1.UpdateOptions{})
	return err
}
