package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Shortfall says what the node has too little of, and how far it is from having enough: the sum of the missing
// fractions of the pod's CPU, its memory and each container's cards.
func (n *Node) Shortfall(pod *Pod) (distance float64, lacks []string) {
	missing := func(wanted, free int64) float64 {
		return float64(max(0, wanted-max(0, free))) / float64(max(wanted, 1))
	}
	note := func(part float64, format string, wanted, free fmt.Stringer) {
		if part > 0 {
			distance, lacks = distance+part, append(lacks, fmt.Sprintf(format, wanted, free))
		}
	}
	cpu, memory := max(0, n.CPUMilli-n.UsedCPUMilli), max(0, n.MemoryBytes-n.UsedMemoryBytes)
	note(missing(pod.CPUMilli, cpu), "it needs %v CPU, and %v is free",
		resource.NewMilliQuantity(pod.CPUMilli, resource.DecimalSI), resource.NewMilliQuantity(cpu, resource.DecimalSI))
	note(missing(pod.MemoryBytes, memory), "it needs %v of memory, and %v is free",
		resource.NewQuantity(pod.MemoryBytes, resource.BinarySI), resource.NewQuantity(memory, resource.BinarySI))

	for _, request := range pod.Requests {
		gap := func(card *abi.Card) float64 {
			if objection(request.Request, card, Use{}) == "" {
				return 0
			}
			part := max(missing(request.MemoryOn(card), card.MemoryMib-card.UsedMemoryMib), missing(int64(request.CoresOn(card)), int64(card.Cores-card.UsedCores)))
			return cmp.Or(part, 1)
		}
		cards, misfit := n.suitable(request.Request)
		if misfit != Suits {
			// No pod's ending would help, so this is further off than any full node.
			distance += 4 + float64(TooFewCards-misfit)
			lacks = append(lacks, lackOfCards(request.Request, misfit, len(cards)))
			continue
		}
		slices.SortStableFunc(cards, func(a, b *abi.Card) int { return cmp.Compare(gap(a), gap(b)) })
		for _, card := range cards[:request.Count] {
			if part := gap(card); part > 0 {
				distance += part / float64(request.Count)
				lacks = append(lacks, fmt.Sprintf("card %d %s", n.Index(slices.Index(n.Cards, card)), lackOn(request.Request, card)))
			}
		}
	}
	return distance, lacks
}

func lackOfCards(request *abi.Request, misfit Misfit, suitable int) string {
	switch misfit {
	case OtherVendor:
		return "the node has no " + request.Vendor + " card"
	case OtherModel:
		if len(request.UseModels) == 0 {
			return "the node has only models of card that the pod avoids"
		}
		return "the node has no " + CardsOf(request) + " card"
	case RuledOut:
		return "the pod's claim or annotations rule out the node's cards"
	case CardTooSmall:
		return fmt.Sprintf("the node has no %s card as large as %d MiB", CardsOf(request), request.MemoryMib)
	case NotShareable:
		return "the node's cards cannot be shared in that way"
	}
	return fmt.Sprintf("it needs %d %s cards, and the node has %d", request.Count, CardsOf(request), suitable)
}

func lackOn(request *abi.Request, card *abi.Card) string {
	switch {
	case card.Unavailable != "":
		return "takes no new pods: " + card.Unavailable
	case request.Whole() && !request.Claimed:
		return "is taken, and the pod needs all of it"
	}
	return fmt.Sprintf("%s: it needs %d MiB and %d cores, and %d MiB and %d cores are free", objection(request, card, Use{}),
		request.MemoryOn(card), request.CoresOn(card), max(0, card.MemoryMib-card.UsedMemoryMib), max(0, card.Cores-card.UsedCores))
}
