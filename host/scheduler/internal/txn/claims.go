package txn

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// join returns a member's pod without the requests of the claims that earlier members ask for too.
func (t *Txn) join(pod *ledger.Pod) *ledger.Pod {
	brought := func(claim string) bool {
		return claim != "" && slices.ContainsFunc(t.Members, func(m *Member) bool { return slices.Contains(m.Own, claim) })
	}
	if !slices.ContainsFunc(pod.Own, brought) {
		return pod
	}
	if t.sharers == nil {
		t.sharers = sets.New[types.UID]()
	}
	t.sharers.Insert(pod.Object().UID)
	return claims.Join(pod, brought)
}

// pinned returns the node that a member must go to for its claims' sake, or "".
func (t *Txn) pinned(m *Member) string {
	for i := 0; m.Node == "" && len(t.sharers) > 0 && i < len(t.Placements); i++ {
		if p := t.Placements[i]; slices.ContainsFunc(m.Own, func(claim string) bool { return slices.Contains(p.Pod.Own, claim) }) {
			return p.Node
		}
	}
	return m.Node
}

// Other returns the member with its next set of requests, or nil.
func (m *Member) Other() *Member { return m.other }

// Place puts a member where it would go alone, beside those before it, with the first of its sets of requests that fits
// anywhere and in its quota. It returns nil, or else why the last has no node.
func (t *Txn) Place(m *Member, where framework.Where) *framework.Refusal {
	for ; m.other != nil; m = m.other {
		start := t.Checkpoint()
		if t.place(m, where) == nil && t.confirm(nil) == nil {
			return nil
		}
		t.Rollback(start)
	}
	return t.place(m, where)
}

// notePending adds to a placement the cards that upstream's plugin has reserved for it.
func (t *Txn) notePending(p *Placement) {
	if pending := p.Attempt.Pending; len(pending) > 0 {
		p.Pod = t.Claims.WithFallback(p.Pod, pending)
		p.Cost = p.Pod.CostOn(p.shown)
	}
}

// allocate gives the placements' claims their allocations, and works out what is to be written.
func (t *Txn) allocate() (err error) {
	for _, p := range t.Placements {
		if p.Pod, err = t.Claims.Confirm(p.Pod, p.shown); err != nil {
			return err
		}
	}
	for _, p := range t.Placements {
		if t.sharers.Has(p.Pod.Object().UID) {
			p.Pod = t.withShared(p.Pod)
		}
		if p.Writes, err = t.Claims.Writes(p.Pod); err != nil {
			return err
		}
	}
	return nil
}

// withShared adds to a member the claims that others have brought for it.
func (t *Txn) withShared(pod *ledger.Pod) *ledger.Pod {
	held := *pod
	for _, p := range t.Placements {
		for _, claim := range p.Pod.Claims {
			if slices.Contains(held.Own, claim.Name) && held.Claim(claim.Name) == nil {
				claim.Charged, held.Claims = false, slices.Clip(held.Claims)
				held.Claims = append(held.Claims, claim)
			}
		}
	}
	return &held
}

// bySharedClaims makes one victim of the pods that share a claim, since none of them frees its cards alone. It leaves out
// those that share with a pod which must stay. Members of groups have their own rule.
func (c *Cluster) bySharedClaims(victims []*victim, gone map[types.UID]bool) []*victim {
	var of map[types.UID]*victim
	staying := sets.New[*victim]()
	for _, v := range victims {
		if v.leaving || v.group != nil {
			continue
		}
		for i := 0; i < len(v.pods); i++ {
			for _, uid := range c.sharersOf(v.pods[i].UID) {
				if of == nil {
					of = map[types.UID]*victim{}
					for _, other := range victims {
						of[other.pods[0].UID] = other
					}
				}
				switch other := of[uid]; {
				case gone[uid], other == v, other != nil && other.leaving, c.Groups.Of(uid) != nil:
				case other == nil:
					staying.Insert(v)
				default:
					v.pods, other.pods, of[uid] = append(v.pods, other.pods...), nil, v
				}
			}
		}
	}
	return slices.DeleteFunc(victims, func(v *victim) bool { return len(v.pods) == 0 || staying.Has(v) })
}

func (c *Cluster) sharersOf(uid types.UID) (others []types.UID) {
	held := c.Ledger.PlacedPod(uid)
	for i := 0; held != nil && i < len(held.Pod.Claims); i++ {
		for _, holder := range c.Ledger.Holders(claims.Key{Namespace: held.Pod.Object().Namespace, Name: held.Pod.Claims[i].Name}) {
			if holder.Object().UID != uid {
				others = append(others, holder.Object().UID)
			}
		}
	}
	return others
}
