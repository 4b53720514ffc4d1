package ledger

import (
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// WholeCard is a card in thousandths.
const WholeCard = 1000

// A Cost is what a pod's cards count for in a quota.
type Cost struct {
	// Amounts is by vendor.
	Amounts map[string]Amount
	// Milli is in thousandths of a card. A share counts as the larger of its memory and core fractions, rounded up.
	Milli int64
	// Models divides Milli among the cards' models. A card that its node does not list has the model "".
	Models []ModelCost
}

func milliOf(u Use, card *abi.Card) int64 {
	part := func(used, all int64) int64 { return (min(used, all)*WholeCard + all - 1) / max(all, 1) }
	return max(part(u.MemoryMiB, card.MemoryMib), part(int64(u.Cores), int64(card.Cores)), 0)
}

// priceOf is milliOf, but a share of nothing of a DRA card counts as all of it, since nothing limits it.
func priceOf(u Use, card *abi.Card) int64 {
	if milli := milliOf(u, card); milli > 0 || card.Variant == 0 {
		return milli
	}
	return WholeCard
}

// CostOn returns what a pod's allocation on the node counts for.
func (p *Pod) CostOn(node *Node) Cost { return p.cost(node.hardware) }

// cost takes a card that the node does not list to be held whole.
func (p *Pod) cost(h *hardware) Cost {
	if !p.HasCards() {
		return Cost{}
	}
	cost := Cost{Amounts: p.Wants(0)}
	for vendor, amount := range cost.Amounts {
		cost.Amounts[vendor] = Amount{CorePercent: amount.CorePercent}
	}
	for _, held := range p.holdings(h) {
		amount, card := cost.Amounts[held.vendor], h.find(held.vendor, held.id)
		amount.MemoryMiB += held.most.MemoryMiB
		if held.id == "" {
			amount.MemoryMiB += int64(held.most.Slots) * card.GetMemoryMib()
		}
		cost.Amounts[held.vendor] = amount
		cost.AddCards(card.GetModel(), held.milli(card))
	}
	p.claimsCost(h, &cost)
	return cost
}

func (h holding) milli(card *abi.Card) int64 {
	switch {
	case h.id == "":
		return int64(h.most.Slots) * WholeCard
	case card == nil:
		return WholeCard
	}
	return milliOf(h.most, card)
}

// find returns a vendor's card, its first for "", or nil.
func (h *hardware) find(vendor, id string) *abi.Card {
	if h == nil {
		return nil
	}
	for _, cards := range [][]*abi.Card{h.cards, h.withheld} {
		if i := slices.IndexFunc(cards, func(c *abi.Card) bool { return c.Vendor == vendor && (id == "" || c.Id == id) }); i >= 0 {
			return cards[i]
		}
	}
	return nil
}

// Estimate returns what the pod would cost on idle cards of these kinds, with each container on those where it
// costs least, and whether each fits on any. Of several sets of requests the cheapest counts.
func (p *Pod) Estimate(kinds []*abi.Card) (Cost, bool) {
	cost, fits := p.estimate(kinds)
	if p.Else != nil {
		if other, also := p.Else.Estimate(kinds); also && (!fits || other.Milli < cost.Milli) {
			return other, true
		}
	}
	return cost, fits
}

func (p *Pod) estimate(kinds []*abi.Card) (cost Cost, fits bool) {
	cost.Amounts = p.Wants(0)
	memory, milli, models := map[string]peak{}, peak{}, map[string]peak{}
	for _, request := range p.Requests {
		least, model := Use{Cores: math.MaxInt32}, ""
		for _, card := range kinds {
			share := Use{Cores: request.CoresOn(card), MemoryMiB: request.MemoryOn(card)}
			if price := int32(priceOf(share, card)); price < least.Cores && card.Vendor == request.Vendor &&
				share.MemoryMiB <= card.MemoryMib && request.AllowsVariant(card) && !request.Splits(card) && request.AllowsModel(card.Model) {
				least, model = Use{Cores: price, MemoryMiB: share.MemoryMiB}, card.Model
			}
		}
		if least.Cores == math.MaxInt32 {
			return Cost{}, false
		}
		held := memory[request.Vendor]
		held.add(Use{MemoryMiB: int64(request.Count) * least.MemoryMiB}, request.Transient)
		memory[request.Vendor] = held
		milli.add(Use{Cores: request.Count * least.Cores}, request.Transient)
		ofModel := models[model]
		ofModel.add(Use{Cores: request.Count * least.Cores}, request.Transient)
		models[model] = ofModel
	}
	for _, model := range slices.Sorted(maps.Keys(models)) {
		cost.AddCards(model, int64(models[model].most.Cores))
	}
	for vendor, held := range memory {
		amount := cost.Amounts[vendor]
		amount.MemoryMiB = held.most.MemoryMiB
		cost.Amounts[vendor] = amount
	}
	// An init container gives its card back, so the sum over the models can be more.
	cost.Milli = int64(milli.most.Cores)
	return cost, true
}

// LeastCost returns what the pod costs even on the largest card.
func (p *Pod) LeastCost() Cost {
	var milli peak
	for _, request := range p.Requests {
		percent := request.CorePercent
		if request.MemoryMib == 0 {
			percent = max(percent, request.MemoryPercent)
		}
		milli.add(Use{Cores: request.Count * percent * (WholeCard / 100)}, request.Transient)
	}
	if p.Else != nil {
		if other := p.Else.LeastCost(); other.Milli < int64(milli.most.Cores) {
			return other
		}
	}
	return Cost{Amounts: p.Wants(0), Milli: int64(milli.most.Cores)}
}

// A PlacedPod is a pod that has a node. It is never changed: a pod whose record changes gets another, with another ID.
type PlacedPod struct {
	ID   uint64
	Pod  *Pod
	Node string
	Cost Cost
}

// PlacedPod returns nil for a pod that has no node.
func (l *Ledger) PlacedPod(uid types.UID) *PlacedPod {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry := l.pods[uid]; entry != nil {
		return entry.PlacedPod
	}
	return nil
}
