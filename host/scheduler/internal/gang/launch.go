package gang

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/plugin"
	"github.com/inlay-scheduler/inlay/internal/podgroup"
)

const toCome types.UID = ""

var errSkipped = errors.New("the scheduler had placed a member already")

// A launch carries out a plan. Each member waits before its Binding, holding no write slot, until all have got as far.
type launch struct {
	*plan
	group   *group
	role    plugin.Role
	started time.Time

	// The rest is guarded by Groups.mu.
	handed, arrived int
	// underWay holds the members that have been handed out and have not ended, and toCome while others may follow.
	underWay sets.Set[types.UID]
	// taken holds the pods that are out of the queue.
	taken map[types.UID]*corev1.Pod
	// decided is closed once the Bindings may go, or aborted is set.
	decided chan struct{}
	aborted error
	failure error
	bound   bool
}

// begin is for the pod that the queue has yielded, and a census that was taken at counted.
func (s *Groups) begin(g *group, plan *plan, role plugin.Role, yielded *corev1.Pod, counted time.Time) {
	role.Nodes, role.Trial = plan.nodes, false
	l := &launch{
		plan: plan, group: g, role: role, started: time.Now(), underWay: sets.New(toCome),
		taken: map[types.UID]*corev1.Pod{yielded.UID: yielded}, decided: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g.launch, s.launching = l, l
	if g.shrunk.After(counted) {
		l.abort(errors.New("a bound member was deleted"))
	}
	for _, seat := range plan.seats {
		if pod := seat.pod.Object; g.waiting[pod.UID] == nil || s.cached(pod) == nil {
			l.abort(fmt.Errorf("pod %s left the group", pod.Name))
		}
	}
}

// abort comes too late once the Bindings may go.
func (l *launch) abort(cause error) {
	if l.aborted == nil && l.arrived < len(l.seats) {
		l.aborted, l.failure = cause, cause
		close(l.decided)
	}
}

// Next returns the next member of the group that is being launched, or nil.
func (s *Groups) Next(ctx context.Context) *framework.QueuedPodInfo {
	l, last := s.launching, s.handed
	if s.handed = nil; l == nil {
		return nil
	}
	if last != nil {
		s.ended(ctx, l, last.uid, errSkipped)
	}
	s.mu.Lock()
	if l.handed == len(l.seats) || l.aborted != nil {
		s.launching = nil
		s.mu.Unlock()
		s.ended(ctx, l, toCome, nil)
		return nil
	}
	seat, next := l.seats[l.handed], l.seats[(l.handed+1)%len(l.seats)].pod.Object.UID
	pod := seat.pod.Object
	c := &cycle{uid: pod.UID, role: l.role, node: seat.node, launch: l}
	l.handed++
	l.underWay.Insert(pod.UID)
	l.taken[pod.UID], s.cycles[pod.UID], s.handed = pod, c, c
	s.mu.Unlock()

	c.role.Launch = &plugin.Launch{
		Admitted: seat.cost,
		Await: func(ctx context.Context) (map[string]string, error) {
			return map[string]string{podgroup.NextKey: podgroup.NextVersion + string(next)}, s.await(ctx, l)
		},
		Bound: func() { s.bound(ctx, l, pod.UID) },
	}
	s.upstream.SchedulingQueue.Delete(klog.FromContext(ctx), pod)
	return &framework.QueuedPodInfo{
		PodInfo:        seat.info,
		QueueingParams: framework.QueueingParams{Timestamp: l.started, Attempts: 1, InitialAttemptTimestamp: &l.started},
	}
}

func (s *Groups) await(ctx context.Context, l *launch) error {
	s.mu.Lock()
	if l.aborted == nil {
		if l.arrived++; l.arrived == len(l.seats) {
			close(l.decided)
		}
	}
	s.mu.Unlock()
	select {
	case <-l.decided:
		return l.aborted
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Groups) bound(ctx context.Context, l *launch, uid types.UID) {
	holding := s.options.Plugin.Ledger.Holding(uid)
	s.mu.Lock()
	g := l.group
	if m := g.waiting[uid]; m != nil && holding != nil {
		delete(g.waiting, uid)
		g.placed[uid] = &member{pod: m.pod, node: holding.Node, arrival: m.arrival}
	}
	l.bound = true
	s.mu.Unlock()
	s.ended(ctx, l, uid, nil)
}

// ended notes that a member has been bound or has failed. After the last, those that still wait go back to the queue.
func (s *Groups) ended(ctx context.Context, l *launch, uid types.UID, failure error) {
	s.mu.Lock()
	g := l.group
	delete(l.underWay, uid)
	delete(s.cycles, uid)
	if failure != nil {
		l.abort(failure)
		l.failure = cmp.Or(l.failure, failure)
	}
	if len(l.underWay) > 0 {
		s.mu.Unlock()
		return
	}
	if g.launch = nil; l.failure == nil {
		g.wait, g.torn = wait{}, time.Time{}
	} else {
		s.setBack(l)
	}
	var again []*corev1.Pod
	for uid, pod := range l.taken {
		if g.placed[uid] == nil {
			again = append(again, pod)
		}
	}
	waiting := g.others("")
	s.mu.Unlock()

	if l.failure != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Info("Cannot bind all of a group", "group", g.key.String(), "cause", l.failure)
	}
	for _, pod := range again {
		if latest := s.cached(pod); latest != nil && latest.Spec.NodeName == "" {
			s.upstream.SchedulingQueue.Add(ctx, latest)
		}
	}
	s.wake(ctx, waiting)
}

// setBack holds a group back for longer after each failed launch, since the next may well fail alike.
func (s *Groups) setBack(l *launch) {
	const firstPause, doublings = 250 * time.Millisecond, 6
	g, now := l.group, time.Now()
	if l.bound && g.torn.IsZero() && len(g.placed) > 0 {
		g.torn = now
	}
	g.verdict = plainly("group %s could not be bound: %v", g.key, l.failure)
	g.verdict.planned, g.told, g.dirty = true, sets.New[types.UID](), true
	g.notBefore = now.Add(firstPause << min(g.setbacks, doublings))
	g.setbacks++
	s.tend(g)
}
