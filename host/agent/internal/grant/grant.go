// Package grant records what each container has been given. The record, not a pod's annotations, is the truth
// about a running pod, since anyone who can edit the pod can change those.
package grant

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Grant is what one container, or one request of a ResourceClaim, has of one vendor's cards. Once recorded it is not
// changed.
type Grant struct {
	PodUID    types.UID `json:"podUID,omitempty"`
	Container string    `json:"container,omitempty"`
	// Claim is set in place of the pod and the container.
	Claim  *Claim `json:"claim,omitempty"`
	Vendor string `json:"vendor"`
	// Transient is set for an init container that is not a sidecar.
	Transient bool   `json:"transient,omitempty"`
	Parts     []Part `json:"parts"`
	// VDCU is the name of the folder with the container's vDCU file.
	VDCU string `json:"vdcu,omitempty"`
}

// A Claim names one request of a ResourceClaim.
type Claim struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Request   string    `json:"request"`
}

// Holder returns the UID of the grant's pod or claim.
func (g *Grant) Holder() types.UID {
	if g.Claim != nil {
		return g.Claim.UID
	}
	return g.PodUID
}

// Name returns that of the grant's container or request.
func (g *Grant) Name() string {
	if g.Claim != nil {
		return g.Claim.Request
	}
	return g.Container
}

// Clone returns a copy whose parts may be changed.
func (g *Grant) Clone() *Grant {
	clone := *g
	clone.Parts = slices.Clone(g.Parts)
	return &clone
}

// SameShares reports whether two grants of one holder differ at most in their masks.
func (g *Grant) SameShares(other *Grant) bool {
	return g.Name() == other.Name() && g.Vendor == other.Vendor && slices.EqualFunc(g.Parts, other.Parts, func(a, b Part) bool {
		return a.CardID == b.CardID && a.MemoryMiB == b.MemoryMiB && a.Cores == b.Cores
	})
}

// A Part is a grant's share of one card.
type Part struct {
	CardID    string `json:"card"`
	MemoryMiB int64  `json:"memoryMiB"`
	Cores     int32  `json:"cores"`
	// Units is empty if the container has no mask.
	Units Units `json:"units,omitempty"`
}

// On returns the grant's part of a card, which is zero if it has none.
func (g *Grant) On(cardID string) Part {
	if i := slices.IndexFunc(g.Parts, func(p Part) bool { return p.CardID == cardID }); i >= 0 {
		return g.Parts[i]
	}
	return Part{}
}

// Grants has each pod's grants in the order in which its containers start.
type Grants []*Grant

// Of returns a pod's grants of one vendor.
func (held Grants) Of(pod types.UID, vendor string) Grants {
	return slices.DeleteFunc(slices.Clone(held), func(g *Grant) bool { return g.PodUID != pod || g.Vendor != vendor })
}

// HeldBy returns the grants of a pod or a claim, and all the others.
func (held Grants) HeldBy(holder types.UID) (own, others Grants) {
	for _, g := range held {
		if g.Holder() == holder {
			own = append(own, g)
		} else {
			others = append(others, g)
		}
	}
	return own, others
}

type amount struct{ slots, cores, memoryMiB int64 }

func (a amount) plus(b amount) amount {
	return amount{a.slots + b.slots, a.cores + b.cores, a.memoryMiB + b.memoryMiB}
}

// Fit says why a card cannot hold one more grant. It adds up as the scheduler does, but shares no code with it.
func (held Grants) Fit(g *Grant, card hami.Card) error {
	lasting, most := map[types.UID]amount{}, map[types.UID]amount{}
	for _, each := range append(slices.Clip(held), g) {
		part := each.On(card.ID)
		if part.CardID == "" {
			continue
		}
		now, peak := lasting[each.Holder()].plus(amount{1, int64(part.Cores), part.MemoryMiB}), most[each.Holder()]
		most[each.Holder()] = amount{max(peak.slots, now.slots), max(peak.cores, now.cores), max(peak.memoryMiB, now.memoryMiB)}
		if !each.Transient {
			lasting[each.Holder()] = now
		}
	}
	var total amount
	for _, peak := range most {
		total = total.plus(peak)
	}
	switch {
	case total.memoryMiB > int64(card.MemoryMiB):
		return fmt.Errorf("card %s has %d MiB, but its containers would hold %d", card.ID, card.MemoryMiB, total.memoryMiB)
	case total.cores > int64(card.Cores):
		return fmt.Errorf("card %s has %d cores, but its containers would hold %d", card.ID, card.Cores, total.cores)
	case total.slots > int64(card.Slots):
		return fmt.Errorf("card %s takes %d containers, but would have %d", card.ID, card.Slots, total.slots)
	}
	return nil
}
