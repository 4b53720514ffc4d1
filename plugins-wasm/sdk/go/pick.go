package sdk

import (
	"cmp"
	"slices"
)

// Pick returns an answer for [Assigner.Assign] that the host accepts, or nil. Each request in turn gets the cards
// that rank highest among those that can take it; rank sees a card with the pod's earlier requests on it. Pick never
// goes back on a choice, so it may miss a fit for a pod with several requests.
func Pick(pod *Pod, node *Node, rank func(request *Request, card *Card) float64) []int {
	cards, picked, taken := slices.Clone(node.Cards), []int{}, map[string]int64{}
	for _, request := range pod.Requests {
		var open []int
		ranks := make([]float64, len(cards))
		for i, card := range cards {
			total := taken[request.Vendor] + int64(request.Count)*request.MemoryOn(card)
			exceeds := func(budget *Budget) bool { return budget.Vendor == request.Vendor && total > budget.MemoryMib }
			if request.Objection(card) == "" && !slices.ContainsFunc(pod.Budgets, exceeds) {
				open, ranks[i] = append(open, i), rank(request, card)
			}
		}
		slices.SortStableFunc(open, func(a, b int) int { return cmp.Compare(ranks[b], ranks[a]) })
		if request.SameNuma {
			open = onOneNUMANode(open, cards, int(request.Count))
		}
		if len(open) < int(request.Count) {
			return nil
		}
		for _, i := range open[:request.Count] {
			picked = append(picked, i)
			taken[request.Vendor] += request.MemoryOn(cards[i])
			if !request.Transient {
				cards[i] = cards[i].With(request)
			}
		}
	}
	return picked
}

func onOneNUMANode(open []int, cards []*Card, count int) []int {
	for _, first := range open {
		group := slices.DeleteFunc(slices.Clone(open), func(i int) bool { return cards[i].Numa != cards[first].Numa })
		if len(group) >= count {
			return group
		}
	}
	return nil
}
