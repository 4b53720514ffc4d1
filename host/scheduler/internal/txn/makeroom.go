package txn

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// longestHunt bounds the search for victims. After planTime it no longer looks for cheaper ones.
const longestHunt = 3 * time.Second

// A hunt is one search for victims.
type hunt struct {
	*Txn
	*Rules
	started time.Time
	taken   []*victim
	survey  survey

	// For members of this shape: the nodes not looked at yet, and the options found so far, cheapest first.
	shape   string
	nodes   []string
	options []option
}

// An option is a node with the victims that a member needs there.
type option struct {
	node    string
	victims []*victim
	cost    cost
}

// MakeRoom evicts as few and as unimportant pods as let all members run, and places the members. It reports whether there
// are such pods, and does nothing if not.
func (t *Txn) MakeRoom(rules *Rules) bool {
	s, started := t.surveyFor(rules), t.Clock.Now()
	if len(s) > 0 && t.makeRoom(rules, s, started) {
		return true
	}
	// No refusal rests on what others have found.
	clear(s)
	return t.makeRoom(rules, s, started)
}

func (t *Txn) makeRoom(rules *Rules, s survey, started time.Time) bool {
	h := &hunt{Txn: t, Rules: rules, started: started, survey: s}
	defer func() { t.limits = t.Admission }()
	if !h.quotaMayYield() {
		return false
	}
	var best []*victim
	var plan []*Placement
	for _, d := range slices.Backward(t.domains()) {
		if h.over() || plan != nil && t.Clock.Since(h.started) > planTime {
			break
		}
		if h.within(d.nodes) && (plan == nil || h.cost(h.taken, 0).compare(h.cost(best, 0)) < 0) {
			best, plan = h.taken, slices.Clone(t.Placements)
		}
		h.reset()
	}
	return plan != nil && h.holds(best, plan)
}

// StillHolds reports whether the workload will fit in its reservation once the pods that it awaits have gone.
func (t *Txn) StillHolds(r *reservation.Reservation) bool {
	defer t.Rollback(0)
	t.limits = nil
	defer func() { t.limits = t.Admission }()
	for _, pod := range r.Awaited {
		if latest := t.Latest[pod.UID]; latest != nil && t.Clock.Now().Before(t.Evictor.Deadline(latest)) {
			t.Evict(latest)
		}
	}
	for _, room := range r.Rooms {
		i := slices.IndexFunc(t.Members, func(m *Member) bool { return m.Object().UID == room.Pod.Object().UID })
		if i < 0 || t.Place(t.Members[i], framework.Where{First: room.Node, Only: true}) != nil {
			return false
		}
	}
	return len(r.Rooms) == len(t.Members) && t.confirm(nil) == nil
}

func (h *hunt) over() bool {
	return h.err != nil || h.Clock.Since(h.started) > longestHunt || h.moving != nil && h.places > h.moving.lastPlace
}

func (h *hunt) reset() {
	h.Rollback(0)
	h.taken, h.nodes, h.options = nil, nil, nil
}

func (h *hunt) take(victims []*victim) {
	h.taken = append(h.taken, victims...)
	for _, pod := range podsOf(victims) {
		h.Evict(pod)
	}
}

// holds starts over, and reports whether a plan holds with some victims gone. If so, it is left in place.
func (h *hunt) holds(victims []*victim, plan []*Placement) bool {
	h.reset()
	h.take(victims)
	if !slices.ContainsFunc(plan, func(p *Placement) bool { return h.Place(p.member, framework.Where{First: p.Node, Only: true}) != nil }) &&
		h.confirm(nil) == nil && h.moversHavePlaces() {
		return true
	}
	h.reset()
	return false
}

// everywhere returns the offer of all pods on some nodes.
func (h *hunt) everywhere(nodes sets.Set[string], want quota.Want) offer {
	want.Purpose = h.Purpose
	return h.ask(want, h.victimsAmong(h.podsOn(h.each(nodes)...), h.Rules, h.evicted))
}

