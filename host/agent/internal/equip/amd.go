package equip

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
)

// limitAMD leaves ROCR_VISIBLE_DEVICES unset: the container can open only its own cards, and ROCm numbers those
// from 0 in the host's order.
func limitAMD(equipment *Equipment, order Order) error {
	inOrder := slices.SortedFunc(slices.Values(order.Cards), func(a, b *inventory.Card) int { return a.Index - b.Index })
	var masks []string
	var limitMiB int64
	for position, card := range inOrder {
		part := &order.Grant.Parts[slices.Index(order.Cards, card)]
		if part.MemoryMiB < int64(card.Entry.MemoryMiB) && (limitMiB == 0 || part.MemoryMiB < limitMiB) {
			limitMiB = part.MemoryMiB
		}
		if part.Cores >= card.Entry.Cores {
			continue
		}
		group := unitGroup(card)
		var err error
		part.Units, err = order.Held.PickUnits(order.Grant, part.CardID, max(int(part.Cores)/group, 1)*group, int(card.Entry.Cores), group, nil)
		if err != nil {
			return err
		}
		masks = append(masks, fmt.Sprintf("%d:%s", position, part.Units))
	}
	if masks != nil {
		equipment.Envs["HSA_CU_MASK"] = strings.Join(masks, ";")
	}
	if limitMiB > 0 {
		equipment.Envs["HIP_DEVICE_MEMORY_LIMIT"] = fmt.Sprintf("%dm", limitMiB)
	}
	return nil
}

// unitGroup is 2 for RDNA, gfx1000 and up, whose compute units work in adjacent pairs.
func unitGroup(card *inventory.Card) int {
	if len(card.Architecture) >= len("gfx1000") {
		return 2
	}
	return 1
}
