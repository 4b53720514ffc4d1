package inventory

import (
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// Devices describes the cards that claims may get.
func (inv Inventory) Devices() (devices []resourcev1.Device) {
	for _, card := range inv {
		// A card that still has one of HAMi's numbers for an id is about to lose it, which a grant would not follow.
		if !card.Registered() || !card.Entry.Healthy || card.Entry.ID != card.ID {
			continue
		}
		scaled, sharing, cores := card.Device, card.From.Sharing(card.Entry), int32(100)
		scaled.Memory = hal.Known(hal.MiB(card.Entry.MemoryMiB))
		// Hygon's tools, or a scaling, may leave only part of the cores.
		if sharing != nil && !card.From.ComputeUnits {
			cores = min(cores, card.Entry.Cores)
			sharing.DefaultCores = min(sharing.DefaultCores, cores)
		}
		if sharing != nil && cores <= sharing.MinCores {
			continue
		}
		device := dra.Device(scaled, sharing)
		if capacity, shared := device.Capacity[dra.Cores]; shared {
			capacity.Value = dra.Count(cores)
			device.Capacity[dra.Cores] = capacity
		}
		devices = append(devices, device)
	}
	return devices
}