// quotaMayYield reports whether the quota would have room with all victims gone. The nodes that it refuses even then are
// left out.
func (h *hunt) quotaMayYield() bool {
	if !h.Admission.Limits() {
		return true
	}
	request := h.Request()
	request.Without = podsOf(h.everywhere(nil, quota.Want{}).together)
	limits, err := h.Quotas.Admit(request)
	h.limits = limits
	return h.ok(err) && !limits.Refused()
}

// within finds victims for all members on some nodes.
func (h *hunt) within(nodes sets.Set[string]) bool {
	if len(h.Members) > 1 && !h.mayHold(h.shapes(), nodes, func(held *ledger.Pod) bool { return h.mayGo(held) != nil }) {
		return false
	}
	h.shape = "none yet"
	found := !slices.ContainsFunc(h.orders()[0], func(m *Member) bool {
		return h.Place(m, framework.Where{Nodes: nodes, Quiet: true}) != nil && !h.evictFor(m, nodes)
	})
	// One member's victims can be in the way of a better arrangement.
	if !found && len(h.Members) > 1 && !h.over() && h.moving == nil {
		h.reset()
		h.take(h.everywhere(nodes, quota.Want{Lacking: []string{string(corev1.ResourceCPU), string(corev1.ResourceMemory)}, Cards: true}).together)
		found = len(h.taken) > 0 && h.planWithin(nodes, true, true) == nil
	}
	return found && h.makeRoomInQuota() && h.trim()
}

// mayGo returns the latest version of a pod that is leaving or may be taken, or else nil.
func (h *hunt) mayGo(held *ledger.Pod) *corev1.Pod {
	if pod := h.Latest[held.Object().UID]; pod != nil && (h.Evictor.Leaving(pod) || h.MayTake(pod)) {
		return pod
	}
	return nil
}

// evictFor takes the cheapest victims that give a member a node, and places it there. Nodes are first compared by adding
// up, which is quick and gives a lower bound, and only the promising ones are put to the plugins and filters.
func (h *hunt) evictFor(m *Member, nodes sets.Set[string]) bool {
	if shape := h.shapeOf(m); shape != h.shape {
		h.shape, h.nodes, h.options = shape, h.promising(m, nodes), nil
	}
	var best *option
	candidates := h.Framework.Candidates(m.Object(), len(h.Ranker.Nodes()))
	if h.moving != nil {
		candidates = math.MaxInt
	}
	for !h.over() {
		for ; len(h.options) < candidates && len(h.nodes) > 0 && !h.over(); h.nodes = h.nodes[1:] {
			h.note(h.estimate(m, h.nodes[0]))
		}
		if len(h.options) == 0 || best != nil && h.options[0].cost.compare(best.cost) >= 0 {
			break
		}
		node := h.options[0].node
		h.options = h.options[1:]
		found := h.cheapest(m, node, true)
		if found != nil && (best == nil || found.cost.compare(best.cost) < 0) {
			best, found = found, best
		}
		h.note(found)
	}
	if best == nil {
		return false
	}
	h.take(best.victims)
	h.nodes = slices.Insert(h.nodes, 0, best.node)
	return h.Place(m, framework.Where{First: best.node, Only: true}) == nil
}

func (h *hunt) note(o *option) {
	if o != nil {
		at, _ := slices.BinarySearchFunc(h.options, *o, func(a, b option) int { return cmp.Or(a.cost.compare(b.cost), cmp.Compare(a.node, b.node)) })
		h.options = slices.Insert(h.options, at, *o)
	}
}

