package txn

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// A plan stops, between two values of its topology label, once it has taken this long or placed so many pods on trial.
// The second bound is the one that holds in virtual time.
const (
	planTime   = 100 * time.Millisecond
	planPlaces = 2000
	// searchPlaces bounds the search for another arrangement on one set of nodes.
	searchPlaces = 600
	// searchedEnds is for how many of the tightest and of the roomiest values that search is made.
	searchedEnds = 4
)

// Plan places all members, or returns why it cannot. It begins at the value of the topology label that an unfinished plan
// gave, if any. The workload must have been admitted.
func (t *Txn) Plan(resume string) (refusal *Refusal) {
	domains, started := t.domains(), t.Clock.Now()
	if len(domains) == 0 {
		return &Refusal{Cause: Unplaceable, Reason: fmt.Sprintf("%s must stay within one value of the label %s, which no node has", t.Name, t.Group.Topology())}
	}
	if resume == "" && t.planPreferred(domains) {
		return nil
	}
	from, tried := max(0, slices.IndexFunc(domains, func(d domain) bool { return d.value == resume })), 0
	for i, d := range domains[from:] {
		if i > 0 && (t.places > planPlaces || t.Clock.Since(started) > planTime) {
			unfinished := t.refusal(Unfinished, "the search for nodes goes on")
			unfinished.Resume = d.value
			return unfinished
		}
		// If none may do, the roomiest is there to say why.
		if !d.mayHold && (refusal != nil || from+i < len(domains)-1) {
			continue
		}
		failure := t.planWithin(d.nodes, refusal != nil, tried < searchedEnds && resume == "" || from+i >= len(domains)-searchedEnds)
		if failure == nil {
			return nil
		}
		refusal, tried = cmp.Or(refusal, failure), tried+1
	}
	return refusal
}

// orders returns those in which the members are tried: the largest first, and then as they came, which one that has an
// affinity for another may need.
func (t *Txn) orders() [][]*Member {
	if len(t.Members) == 1 {
		return [][]*Member{t.Members}
	}
	milli := make(map[*Member]int64, len(t.Members))
	for _, m := range t.Members {
		milli[m] = m.LeastCost().Milli
	}
	largestFirst := slices.SortedStableFunc(slices.Values(t.Members), func(a, b *Member) int {
		return cmp.Or(cmp.Compare(milli[b], milli[a]), cmp.Compare(b.CPUMilli, a.CPUMilli), cmp.Compare(b.MemoryBytes, a.MemoryBytes))
	})
	if slices.Equal(largestFirst, t.Members) {
		return [][]*Member{largestFirst}
	}
	return [][]*Member{largestFirst, t.Members}
}

// reserved returns the node that is kept for each member.
func (t *Txn) reserved() map[types.UID]string {
	r := t.Reservations.Of(t.ID)
	if r == nil {
		return nil
	}
	nodes := make(map[types.UID]string, len(r.Rooms))
	for _, room := range r.Rooms {
		nodes[room.Pod.Object().UID] = room.Node
	}
	return nodes
}

// planWithin places each member where it would go alone. If that fails, it may search for another arrangement.
func (t *Txn) planWithin(nodes sets.Set[string], quiet, searches bool) (refusal *Refusal) {
	start, orders, first := t.Checkpoint(), t.orders(), t.reserved()
	if t.planOnBestModels(orders[0], nodes, first) {
		return nil
	}
	for _, order := range orders {
		failure := t.greedy(order, func(m *Member) framework.Where {
			return framework.Where{Nodes: nodes, First: cmp.Or(first[m.Object().UID], m.Object().Status.NominatedNodeName), Quiet: quiet || refusal != nil}
		})
		if failure == nil {
			return nil
		}
		t.Rollback(start)
		refusal = cmp.Or(refusal, failure)
	}
	shapes := t.shapes()
	// Members that are alike, and want nothing of each other but room, fit in any order if they fit in one.
	alike := len(shapes) == 1 && refusal.Cause == NoNode && !t.interacts() && !refusal.Nodes.Vetoed
	if len(t.Members) == 1 || !searches || alike || !t.mayHold(shapes, nodes, nil) {
		return refusal
	}
	s := search{Txn: t, nodes: nodes, shapes: shapes, places: t.places + searchPlaces + 4*len(t.Members), deadline: t.Clock.Now().Add(4 * planTime)}
	for turns := 1; turns < len(t.Members) && !s.over(); turns++ {
		for _, order := range orders {
			if s.place(order, turns) {
				return nil
			}
		}
	}
	return refusal
}

