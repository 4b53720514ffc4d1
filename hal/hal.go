// Package hal describes a machine's accelerators the same way for every vendor.
//
// A [Backend] lists the devices; each subfolder holds one. The interface will not grow: further abilities come
// as separate interfaces, such as [Meter], that a backend may also implement.
package hal

import (
	"context"
	"errors"
	"time"
)

// A Backend reads one kind of hardware. Its methods are safe for concurrent use, and return even if the driver
// does not.
type Backend interface {
	// Name is the backend's name on the command line.
	Name() string
	// Devices lists the devices as they are now, in a stable order. It is cheap enough to call every second or
	// two. A device that fails, hangs or vanishes stays in the list, unhealthy; one that was repartitioned leaves it.
	Devices(ctx context.Context) ([]Device, error)
	// Close releases the backend.
	Close() error
}

// ErrAbsent is in the chain of the error from opening a backend on a machine without that vendor's cards.
// Any other error means cards that should work but do not.
var ErrAbsent = errors.New("no cards found")

// ErrNoDriver is in that chain if the machine has the cards, but not yet the driver or the library to use them.
var ErrNoDriver = errors.New("install their driver and its libraries, and give this program access to them")

// DefaultTimeout is how long a backend waits for the driver to answer about one card, unless told otherwise.
const DefaultTimeout = 3 * time.Second

// NoLibrary stands in place of a library's path, to make the amd or dcu backend read sysfs alone.
const NoLibrary = "none"

// Vendor is a maker of devices, spelt as in HAMi's annotations.
type Vendor string

// The vendors that have a backend.
const (
	AMD    Vendor = "AMD"
	DCU    Vendor = "DCU"
	NVIDIA Vendor = "NVIDIA"
)

// MiB is an amount of memory in mebibytes.
type MiB int64

// A Device is what a container can be given: a card, a die or a partition.
type Device struct {
	// ID is unique on the machine, survives a restart, and has no comma, colon or semicolon.
	ID     string
	Vendor Vendor
	Model  string
	// Index is the vendor's own number for the device. MIG instances have their card's.
	Index  int
	Memory Reading[MiB]
	// ComputeUnits counts CUs, or streaming multiprocessors.
	ComputeUnits Reading[int]
	NUMA         Reading[int]
	Healthy      bool
	// Fault says why the device is not healthy.
	Fault string
	// Links holds the connections that are faster than going through the CPU, by the peer's ID. A backend may
	// hand out the same map again, so do not change it.
	Links map[string]Link

	// Address is the card's PCI address, such as "0000:43:00.0". The partitions of a card share it.
	Address string
	// Product is the PCI device id.
	Product Reading[uint16]
	// Architecture is the instruction set, such as "gfx942" or "sm_90", or empty if unknown.
	Architecture string
	// SIMDs is known for AMD and DCU only.
	SIMDs Reading[int]
	// KFDNode is the number of an AMD or DCU device in KFD's topology. ROCm numbers a process's devices in that order.
	KFDNode Reading[int]
	// Dies counts the compute dies (AMD's XCCs) that make up the device.
	Dies      Reading[int]
	Partition Partition
	// Files are the device files of this device alone, such as /dev/dri/renderD128 or /dev/nvidia0. Those that all
	// of a vendor's devices share, such as /dev/kfd, are not listed. A MIG instance has its card's too.
	Files  []string
	Driver Driver
}

// MaskGroup returns how many consecutive compute units a mask must switch on together. The kernel deals a mask's
// bits out to the dies in turn, and every die must get some; RDNA, gfx1000 and up, also works in pairs of units.
func (d Device) MaskGroup() int {
	dies := d.Dies.Value
	if perDie := unitsPerDie[d.Product.Value]; !d.Dies.Known && d.Vendor == AMD && perDie > 0 {
		dies = d.ComputeUnits.Value / perDie
	}
	if len(d.Architecture) >= len("gfx1000") {
		return 2 * max(dies, 1)
	}
	return max(dies, 1)
}

// unitsPerDie is by PCI device id, for an MI300A, MI300X, MI308X or MI325X of which KFD says nothing.
var unitsPerDie = map[uint16]int{0x74a0: 38, 0x74a1: 38, 0x74a2: 20, 0x74a5: 38}

// Partition says which part of its card a device is. It is zero for a card that cannot be divided.
type Partition struct {
	// Index counts the card's devices from 0.
	Index int
	// Compute and Memory are AMD's modes, such as "CPX" and "NPS4". Each is empty if the card has no such setting.
	Compute, Memory string
	// MIG is the profile of a MIG instance, such as "1g.10gb".
	MIG string
}

// Driver says what drives a device. What is unknown is empty.
type Driver struct {
	// Version and SourceVersion are the kernel driver's.
	Version, SourceVersion string
	// Source says where the backend gets its facts: a library and its version, or sysfs and why.
	Source string
}

// Link is a kind of connection between two devices.
type Link string

// The kinds of Link.
const (
	PCIeSwitch Link = "pcie-switch"
	XGMI       Link = "xgmi"
	NVLink     Link = "nvlink"
)
