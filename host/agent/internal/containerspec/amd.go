package containerspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
)

// limitAMD leaves ROCR_VISIBLE_DEVICES unset: the container can open only its own cards, and ROCm numbers those
// from 0 in KFD's order.
func limitAMD(equipment *Equipment, order Order) error {
	inOrder := slices.SortedFunc(slices.Values(order.Cards), func(a, b *inventory.Card) int {
		return cmp.Or(a.KFDNode.Value-b.KFDNode.Value, a.Index-b.Index)
	})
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
		if len(part.Units) == 0 {
			// Only another scheduler assigns less than a group.
			group := card.MaskGroup()
			var err error
			part.Units, err = order.Held.PickUnits(order.Grant, part.CardID, max(int(part.Cores)/group, 1)*group, int(card.Entry.Cores), group, nil)
			if err != nil {
				return err
			}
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
