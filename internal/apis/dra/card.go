package dra

import (
	"cmp"
	"math"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

type quantity = resource.Quantity

const (
	mebibyte = 1 << 20
	// manySlots stands for no limit.
	manySlots = 1000
)

// A Card is a device that is a GPU.
type Card struct {
	// ID is that of [ID]. UUID is the vendor's own, or empty.
	ID, UUID      string
	Vendor, Model string
	NUMA          int32
	// Shared is set if several requests may each take part of it.
	Shared bool
	// A card that states no memory has 1 MiB, and one that states no cores has 100.
	MemoryMiB    int64
	Cores, Slots int32
	// These are the device's capacities for those amounts, or empty where it has none.
	MemoryName, CoresName, SlotsName resourcev1.QualifiedName
}

// ID names a device in the whole cluster.
func ID(driver, pool, device string) string { return driver + "/" + pool + "/" + device }

// bounded forces an amount from elsewhere into a range in which sums are safe.
func bounded(q quantity, most int64) int64 {
	if q.CmpInt64(most) > 0 {
		return most
	}
	return max(0, q.Value())
}

const mostBytes, mostCount = math.MaxInt32 * mebibyte, 1 << 20

// Card reads a device of one of the driver's pools, and reports whether it is a card. A nil driver has none.
func (d *Driver) Card(pool string, device *resourcev1.Device) (card Card, isCard bool) {
	if d == nil {
		return card, false
	}
	text := func(name resourcev1.QualifiedName) string {
		attribute, _ := lookUp(d, device.Attributes, name)
		return ptr.Deref(attribute.StringValue, "")
	}
	kind := text("type")
	if len(d.Types)+len(d.PlainTypes) > 0 && !slices.Contains(d.Types, kind) && (!slices.Contains(d.PlainTypes, kind) || len(device.ConsumesCounters) > 0) {
		return card, false
	}
	card = Card{
		ID: ID(d.Name, pool, device.Name), UUID: text(UUIDAttribute), Vendor: cmp.Or(d.Vendor, text(VendorAttribute)), Model: text(d.Model),
		Shared: ptr.Deref(device.AllowMultipleAllocations, false), Slots: 1,
	}
	numa, _ := lookUp(d, device.Attributes, "numaNode")
	card.NUMA = int32(ptr.Deref(cmp.Or(device.Attributes[NUMAAttribute].IntValue, numa.IntValue), 0))

	var memory, cores, slots resourcev1.DeviceCapacity
	memory, card.MemoryName = lookUp(d, device.Capacity, d.Memory)
	cores, card.CoresName = lookUp(d, device.Capacity, d.Cores)
	slots, card.SlotsName = lookUp(d, device.Capacity, d.Slots)
	card.MemoryMiB, card.Cores = max(1, bounded(memory.Value, mostBytes)/mebibyte), int32(cmp.Or(bounded(cores.Value, mostCount), 100))
	if card.Shared && card.SlotsName == "" {
		card.Slots = manySlots
	} else if card.Shared {
		card.Slots = int32(bounded(slots.Value, mostCount))
	}
	return card, card.Vendor != ""
}

// A Share is what one result of an allocation holds of a device, which need not be a card.
type Share struct {
	// ID is the device's.
	ID string
	// Vendor is the driver's.
	Vendor string
	// Whole is set for a result that leaves nothing to others. It has no amounts.
	Whole bool
	// MemoryMiB is rounded up, and so may be a little more than the card's.
	MemoryMiB int64
	Cores     int32
}

// Shares returns what an allocation holds of the drivers' devices. Access for an administrator holds nothing.
func (ds Drivers) Shares(allocation *resourcev1.AllocationResult) (shares []Share) {
	for i := 0; allocation != nil && i < len(allocation.Devices.Results); i++ {
		result := &allocation.Devices.Results[i]
		d := ds.Find(result.Driver)
		if d == nil || ptr.Deref(result.AdminAccess, false) {
			continue
		}
		share := Share{ID: ID(result.Driver, result.Pool, result.Device), Vendor: d.Vendor, Whole: result.ShareID == nil}
		if !share.Whole {
			memory, _ := lookUp(d, result.ConsumedCapacity, d.Memory)
			cores, _ := lookUp(d, result.ConsumedCapacity, d.Cores)
			share.MemoryMiB, share.Cores = (bounded(memory, mostBytes)+mebibyte-1)/mebibyte, int32(bounded(cores, mostCount))
		}
		shares = append(shares, share)
	}
	return shares
}

// On returns the amounts that the share takes of its card.
func (s Share) On(memoryMiB int64, cores int32) (int64, int32) {
	if s.Whole {
		return memoryMiB, cores
	}
	return min(s.MemoryMiB, memoryMiB), min(s.Cores, cores)
}

// NodeOf returns the one node that an allocation is tied to by name, or "".
func NodeOf(allocation *resourcev1.AllocationResult) string {
	if allocation == nil || allocation.NodeSelector == nil || len(allocation.NodeSelector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range allocation.NodeSelector.NodeSelectorTerms[0].MatchFields {
		if field.Key == "metadata.name" && field.Operator == "In" && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}
