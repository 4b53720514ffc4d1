package ledger

import "github.com/inlay-scheduler/inlay/plugins-wasm/abi"

// FreeMilli adds up what is not in use of the available cards that pass a test, in thousandths of a card.
func (n *Node) FreeMilli(counts func(*abi.Card) bool) (milli int64) {
	for _, card := range n.Cards {
		if card.Unavailable == "" && card.UsedSlots < card.Slots && counts(card) {
			milli += WholeCard - milliOf(useOf(card), card)
		}
	}
	return milli
}

// MayUse reports whether a card is of a kind that the pod asks for.
func (p *Pod) MayUse(card *abi.Card) bool {
	for _, r := range p.Requests {
		if card.Unavailable == "" && r.Vendor == card.Vendor && r.AllowsVariant(card) && r.AllowsModel(card.Model) && r.AllowsID(card.Id) {
			return true
		}
	}
	return p.Else != nil && p.Else.MayUse(card)
}

// LeastMilli is LeastCost's, but also counts the memory that is stated in MiB, as a part of the largest card.
func (l *Ledger) LeastMilli(pod *Pod) int64 {
	_, largest := l.CardSizes()
	var stated int64
	for _, r := range pod.Requests {
		if !r.Transient && largest > 0 {
			stated += int64(r.Count) * (min(r.MemoryMib, largest) * WholeCard / largest)
		}
	}
	return max(stated, pod.LeastCost().Milli)
}
