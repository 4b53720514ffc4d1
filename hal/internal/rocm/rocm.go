// Package rocm is the backend for cards with a KFD driver, which AMD's and Hygon's both are.
//
// It has three sources: KFD's topology, each card's own folder in sysfs, and the vendor's library. Any one is
// enough to list a card. They are joined by PCI address and partition, never by position.
package rocm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

// A Family is what differs between the vendors.
type Family struct {
	Vendor    hal.Vendor
	PCIVendor uint64
	// Modules are the names that the kernel driver goes by.
	Modules []string
	// Models names, by PCI device id, products that the catalogue lacks.
	Models map[uint16]string
	// Partitions says that a PCI function number may really be the index of a partition.
	Partitions bool
	// SerialIDs says that ids are made of serial numbers, where there are any.
	SerialIDs bool
	// Load loads and starts the library at a path.
	Load func(path string) (Library, error)
}

// A Library is a vendor's library, started. Calls to it are never concurrent.
type Library interface {
	// Version is for people to read.
	Version() string
	// List returns the devices that the library found when it started.
	List() ([]Handle, error)
	Describe(Handle) Facts
	// Linked reports whether XGMI joins two devices.
	Linked(a, b Handle) bool
	// Check looks at the card whose first device this is.
	Check(Handle) Health
	// Measure may leave out the whole card's readings unless first is set.
	Measure(h Handle, first bool) hal.Usage
	// Restart makes the library look for devices again.
	Restart() error
	Stop()
}

// A Handle is a device as a library knows it.
type Handle struct {
	Value uintptr
	// Domain and Location are as in KFD's topology.
	Domain, Location uint64
}

// Facts are what one source knows of a device. What it does not know is zero.
type Facts struct {
	UniqueID                      units.Raw
	Serial, Model, Architecture   string
	Product                       hal.Reading[uint16]
	Memory                        hal.Reading[hal.MiB]
	Index, ComputeUnits, SIMDs    hal.Reading[int]
	NUMA, RenderMinor, CardNumber hal.Reading[int]
}

// Health is the state of a card.
type Health struct {
	Fault       string
	Uncorrected units.Raw
	Modes       Modes
}

// Modes say how a card is partitioned.
type Modes struct{ Compute, Memory string }

// Open returns a backend that uses the first of the libraries that lists a card, and sysfs alone if none does.
func Open(ctx context.Context, family Family, sysfsRoot string, libraries []string, timeout time.Duration) (hal.Backend, error) {
	b := &backend{
		machine: machine{Family: family, root: sysfs.Root(sysfsRoot)},
		lines:   watchdog.Lines{Timeout: timeout}, line: watchdog.NewLine(timeout), cards: map[string]*card{},
		source: "sysfs",
	}
	var tried probe.Tried
	for _, path := range libraries {
		session, err := probe.Start(ctx, timeout, func() (*session, error) { return b.start(path) })
		if err == nil {
			b.session, b.source = session, fmt.Sprintf("%s (%s)", path, session.Version())
			break
		}
		tried.Add(path, err)
		if _, hung := errors.AsType[*watchdog.Hung](err); hung {
			// The next path may be another name for the same library.
			break
		}
	}
	if b.session == nil && len(tried) > 0 {
		b.source = "sysfs, for want of a library (" + tried.Brief() + ")"
	}
	devices, err := b.Devices(ctx)
	if err == nil && len(devices) > 0 {
		return b, nil
	}
	if err = errors.Join(err, b.Close()); err != nil {
		return nil, fmt.Errorf("backend %s: %w", b.Name(), err)
	}
	nodes := string(b.kfd().In(nodesPath))
	if _, err = os.ReadDir(nodes); err == nil {
		err = fmt.Errorf("no readable node is a GPU of PCI vendor %#04x", family.PCIVendor)
	}
	tried.Add(nodes, err)
	return nil, tried.Nothing(b.Name(), b.root, family.PCIVendor)
}

// A machine reads a family's part of sysfs.
type machine struct {
	Family
	root sysfs.Dir
}

// A place names a device in a way that all sources share.
type place struct {
	address   string
	partition int
}

// locate takes a partition's index out of a location, where it is in bits 28 to 31 or poses as the PCI function.
func (m machine) locate(domain, location uint64) place {
	exact, partition := sysfs.Address(domain, location), int(location>>28&0xf)
	if !m.Partitions || m.root.Bus().In(exact).In("drm").Exists() {
		return place{exact, partition}
	}
	return place{sysfs.Address(domain, location&^7), max(partition, int(location&7))}
}

// owns reports whether a card is the family's. The bus knows better than the source that claims a vendor for it.
func (m machine) owns(address string, claimed uint64) bool {
	return m.root.Bus().In(address).Hex("vendor").Or(hal.Known(claimed)).Value == m.PCIVendor
}
