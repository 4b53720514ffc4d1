// Package hami reads and writes HAMi's formats: what pods request, how nodes register cards, and the
// annotations that tell a node which cards a pod got. Vendors differ only in the data of a [Vendor].
package hami

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// A Vendor is one family of cards. An empty name or key means that the vendor has no such thing.
type Vendor struct {
	// Word names the vendor in allocations and to plugins. Section names it in the device configuration.
	Word, Section string

	Count, Memory, MemoryPercent, Cores, Priority corev1.ResourceName
	// Koordinator lists Koordinator's resources, if they stand for this vendor's cards.
	Koordinator []corev1.ResourceName
	// LimitsOnly ignores a container's requests.
	LimitsOnly bool
	// DefaultMemory is in MiB; 0 means the whole card. DefaultCores is in percent.
	DefaultMemory int64
	DefaultCores  int32
	// MemoryFactor is the MiB in one unit of the memory resource.
	MemoryFactor int64
	// ComputeUnits says that cards register compute units rather than 100 cores, and that allocations carry
	// those and the card's type.
	ComputeUnits bool

	// Node annotations, and the labels in which a plain device plugin's companions describe the cards.
	RegisterKey, HandshakeKey string
	ModelLabel, MemoryLabel   string
	// Slots and Mode are what Inlay registers for a card unless told otherwise.
	Slots int32
	Mode  string

	// Pod annotations.
	AllocatedKey, ToAllocateKey string
	UseTypeKey, AvoidTypeKey    string
	UseIDKey, AvoidIDKey        string
	NUMABindKey, ModeKey        string

	Admission
	// Drivers serve the vendor's cards through DRA, as the agent's can.
	Drivers dra.Drivers
}

// Vendors is the set of vendors that Inlay schedules.
type Vendors []*Vendor

// DefaultVendors returns the vendors with HAMi's default names.
func DefaultVendors() Vendors {
	return Vendors{
		{
			Word: string(hal.NVIDIA), Section: "nvidia",
			Count: "nvidia.com/gpu", Memory: "nvidia.com/gpumem", Cores: "nvidia.com/gpucores",
			MemoryPercent: "nvidia.com/gpumem-percentage", Priority: "nvidia.com/priority", Koordinator: koordinatorResources,
			MemoryFactor: 1,
			RegisterKey:  "hami.io/node-nvidia-register", HandshakeKey: "hami.io/node-handshake",
			ModelLabel: "nvidia.com/gpu.product", MemoryLabel: "nvidia.com/gpu.memory",
			Slots: 10, Mode: defaultMode,
			AllocatedKey: "hami.io/vgpu-devices-allocated", ToAllocateKey: "hami.io/vgpu-devices-to-allocate",
			UseTypeKey: "nvidia.com/use-gputype", AvoidTypeKey: "nvidia.com/nouse-gputype",
			UseIDKey: "nvidia.com/use-gpuuuid", AvoidIDKey: "nvidia.com/nouse-gpuuuid",
			NUMABindKey: "nvidia.com/numa-bind", ModeKey: "nvidia.com/vgpu-mode",
			Admission: nvidiaAdmission, Drivers: dra.DriversOf(hal.NVIDIA),
		},
		{
			Word: string(hal.DCU), Section: "hygon",
			Count: "hygon.com/dcunum", Memory: "hygon.com/dcumem", Cores: "hygon.com/dcucores",
			DefaultCores: 100, MemoryFactor: 1,
			RegisterKey: "hami.io/node-dcu-register", HandshakeKey: "hami.io/node-handshake-dcu",
			Slots: 4, Mode: "hami",
			AllocatedKey: "hami.io/dcu-devices-allocated", ToAllocateKey: "hami.io/dcu-devices-to-allocate",
			UseTypeKey: "hygon.com/use-dcutype", AvoidTypeKey: "hygon.com/nouse-dcutype",
			UseIDKey: "hygon.com/use-gpuuuid", AvoidIDKey: "hygon.com/nouse-gpuuuid",
			NUMABindKey: "hygon.com/numa-bind",
			Admission:   dcuAdmission, Drivers: dra.DriversOf(hal.DCU),
		},
		{
			Word: string(hal.AMD), Section: "amd",
			Count: "amd.com/gpu", Memory: "amd.com/gpumem", Cores: "amd.com/gpucores",
			LimitsOnly: true, DefaultCores: 100, MemoryFactor: 1, ComputeUnits: true,
			RegisterKey: "hami.io/node-amd-register",
			ModelLabel:  "amd.com/gpu.product-name",
			Slots:       10, Mode: defaultMode,
			AllocatedKey: "hami.io/amd-devices-allocated", ToAllocateKey: "hami.io/amd-devices-to-allocate",
			UseTypeKey: "amd.com/use-gputype", AvoidTypeKey: "amd.com/nouse-gputype",
			UseIDKey: "amd.com/use-gpu-uuid", AvoidIDKey: "amd.com/nouse-gpu-uuid",
			NUMABindKey: "amd.com/numa-bind",
			Admission:   amdAdmission, Drivers: dra.DriversOf(hal.AMD),
		},
	}
}

// Find returns the vendor with that word, or nil.
func (vs Vendors) Find(word string) *Vendor {
	if i := slices.IndexFunc(vs, func(v *Vendor) bool { return v.Word == word }); i >= 0 {
		return vs[i]
	}
	return nil
}

// ShareResources lists the vendor's resources that pods request but no node advertises.
func (v *Vendor) ShareResources() []corev1.ResourceName {
	names := append([]corev1.ResourceName{v.Memory, v.MemoryPercent, v.Cores, v.Priority}, v.Koordinator...)
	return slices.DeleteFunc(names, func(name corev1.ResourceName) bool { return name == "" })
}

// Allocatable returns how much of the vendor's count resource a node offers: slots, or whole cards.
func (v *Vendor) Allocatable(node *corev1.Node) int64 {
	quantity := node.Status.Allocatable[v.Count]
	return quantity.Value()
}