// cheapest returns a member's option on a node, or nil. Unless it is verified, the member may need more victims there.
func (h *hunt) cheapest(m *Member, node string, verified bool) *option {
	if h.moving != nil {
		return h.fewest(m, node, verified)
	}
	view := h.Attempt(m, framework.Where{}).View(h.node(node))
	o := h.offerOn(m, view)
	tried := func(gone []*victim) bool {
		defer h.Rollback(h.Checkpoint())
		for _, pod := range podsOf(gone) {
			h.Evict(pod)
		}
		return h.Place(m, framework.Where{First: node, Only: true}) == nil
	}
	choose := func(fits func([]*victim) bool) (best *option) {
		if len(o.eligible) == 0 || !fits(o.eligible) {
			return nil
		}
		sets := [][]*victim{o.eligible}
		// Waiting for more pods costs nothing.
		if h.evicts() {
			sets = append(sets, h.byCard(view, m.Pod, o.eligible)...)
		}
		if len(o.together) < len(o.eligible) {
			sets = append(sets, o.together)
		}
		for i, set := range sets {
			if i > 0 && !fits(set) {
				continue
			}
			gone := spare(set, func(gone, _ []*victim) bool { return fits(gone) })
			if cost, permitted := h.price(o, gone); permitted && (best == nil || cost.compare(best.cost) < 0) {
				best = &option{node, gone, cost}
			}
		}
		return best
	}
	best := choose(func(gone []*victim) bool { return without(view, uidsOf(gone)).MayFit(m.Pod) })
	if verified && best != nil && !tried(best.victims) {
		return choose(tried)
	}
	return best
}

// makeRoomInQuota takes the least important pods, wherever they are, until the quota admits the placements.
func (h *hunt) makeRoomInQuota() bool {
	refusal := h.confirm(nil)
	if refusal == nil || refusal.Cause != Quota {
		return refusal == nil
	}
	all := h.everywhere(nil, quota.Want{}).together
	enough := sort.Search(len(all)+1, func(n int) bool { return h.confirm(podsOf(withSurplus(all[:n], all))) == nil })
	if enough > len(all) {
		return false
	}
	h.take(withSurplus(all[:enough], all))
	return true
}

// trim spares the victims that the others have made needless.
func (h *hunt) trim() bool {
	plan, victims := slices.Clone(h.Placements), h.taken
	slices.SortStableFunc(victims, func(a, b *victim) int { return h.cost([]*victim{a}, 0).compare(h.cost([]*victim{b}, 0)) })
	h.reset()
	// Adding up tells which of them are in the plan's way, unless it is for a reason such as a port or an affinity.
	gone := spare(victims, h.fitsBeside(plan))
	if !h.holds(gone, plan) {
		gone = spare(victims, func(gone, _ []*victim) bool { return !h.over() && h.holds(gone, plan) })
		if h.over() || !h.holds(gone, plan) {
			return false
		}
	}
	h.taken = nil
	broken := slices.Max(append(h.violations(gone), 0))
	h.taken = gone
	return broken == 0 || h.Purpose != abi.Purpose_PURPOSE_RECLAIM
}

// fitsBeside returns a test that a plan's cards, CPU and memory stay free, and its quota has room.
func (h *hunt) fitsBeside(plan []*Placement) func(gone, back []*victim) bool {
	onNode := map[string][]*Placement{}
	for _, p := range plan {
		onNode[p.Node] = append(onNode[p.Node], p)
	}
	overQuota := h.confirmFor(plan, nil) != nil
	return func(gone, back []*victim) bool {
		uids, checked := uidsOf(gone), sets.New[string]()
		for _, pod := range podsOf(back) {
			node := h.Ledger.PlacedPod(pod.UID).Node
			if onNode[node] != nil && !checked.Has(node) && !fitAll(onNode[node][0].Attempt.View(h.node(node)), uids, onNode[node]) {
				return false
			}
			checked.Insert(node)
		}
		return !overQuota || h.confirmFor(plan, podsOf(gone)) == nil
	}
}

func fitAll(node *ledger.Node, gone sets.Set[types.UID], placements []*Placement) bool {
	node = without(node, gone)
	for _, p := range placements {
		if _, taken := node.Allocate(p.Pod, p.positions); !node.MayFit(p.Pod) || taken != nil && p.Pod.Allocation.NamesCards() {
			return false
		}
		node = node.With(append(slices.Clip(node.Pods), p.Pod))
	}
	return true
}
