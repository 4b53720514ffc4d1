// Package fake is a backend with no hardware behind it. It imitates a machine full of one kind of card.
package fake

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/inlay-scheduler/inlay/hal"
)

// Options describes the machine.
type Options struct {
	// Card usually comes from hal.FindCard.
	Card hal.Card
	// Count is the number of devices; 0 means the card's usual number.
	Count int
	// NUMANodes is how many NUMA nodes the devices are divided between; 0 means one for every four devices.
	NUMANodes int
	// Machine makes the devices' ids differ from another machine's.
	Machine string
}

type backend struct{ Options }

// New returns a backend for the machine.
func New(options Options) hal.Backend {
	if options.Count <= 0 {
		options.Count = options.Card.PerNode
	}
	if options.NUMANodes <= 0 {
		options.NUMANodes = (options.Count + 3) / 4
	}
	return backend{options}
}

func (backend) Name() string { return "fake" }

func (backend) Close() error { return nil }

func (b backend) Devices(context.Context) ([]hal.Device, error) {
	devices := make([]hal.Device, b.Count)
	for i := range devices {
		devices[i] = hal.Device{
			ID:           b.id(i),
			Vendor:       b.Card.Vendor,
			Model:        b.Card.Model,
			Index:        i,
			Memory:       hal.Known(b.Card.Memory),
			ComputeUnits: hal.Known(b.Card.ComputeUnits),
			NUMA:         hal.Known(i * b.NUMANodes / b.Count),
			Healthy:      true,
			Links:        map[string]hal.Link{},
		}
	}
	if group := b.Card.LinkGroup; group > 1 {
		for i := range devices {
			for j := i - i%group; j < i; j++ {
				devices[i].Links[devices[j].ID], devices[j].Links[devices[i].ID] = b.Card.Link, b.Card.Link
			}
		}
	}
	return devices, nil
}

// id looks like the vendor's own, so that annotations are as long as on real nodes.
func (b backend) id(index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d", b.Machine, b.Card.Model, index))
	if b.Card.Vendor == hal.NVIDIA {
		return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
	}
	return fmt.Sprintf("%s-%x", b.Card.Vendor, sum[:8])
}
