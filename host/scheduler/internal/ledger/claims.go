package ledger

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Claim is a ResourceClaim as one of its pods holds it. However many do, a node counts it once.
type Claim struct {
	Name   string
	Shares []dra.Share
	// Allocation is nil while the pod is placed on trial.
	Allocation *resourcev1.AllocationResult
	// Charged is set for the one pod that pays for it, and Generated if that pod's own limits count its cards.
	Charged, Generated bool
}

// A Claiming is how a waiting pod's claims are to be served.
type Claiming struct {
	// Own names the claims that Inlay allocates or reserves. Others are the pod's references to those that upstream does.
	Own    []string
	Others []corev1.PodResourceClaim
	// Fallback is set if upstream may pick cards for them, and Ordered if they prefer some devices to others.
	Fallback, Ordered bool
	// Node, unless "", has the cards of a claim that is allocated already.
	Node string
	// Generated names the claim that is made if a resource request gets DRA cards. Served is set if upstream might
	// otherwise make one.
	Generated string
	Served    bool
	// Else is the pod with other requests, to be tried if it fits nowhere with its own.
	Else *Pod
}

// Rest returns the pod without the claims that upstream is not to see.
func (p *Pod) Rest() *corev1.Pod {
	if len(p.Others) == len(p.Object().Spec.ResourceClaims) {
		return p.Object()
	}
	rest := *p.Object()
	rest.Spec.ResourceClaims = p.Others
	return &rest
}

// RequestsKey is equal for pods that want the same cards, on the same nodes as far as their claims go.
func (p *Pod) RequestsKey() string {
	key, _ := (&abi.Pod{Name: p.Node, Requests: p.Shape().Requests}).MarshalVT() // It has no field that can fail to encode.
	if p.Else == nil {
		return string(key)
	}
	return fmt.Sprintf("%d:%s%s", len(key), key, p.Else.RequestsKey())
}

// HasCards reports whether the pod holds or wants any.
func (p *Pod) HasCards() bool { return len(p.Requests)+len(p.Claims) > 0 }

// Claim returns the claim with that name, or nil.
func (p *Pod) Claim(name string) *Claim {
	if i := slices.IndexFunc(p.Claims, func(c Claim) bool { return c.Name == name }); i >= 0 {
		return &p.Claims[i]
	}
	return nil
}

// ClaimOf returns the name of the claim that holds the cards of a request, or "".
func (p *Pod) ClaimOf(request int) string {
	if p.Requests[request].Claim == "" && request < len(p.Allocation) && len(p.Allocation[request]) > 0 && p.Allocation[request][0].Claimed {
		return p.Generated
	}
	return p.Requests[request].Claim
}

// claimAllocation adds the claims that are to hold the DRA cards of the pod's allocation, unless it has them.
func (p *Pod) claimAllocation() {
	had := len(p.Claims)
	for i, shares := range p.Allocation {
		name := p.ClaimOf(i)
		if name == "" || slices.ContainsFunc(p.Claims[:had], func(c Claim) bool { return c.Name == name }) {
			continue
		}
		if p.Claim(name) == nil {
			p.Claims = append(slices.Clip(p.Claims), Claim{Name: name, Charged: true, Generated: name == p.Generated})
		}
		claim := p.Claim(name)
		for _, share := range shares {
			claim.Shares = append(claim.Shares, dra.Share{ID: share.CardID, Vendor: p.Requests[i].Vendor, MemoryMiB: share.MemoryMiB, Cores: share.Cores})
		}
	}
}

func (c Claim) same(other Claim) bool {
	return c.Name == other.Name && c.Charged == other.Charged && c.Generated == other.Generated && slices.Equal(c.Shares, other.Shares)
}

// annotated returns the rows of the pod's allocation that no claim holds.
func (p *Pod) annotated() hami.Allocation {
	if len(p.Claims) == 0 {
		return p.Allocation
	}
	var rows hami.Allocation
	for i, row := range p.Allocation {
		if p.ClaimOf(i) == "" {
			rows = append(rows, row)
		}
	}
	return rows
}

// Holders returns the pods that hold a claim, in the order in which they came to.
func (l *Ledger) Holders(claim types.NamespacedName) (pods []*Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, uid := range l.holders[claim] {
		pods = append(pods, l.pods[uid].Pod)
	}
	return pods
}

// noteHolder counts a pod into or out of its claims' holders.
func (l *Ledger) noteHolder(pod *Pod, holds bool) {
	for _, claim := range pod.Claims {
		key := types.NamespacedName{Namespace: pod.Object().Namespace, Name: claim.Name}
		if holds {
			l.holders[key] = append(l.holders[key], pod.Object().UID)
			continue
		}
		l.holders[key] = slices.DeleteFunc(l.holders[key], func(uid types.UID) bool { return uid == pod.Object().UID })
		if len(l.holders[key]) == 0 {
			delete(l.holders, key)
		}
	}
}

// claimsCost adds what the pod pays for of its claims.
func (p *Pod) claimsCost(h *hardware, cost *Cost) {
	for _, claim := range p.Claims {
		for i := 0; claim.Charged && i < len(claim.Shares); i++ {
			share := claim.Shares[i]
			device := h.device(share.ID)
			if device == nil {
				cost.AddCards("", WholeCard)
				continue
			} else if device.Card == nil {
				continue
			}
			card, use := device.Card, device.use(share)
			amount := cost.Amounts[card.Vendor]
			amount.MemoryMiB += use.MemoryMiB
			amount.CorePercent += (100*int64(use.Cores) + int64(card.Cores) - 1) / int64(card.Cores)
			if !claim.Generated {
				amount.Cards++
			}
			cost.Amounts[card.Vendor] = amount
			cost.AddCards(card.Model, priceOf(use, card))
		}
	}
}
