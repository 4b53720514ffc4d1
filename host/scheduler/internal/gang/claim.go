package gang

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// A claim keeps a plan's room from other pods while those that are in its way go. It is not changed once it is kept.
type claim struct {
	*plan
	key      key
	priority int32
	order    uint64
	// owed is set if the room is the quota's own, and so is kept from more important pods too.
	owed bool
	// patient is set if nobody is evicted for it. There is one such claim at most.
	patient    bool
	awaited    []tenant
	until      time.Time
	kind, note string
	byNode     map[string][]*ledger.Pod
}

// Kept returns, by node, the members of groups for which room is kept from a pod.
func (s *Groups) Kept(pod *corev1.Pod) map[string][]*ledger.Pod {
	claims := *s.claims.Load()
	if len(claims) == 0 {
		return nil
	}
	var own *claim
	k, _ := s.keyOf(pod)
	if i := slices.IndexFunc(claims, func(c *claim) bool { return c.key == k }); i >= 0 {
		own = claims[i]
	}
	return s.keptFrom(corev1helpers.PodPriority(pod), own)
}

// keptFrom lets only one of two claims hold against the other, so that they cannot wait for each other.
func (s *Groups) keptFrom(priority int32, own *claim) (kept map[string][]*ledger.Pod) {
	for _, c := range *s.claims.Load() {
		holds := c.priority >= priority || c.owed && priority < scheduling.SystemCriticalPriority
		if own != nil {
			holds = c.before(own)
		}
		if !holds {
			continue
		}
		if kept == nil {
			kept = c.byNode
			continue
		}
		both := make(map[string][]*ledger.Pod, len(kept)+len(c.byNode))
		for _, part := range []map[string][]*ledger.Pod{kept, c.byNode} {
			for node, pods := range part {
				both[node] = append(both[node], pods...)
			}
		}
		kept = both
	}
	return kept
}

func (c *claim) before(other *claim) bool {
	if c.owed != other.owed {
		return c.owed
	}
	return cmp.Or(cmp.Compare(other.priority, c.priority), cmp.Compare(c.order, other.order)) < 0
}

func (p *planner) keep(c *claim, v *verdict) {
	c.key, c.priority, c.byNode = p.group.key, p.priority, map[string][]*ledger.Pod{}
	for _, seat := range c.seats {
		c.byNode[seat.node] = append(c.byNode[seat.node], seat.pod)
		p.Books.Keep(seat.pod.Object, seat.node)
	}
	p.mu.Lock()
	p.clock++
	c.order, p.group.claim = p.clock, c
	p.claims.Store(new(append(slices.Clip(*p.claims.Load()), c)))
	p.mu.Unlock()
	v.add(c.kind, c.note)
	v.retryBy(c.until)
}

// release ends a group's claim, if it has one.
func (s *Groups) release(g *group) {
	s.mu.Lock()
	c := g.claim
	if g.claim = nil; c != nil {
		s.claims.Store(new(slices.DeleteFunc(slices.Clone(*s.claims.Load()), func(other *claim) bool { return other == c })))
	}
	s.mu.Unlock()
	if c == nil {
		return
	}
	for _, seat := range c.seats {
		s.options.Plugin.Books.Keep(seat.pod.Object, "")
	}
	for node := range c.byNode {
		s.options.NodeFreed(node)
	}
}

// expire gives up a claim whose victims will not go. The group looks again after a pause.
func (s *Groups) expire(g *group, c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.expired, g.notBefore = c, time.Now().Add(settleTime)
	s.disturb(g)
}

// renew reports whether the group's claim still stands, and releases it if not.
func (p *planner) renew(ctx context.Context, v *verdict, now time.Time) bool {
	c, g := p.held, p.group
	p.mu.Lock()
	over := g.expired == c || !now.Before(c.until)
	if over && c.patient {
		// Those pods may never end, so they are no longer counted on. The next ones are given twice as long.
		g.since, g.patience = time.Time{}, g.patience+1
	}
	p.mu.Unlock()
	if !over {
		plan, _, err := p.try(ctx, c.awaited)
		if err == nil && plan != nil {
			v.add(c.kind, c.note)
			v.retryBy(c.until)
			return true
		}
	}
	p.release(g)
	p.held, p.hints, p.role.Kept = nil, nil, p.keptFrom(p.priority, nil)
	return false
}

// overdue reports whether the group has waited so long that room may be kept for it. Holdings after mark came since.
func (p *planner) overdue(v *verdict, now time.Time) (mark uint64, overdue bool) {
	g, last := p.group, p.Ledger.LastID()
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.since.IsZero() {
		g.since, g.mark = now, last
	}
	if due := g.since.Add(p.options.Timeout); now.Before(due) {
		v.retryBy(due)
		return 0, false
	}
	return g.mark, last > g.mark && !slices.ContainsFunc(*p.claims.Load(), func(c *claim) bool { return c.patient })
}

// outwait keeps room for the group if it would fit but for pods that were placed while it waited. Pods that were there
// before are not counted on to end, so a group that could not run anyway keeps nothing idle.
func (p *planner) outwait(ctx context.Context, v *verdict, mark uint64, leaving []unit, staying []tenant) error {
	ids := map[types.UID]uint64{}
	var overtakers []unit
	for _, t := range staying {
		if h := p.Ledger.Holding(t.pod.UID); h != nil && h.ID > mark && h.Pod.Priority <= p.priority {
			ids[t.pod.UID], overtakers = h.ID, append(overtakers, unit{t})
		}
	}
	// The earliest are likely to end first.
	slices.SortFunc(overtakers, func(a, b unit) int { return cmp.Compare(ids[a[0].pod.UID], ids[b[0].pod.UID]) })
	plan, gone, err := p.fewest(ctx, slices.Concat(leaving, overtakers))
	if plan == nil {
		return err
	}
	const mostDoublings = 12
	p.mu.Lock()
	length := p.options.Timeout << min(p.group.patience, mostDoublings)
	p.mu.Unlock()
	p.keep(&claim{
		plan: plan, awaited: slices.Concat(gone...), patient: true, until: time.Now().Add(length),
		kind: "overtaken", note: fmt.Sprintf("room is kept for it while %d pods end", len(gone)),
	}, v)
	return nil
}