func (t *Txn) greedy(order []*Member, where func(*Member) framework.Where) *Refusal {
	for placed, m := range order {
		refused := t.Place(m, where(m))
		if refused == nil {
			continue
		}
		refusal := &Refusal{Cause: NoNode, Reason: refused.Reason, Nodes: refused}
		if t.IsGroup {
			refusal.Reason = fmt.Sprintf("%s, and there is room for %d. For pod %s: %s", t.needs(), placed, m.Object().Name, refused.Reason)
		}
		return refusal
	}
	return t.confirm(nil)
}

// Replay makes the placements again, and calls each while its ranking is at hand. It reports whether all still hold.
func (t *Txn) Replay(each func(*Placement, []uint32)) bool {
	placements := slices.Clone(t.Placements)
	if len(placements) == 1 {
		each(placements[0], placements[0].positions)
		return true
	}
	t.Rollback(0)
	for i, p := range placements {
		if t.Place(p.member, framework.Where{Nodes: p.Attempt.Nodes, First: p.Node}) != nil {
			return false
		}
		each(t.Placements[i], t.Placements[i].positions)
	}
	return t.confirm(nil) == nil
}

// A search is a limited discrepancy search: it follows the plugins' choice but for a few turns, the earliest first, since
// an early choice rules out the most.
type search struct {
	*Txn
	nodes    sets.Set[string]
	shapes   []shape
	places   int
	deadline time.Time
}

func (s *search) over() bool {
	return s.Txn.places > s.places || s.Clock.Now().After(s.deadline) || s.err != nil
}

// place places some members with at most so many turns away from the best node. It leaves nothing behind if it fails.
func (s *search) place(members []*Member, turns int) bool {
	if len(members) == 0 {
		return s.confirm(nil) == nil
	}
	start, tried := s.Checkpoint(), sets.New[string]()
	where := framework.Where{Nodes: s.nodes, Quiet: true}
	// next places the first member on the best node that is not like one already tried.
	next := func() (node string) {
		if s.over() || s.Place(members[0], where) != nil {
			return ""
		}
		return s.Placements[len(s.Placements)-1].Node
	}
	best := next()
	if turns > 0 && best != "" {
		where.Skip = func(node *ledger.Node) bool { return tried.Has(s.likeness(node)) }
		for node := best; node != ""; {
			s.Rollback(start)
			tried.Insert(s.likeness(s.node(node)))
			node = next()
			if node != "" && s.place(members[1:], turns-1) {
				return true
			}
		}
		where.Skip, where.First = nil, best
		best = next()
	}
	if best != "" && s.place(members[1:], turns) {
		return true
	}
	s.Rollback(start)
	return false
}

// likeness is equal for nodes that are the same to all members, as far as can be told quickly.
func (s *search) likeness(node *ledger.Node) string {
	key := fmt.Append(nil, node.CPUMilli-node.UsedCPUMilli, node.MemoryBytes-node.UsedMemoryBytes)
	for _, shape := range s.shapes {
		key = fmt.Append(key, " ", node.MayHold(shape.Pod, int64(len(s.Members))), shape.admits(node.Object))
		for _, label := range framework.TopologyKeys(shape.Object()) {
			if label != corev1.LabelHostname {
				key = fmt.Appendf(key, "%q", node.Object.Labels[label])
			}
		}
	}
	free := int64(0)
	for _, card := range node.Cards {
		free += card.MemoryMib - card.UsedMemoryMib
	}
	return fmt.Sprint(string(key), free)
}
