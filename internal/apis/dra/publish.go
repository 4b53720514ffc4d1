package dra

import (
	"crypto/sha256"
	"fmt"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/hal"
)

// Sharing is how one of the agent's cards may be shared. Cores are in percent.
type Sharing struct{ Slots, DefaultCores, MinCores int32 }

// DeviceName returns the name of a card in the agent's pool. It follows from the card's id, because an index moves to
// another card when one fails, and a claim must keep its own.
func DeviceName(card hal.Device) string {
	sum := sha256.Sum256([]byte(card.ID))
	return fmt.Sprintf("%s-%x", strings.ToLower(string(card.Vendor)), sum[:5])
}

// Device describes one of the agent's cards. It cannot be shared if sharing is nil.
func Device(card hal.Device, sharing *Sharing) resourcev1.Device {
	device := resourcev1.Device{Name: DeviceName(card), Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}}
	for name, value := range map[resourcev1.QualifiedName]string{
		VendorAttribute: string(card.Vendor), UUIDAttribute: card.ID, ModelAttribute: card.Model, AddressAttribute: card.Address,
	} {
		if value != "" {
			value = strings.ToValidUTF8(value[:min(len(value), resourcev1.DeviceAttributeMaxValueLength)], "")
			device.Attributes[name] = resourcev1.DeviceAttribute{StringValue: &value}
		}
	}
	if card.NUMA.Known {
		device.Attributes[NUMAAttribute] = resourcev1.DeviceAttribute{IntValue: new(int64(card.NUMA.Value))}
	}
	memory := resourcev1.DeviceCapacity{Value: MiB(int64(card.Memory.Value))}
	device.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{Memory: memory}
	if sharing == nil {
		return device
	}
	steps := func(usual, least, step quantity) *resourcev1.CapacityRequestPolicy {
		return &resourcev1.CapacityRequestPolicy{Default: &usual, ValidRange: &resourcev1.CapacityRequestPolicyRange{Min: &least, Step: &step}}
	}
	memory.RequestPolicy = steps(memory.Value, MiB(1), MiB(1))
	device.AllowMultipleAllocations = new(true)
	device.Capacity[Memory] = memory
	device.Capacity[Cores] = resourcev1.DeviceCapacity{
		Value: Count(100), RequestPolicy: steps(Count(max(sharing.DefaultCores, sharing.MinCores)), Count(sharing.MinCores), Count(1)),
	}
	device.Capacity[Slots] = resourcev1.DeviceCapacity{
		Value: Count(sharing.Slots), RequestPolicy: &resourcev1.CapacityRequestPolicy{Default: new(Count(1)), ValidValues: []quantity{Count(1)}},
	}
	return device
}

// MiB returns an amount of memory as a capacity has it.
func MiB(n int64) resource.Quantity { return *resource.NewQuantity(n*mebibyte, resource.BinarySI) }

// Count returns an amount of cores or slots as a capacity has it.
func Count(n int32) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }
