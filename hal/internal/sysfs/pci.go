package sysfs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// Root returns the folder that stands for /sys, which is /sys itself for "".
func Root(path string) Dir { return Dir(cmp.Or(path, "/sys")) }

// Address spells a PCI address as sysfs does. The low 16 bits of location are the bus, device and function.
func Address(domain, location uint64) string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, location>>8&0xff, location>>3&0x1f, location&7)
}

// Bus returns, for the root, the folder of all PCI functions.
func (d Dir) Bus() Dir { return d.In("bus/pci/devices") }

// Accelerators returns, for the root, the addresses of a vendor's display controllers, co-processors and
// accelerators, with a driver or without.
func (d Dir) Accelerators(vendor uint64) []string {
	return slices.DeleteFunc(d.Bus().List(""), func(address string) bool {
		function := d.Bus().In(address)
		if function.Hex("vendor").Value != vendor {
			return true
		}
		class := function.Hex("class").Value
		return class>>16 != 0x03 && class>>16 != 0x12 && class>>8 != 0x0b40
	})
}

// NUMA returns a PCI function's NUMA node. The kernel writes -1 for none.
func (d Dir) NUMA() hal.Reading[int] { return units.As[int](d.Decimal("numa_node")) }

// Silent reports whether a PCI function has fallen off the bus. Its folder then stays, but its registers read as
// all ones. The vendor register is no guide, since a virtual function's always does.
func (d Dir) Silent() bool { return strings.HasSuffix(d.read("config", 8), "\xff\xff\xff\xff") }

// RootPort returns the port of the CPU that a PCI function is below, if there is a switch between them.
func (d Dir) RootPort() string {
	path, _ := filepath.EvalSymlinks(string(d))
	parts := strings.Split(path, "/")
	for i, part := range slices.Backward(parts) {
		if strings.HasPrefix(part, "pci") && strings.Contains(part, ":") {
			// A switch shows as two bridges, so the shortest path is port, bridge, bridge, function.
			if len(parts[i+1:]) >= 4 {
				return parts[i+1]
			}
			break
		}
	}
	return ""
}
