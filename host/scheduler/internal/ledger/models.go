package ledger

import (
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Capacity returns the cards of all nodes that are not broken, in thousandths.
func (l *Ledger) Capacity() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.capacity
}

func (h *hardware) capacity() (milli int64) {
	if h == nil {
		return 0
	}
	for _, card := range h.cards {
		if !Broken(card) {
			milli += WholeCard
		}
	}
	return milli
}

// A ModelCost is the part of a cost that is on cards of one model.
type ModelCost struct {
	Model string
	Milli int64
}

// AddCards adds thousandths of a card of one model to Milli and Models.
func (c *Cost) AddCards(model string, milli int64) {
	i := slices.IndexFunc(c.Models, func(m ModelCost) bool { return m.Model == model })
	if i < 0 {
		i, c.Models = len(c.Models), append(c.Models, ModelCost{Model: model})
	}
	c.Models[i].Milli += milli
	c.Milli += milli
}

// MilliByModel returns Models as a map.
func (c Cost) MilliByModel() map[string]int64 {
	milli := make(map[string]int64, len(c.Models))
	for _, m := range c.Models {
		milli[m.Model] = m.Milli
	}
	return milli
}

// reasonNoQuota is why a card takes no pod of a quota that has no room in its model.
const reasonNoQuota = "CardModelOverQuota"

// Closing returns the node as it would be if the cards of some models took no more pods. With and Without keep them closed.
func (n *Node) Closing(models []string) *Node {
	if len(models) == 0 {
		return n
	}
	closed := *n
	closed.Cards, closed.closed = slices.Clone(n.Cards), models
	closed.withhold(reasonNoQuota, func(card *abi.Card) bool { return slices.Contains(models, card.Model) })
	return &closed
}
