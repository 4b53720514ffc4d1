package ledger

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

// MilliByModel divides a placed pod's cost among the models of its cards. A card that its node does not list has the model "".
func (l *Ledger) MilliByModel(h *PlacedPod) map[string]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	milli, hardware := map[string]int64{}, l.nodes[h.Node].hardware
	for _, held := range h.Pod.holdings(hardware) {
		card := hardware.find(held.vendor, held.id)
		milli[card.GetModel()] += held.milli(card)
	}
	return milli
}
