package gang

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// tick is how often the groups that wait are looked at when nothing has changed, and rest how often at most.
	tick, rest = 100 * time.Millisecond, 2 * time.Millisecond
	// A member that is woken during its own attempt can be held back by the queue, so it is woken until it comes.
	wakeInterval = 250 * time.Millisecond
	// Plans that fail take about a tenth of the loop's time, but a group pauses no longer than this.
	longestPause = 30 * time.Second
)

// A wait is how far a refused group has got.
type wait struct {
	verdict *verdict
	// told holds the members that have been given the verdict.
	told sets.Set[types.UID]
	// epoch is as of the verdict. dirty is set once the group itself has changed.
	epoch              uint64
	dirty              bool
	notBefore, wakeAt  time.Time
	refusals, setbacks int
	expired            *claim

	// since is when it began to lack room, and mark the ledger's last holding then. patience counts the claims that
	// have run out.
	since    time.Time
	mark     uint64
	patience int
}

func (w *wait) due(now time.Time, epoch uint64) bool {
	v := w.verdict
	return v != nil && !now.Before(w.notBefore) && (w.dirty || v.planned && w.epoch != epoch || !v.retryAt.IsZero() && !now.Before(v.retryAt))
}

// refuse records the verdict that a member is about to get. The others are woken to get it too, if it is of a new kind.
func (s *Groups) refuse(ctx context.Context, g *group, pod *corev1.Pod, v *verdict, epoch uint64, cost time.Duration) {
	const doublings = 5
	now := time.Now()
	s.mu.Lock()
	var others []*member
	if g.verdict != nil && g.verdict.kind != v.kind {
		others = g.others(pod.UID)
	}
	if v.planned {
		// Some changes, such as to another member's volume, are announced by nothing.
		v.retryBy(now.Add(time.Second << min(g.refusals, doublings)))
		g.refusals++
	}
	s.tend(g)
	g.verdict, g.told, g.epoch, g.wakeAt = v, sets.New(pod.UID), epoch, time.Time{}
	if pause := now.Add(min(9*cost*time.Duration(len(s.tended)), longestPause)); pause.After(g.notBefore) {
		g.notBefore = pause
	}
	s.mu.Unlock()
	s.wake(ctx, others)
}

// rest ends the wait of a group whose members can go alone.
func (s *Groups) rest(ctx context.Context, g *group) {
	s.mu.Lock()
	var waiting []*member
	if g.verdict != nil {
		waiting = g.others("")
	}
	g.wait = wait{}
	s.mu.Unlock()
	s.wake(ctx, waiting)
}

func (s *Groups) tend(g *group) {
	s.tended[g] = struct{}{}
	s.busy.Store(true)
	s.changed.Ring()
}

// Run wakes groups, and releases those that stay partly bound, until ctx ends.
func (s *Groups) Run(ctx context.Context) {
	for {
		var ticked <-chan time.Time
		if s.busy.Load() {
			ticked = time.After(tick)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-ticked:
		}
		started := time.Now()
		due, deserted := s.round(ctx, started)
		for _, g := range deserted {
			s.release(g)
		}
		s.wake(ctx, due)
		time.Sleep(max(rest, 9*time.Since(started)))
	}
}

// round returns a member of each group that is to be tried again, and the groups that have nobody waiting any more.
func (s *Groups) round(ctx context.Context, now time.Time) (due []*member, deserted []*group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	epoch := s.epoch.Load()
	for g := range s.tended {
		if g.launch != nil {
			continue
		}
		if !g.torn.IsZero() && g.claim == nil && now.Sub(g.torn) >= s.options.Timeout {
			s.dissolve(ctx, g, now)
		}
		switch {
		case len(g.waiting) == 0 || g.verdict == nil:
			if g.wait = (wait{}); g.claim != nil && len(g.waiting) == 0 {
				deserted = append(deserted, g)
			}
			if g.torn.IsZero() {
				delete(s.tended, g)
			}
		case g.due(now, epoch) && !now.Before(g.wakeAt):
			due, g.wakeAt = append(due, slices.MinFunc(slices.Collect(maps.Values(g.waiting)), older)), now.Add(wakeInterval)
		case g.verdict.short && !now.Before(g.countAt):
			s.countFinished(ctx, g, now)
		}
	}
	s.busy.Store(len(s.tended) > 0)
	return due, deserted
}
