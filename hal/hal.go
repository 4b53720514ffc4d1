// Package hal describes a machine's accelerators the same way for every vendor.
//
// A [Backend] lists the devices; each subfolder holds one. The interface will not grow: further abilities come
// as separate interfaces that a backend may also implement.
package hal

import "context"

// A Backend reads one kind of hardware. Its methods are safe for concurrent use.
type Backend interface {
	// Name is the backend's name on the command line.
	Name() string
	// Devices lists the devices as they are now, in a stable order.
	Devices(ctx context.Context) ([]Device, error)
	// Close releases the backend.
	Close() error
}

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

// A Reading is a value that the hardware may not report. The zero Reading is unknown, which is not zero.
type Reading[T any] struct {
	Value T
	Known bool
}

// Known returns a reading with a value.
func Known[T any](value T) Reading[T] { return Reading[T]{Value: value, Known: true} }

// A Device is what a container can be given: a card, a die or a partition.
type Device struct {
	// ID is unique on the machine and survives a restart.
	ID     string
	Vendor Vendor
	Model  string
	// Index is the vendor's own number for the device.
	Index  int
	Memory Reading[MiB]
	// ComputeUnits counts CUs, or streaming multiprocessors.
	ComputeUnits Reading[int]
	NUMA         Reading[int]
	Healthy      bool
	// Links holds the connections that are faster than going through the CPU, by the peer's ID.
	Links map[string]Link
}

// Link is a kind of connection between two devices.
type Link string

// The kinds of Link.
const (
	PCIeSwitch Link = "pcie-switch"
	XGMI       Link = "xgmi"
	NVLink     Link = "nvlink"
)
