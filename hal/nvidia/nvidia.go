// Package nvidia reads NVIDIA's cards through NVML. A card in MIG mode shows as its existing instances.
//
// It needs Linux and cgo; in any other build Open says so. NVML's symbols are global, so a process keeps the first
// library that it starts.
package nvidia

import "time"

const (
	name      = "nvidia"
	pciVendor = 0x10de
)

// Options says where to look. The zero Options looks in the usual places.
type Options struct {
	// SysfsRoot stands for /sys.
	SysfsRoot string
	// Library is a path of libnvidia-ml.so.1 to try first.
	Library string
	// Timeout is how long a card may take to answer; 0 means hal.DefaultTimeout.
	Timeout time.Duration
	// IgnoredXIDs are the errors that leave a card healthy; nil means ApplicationXIDs.
	IgnoredXIDs []uint
}

// ApplicationXIDs returns the errors that a program causes, and that say nothing about the card.
func ApplicationXIDs() []uint { return []uint{13, 31, 43, 45, 68, 109} }
