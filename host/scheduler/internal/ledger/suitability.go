package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Misfit is why a pod could not run on a node even if that were empty. A later one comes closer to running.
type Misfit int

// The misfits. Those before TooFewCards are about one card.
const (
	OtherVendor Misfit = iota
	OtherModel
	// RuledOut is by a card's id or mode, or by a claim's selectors.
	RuledOut
	CardTooSmall
	NotShareable
	TooFewCards
	CardsUnavailable
	NodeTooSmall
	// Suits means that none of these holds.
	Suits
)

func misfitOn(request *abi.Request, card *abi.Card) Misfit {
	switch {
	case card.Vendor != request.Vendor:
		return OtherVendor
	case !request.AllowsModel(card.Model):
		return OtherModel
	case !request.AllowsVariant(card) || !request.AllowsMode(card.Mode) || !request.AllowsID(card.Id):
		return RuledOut
	case request.Splits(card) || request.SharesSeveral(card) || request.TooSmallFor(card):
		return NotShareable
	case request.MemoryOn(card) > card.MemoryMib:
		return CardTooSmall
	}
	return Suits
}

// suitable returns the cards that could take a request if they were idle and available, and with too few of them why.
func (n *Node) suitable(request *abi.Request) (cards []*abi.Card, misfit Misfit) {
	for _, card := range n.Cards {
		own := misfitOn(request, card)
		misfit = max(misfit, own)
		if own == Suits {
			cards = append(cards, card)
		}
	}
	if misfit == Suits && len(cards) < int(request.Count) {
		misfit = TooFewCards
	}
	return cards, misfit
}

// Misfit returns the worst of a pod's misfits on the node, with its request if it is about cards.
func (n *Node) Misfit(pod *Pod) (worst Misfit, of *abi.Request) {
	worst = Suits
	if pod.CPUMilli > n.CPUMilli || pod.MemoryBytes > n.MemoryBytes {
		worst = NodeTooSmall
	}
	for _, request := range pod.Requests {
		cards, misfit := n.suitable(request.Request)
		cards = slices.DeleteFunc(cards, func(card *abi.Card) bool { return card.Unavailable != "" })
		if misfit == Suits && len(cards) < int(request.Count) {
			misfit = CardsUnavailable
		}
		if misfit < worst {
			worst, of = misfit, request.Request
		}
	}
	return worst, of
}

// CardsOf names the cards that a request wants, such as "H100" or "NVIDIA".
func CardsOf(request *abi.Request) string {
	if len(request.UseModels) == 0 {
		return request.Vendor
	}
	return fmt.Sprintf("%.60s", strings.ToUpper(strings.Join(request.UseModels, " or ")))
}
