package txn

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Rules say who may be a victim.
type Rules struct {
	// Purpose is unspecified if nobody is to be evicted: the victims are then waited for.
	Purpose abi.Purpose
	MayTake func(*corev1.Pod) bool
	// Rank is lower for a pod that is taken sooner.
	Rank func(*corev1.Pod) int64
	// Reorder puts Rank before the quota plugin's order among the pods of one node.
	Reorder bool
	// moving is set if each victim must have another place.
	moving *Moving
}

func (r *Rules) evicts() bool { return r.Purpose != abi.Purpose_PURPOSE_UNSPECIFIED }

// Evicting returns the rules for a purpose, without a Rank. The admission is nil for a revocation.
func (c *Cluster) Evicting(purpose abi.Purpose, admission *quota.Admission, priority int32) *Rules {
	return &Rules{
		Purpose: purpose,
		MayTake: func(pod *corev1.Pod) bool {
			return (purpose != abi.Purpose_PURPOSE_PREEMPT || corev1helpers.PodPriority(pod) < priority) &&
				!c.Evictor.Spared(pod.UID) && c.Quotas.MayTake(admission, purpose, pod)
		},
	}
}

// An offer is the victims among some pods, with the quota plugin's word on them. Both lists are in the order of taking.
type offer struct {
	want quota.Want
	// Each of eligible may be taken, and all of together at once.
	eligible, together []*victim
}

// mostCandidates bounds what the quota plugin is shown in one call.
const mostCandidates = 4096

func (c *Cluster) offer(admission *quota.Admission, want quota.Want, victims []*victim) (o offer, err error) {
	o.want = want
	o.eligible = slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool { return !v.leaving })
	candidates := staying(victims)
	if want.Purpose == abi.Purpose_PURPOSE_UNSPECIFIED {
		o.eligible = append(o.eligible, candidates...)
		return offer{want, o.eligible, o.eligible}, nil
	}
	o.together = slices.Clone(o.eligible)
	eligible, together, err := c.Quotas.Victims(admission, want, setsOf(candidates[:min(len(candidates), mostCandidates)]))
	pick := func(positions []uint32) (picked []*victim) {
		for _, i := range positions {
			picked = append(picked, candidates[i])
		}
		// The rest of a group cannot go without its surplus.
		whole := withSurplus(picked, candidates)
		return slices.DeleteFunc(slices.Clone(picked), func(v *victim) bool {
			return v.rest && slices.ContainsFunc(whole, func(other *victim) bool { return other.group == v.group && !slices.Contains(picked, other) })
		})
	}
	o.eligible, o.together = append(o.eligible, pick(eligible)...), append(o.together, pick(together)...)
	return o, err
}

// Revocable returns the pods that the plugin would take from a quota that is over its runtime, in sets that go together.
func (c *Cluster) Revocable(name string, rules *Rules) (sets [][]*corev1.Pod) {
	victims := staying(c.victimsAmong(c.Quotas.Placed(name), rules, nil))
	o, _ := c.offer(nil, quota.Want{Purpose: rules.Purpose}, victims) // A fault has been logged.
	return setsOf(withSurplus(o.together, victims))
}

// podsOn returns the pods that some nodes really hold, but for the workload's own group.
func (h *hunt) podsOn(nodes ...*ledger.Node) (pods []*corev1.Pod) {
	for _, node := range nodes {
		for _, held := range node.Pods {
			uid := held.Object().UID
			if pod := h.Latest[uid]; pod != nil && h.Ledger.PlacedPod(uid) != nil && (h.Group == nil || h.Groups.Of(uid) != h.Group) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

// offerOn is for a member that wants a node.
func (h *hunt) offerOn(m *Member, view *ledger.Node) offer {
	name, pods := view.Object.Name, h.podsOn(view)
	// Of two equal pods the one with the larger share goes first, since fewer of those make the same room.
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Compare(h.Ledger.PlacedPod(b.UID).Cost.Milli, h.Ledger.PlacedPod(a.UID).Cost.Milli)
	})
	victims, want := h.victimsAmong(pods, h.Rules, h.evicted), quota.Want{Purpose: h.Purpose, Node: name}
	if h.Purpose == abi.Purpose_PURPOSE_RECLAIM && len(victims) > 0 {
		verdict, err := h.Ranker.Judge(m.Query, view)
		h.ok(err)
		want.Lacking, err = h.Framework.Lacking(h.ctx, h.Attempt(m, framework.Where{}), name)
		h.ok(err)
		want.Cards = verdict.Cards && len(m.Requests) > 0
	}
	return h.ask(want, victims)
}

func (h *hunt) ask(want quota.Want, victims []*victim) offer {
	o, err := h.offer(h.Admission, want, victims)
	h.ok(err)
	// Those that would break a disruption budget are spared first, and are never reclaimed.
	order := func(victims []*victim) []*victim {
		var harmless, violating []*victim
		if h.Reorder {
			victims = slices.Clone(victims)
			slices.SortStableFunc(victims, func(a, b *victim) int { return cmp.Compare(h.cost([]*victim{a}, 0)[1], h.cost([]*victim{b}, 0)[1]) })
		}
		for i, violations := range h.violations(victims) {
			if violations == 0 {
				harmless = append(harmless, victims[i])
			} else if h.Purpose != abi.Purpose_PURPOSE_RECLAIM || h.violations(victims[i : i+1])[0] == 0 {
				violating = append(violating, victims[i])
			}
		}
		return append(harmless, violating...)
	}
	return offer{want, order(o.eligible), order(o.together)}
}

// violations counts for each victim the pods that would break a disruption budget, after those taken so far.
func (h *hunt) violations(victims []*victim) []int {
	var budgets []*policyv1.PodDisruptionBudget
	if h.evicts() {
		budgets, _ = h.Budgets.List(labels.Everything()) // A cache's List does not fail.
	}
	sets := [][]*corev1.Pod{podsOf(staying(h.taken))}
	for _, v := range victims {
		sets = append(sets, podsOf(staying([]*victim{v})))
	}
	return framework.Violations(sets, budgets)[1:]
}

// price returns what some of an offer's victims cost, and whether they may be taken together.
func (h *hunt) price(o offer, victims []*victim) (c cost, permitted bool) {
	violations := 0
	for _, pods := range h.violations(victims) {
		violations += pods
	}
	permitted = violations == 0 || h.Purpose != abi.Purpose_PURPOSE_RECLAIM
	if permitted && slices.ContainsFunc(victims, func(v *victim) bool { return !slices.Contains(o.together, v) }) {
		again, err := h.offer(h.Admission, o.want, victims)
		permitted = h.ok(err) && len(again.together) == len(victims)
	}
	return h.cost(victims, violations), permitted
}
