// Package fake is a backend with no hardware behind it. It imitates a machine full of one kind of card, whose load
// and faults follow a script.
package fake

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

const capabilityFile = "/dev/nvidia-caps/nvidia-cap"

// Options describes the machine.
type Options struct {
	// Card usually comes from hal.FindCard.
	Card hal.Card
	// Count is the number of cards; 0 means the usual number.
	Count int
	// NUMANodes is how many NUMA nodes the cards are divided between; 0 means one for every four cards.
	NUMANodes int
	// Machine makes the devices' ids differ from another machine's.
	Machine string
	// Script, if set, returns the cards' conditions now, by index. It must be safe for concurrent use. Its error
	// is the error of the call that asked.
	Script func() (map[int]Condition, error)
	// Timeout is how long a hung card is waited for; 0 means hal.DefaultTimeout.
	Timeout time.Duration
}

type backend struct {
	Options
	lines  watchdog.Lines
	closed atomic.Bool
	// linked holds the ids and links of the latest listing.
	linked atomic.Pointer[[]hal.Device]
}

// New returns a backend for the machine. It is also a hal.Meter.
func New(options Options) hal.Backend {
	if options.Count <= 0 {
		options.Count = options.Card.PerNode
	}
	if options.NUMANodes <= 0 {
		options.NUMANodes = (options.Count + 3) / 4
	}
	return &backend{Options: options, lines: watchdog.Lines{Timeout: options.Timeout}}
}

func (*backend) Name() string { return "fake" }

func (b *backend) Close() error {
	b.closed.Store(true)
	return nil
}

// ask returns the cards' conditions, and the error of each that hangs.
func (b *backend) ask(ctx context.Context) (map[int]Condition, map[int]error, error) {
	if b.Script == nil {
		return nil, nil, ctx.Err()
	}
	conditions, err := b.Script()
	if err != nil {
		return nil, nil, err
	}
	var hanging []int
	var subjects []string
	for i, condition := range conditions {
		if err := condition.Check(b.Card); err != nil {
			return nil, nil, fmt.Errorf("fake card %d: %w", i, err)
		}
		if condition.Fault == Hang {
			hanging, subjects = append(hanging, i), append(subjects, strconv.Itoa(i))
		}
	}
	hung := map[int]error{}
	for i, answer := range watchdog.Each(ctx, &b.lines, subjects, func(i int) struct{} { return b.hang(hanging[i]) }) {
		hung[hanging[i]] = answer.Err
	}
	return conditions, hung, ctx.Err()
}

// hang blocks, as a call into a driver would, until the script relents.
func (b *backend) hang(card int) struct{} {
	for !b.closed.Load() {
		if conditions, err := b.Script(); err == nil && conditions[card].Fault != Hang {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return struct{}{}
}

func (b *backend) Devices(ctx context.Context) ([]hal.Device, error) {
	conditions, hung, err := b.ask(ctx)
	if err != nil {
		return nil, err
	}
	var devices []hal.Device
	var cards []int
	for i := range b.Count {
		fault := conditions[i].fault()
		if hung[i] != nil {
			fault = hung[i].Error()
		}
		for _, device := range b.divide(i, conditions[i]) {
			device.Healthy, device.Fault = fault == "", fault
			if b.Card.Vendor != hal.NVIDIA {
				device.Index = len(devices)
			}
			devices, cards = append(devices, device), append(cards, i)
		}
	}
	for i, linked := range b.link(devices, cards) {
		devices[i].Links = linked.Links
	}
	return devices, nil
}

// link returns the devices with their links, which are the same maps as long as the ids are, as in real backends.
func (b *backend) link(devices []hal.Device, cards []int) []hal.Device {
	if last := b.linked.Load(); last != nil && slices.EqualFunc(*last, devices, func(a, b hal.Device) bool { return a.ID == b.ID }) {
		return *last
	}
	linked, group := slices.Clone(devices), max(b.Card.LinkGroup, 1)
	for i := range linked {
		device := &linked[i]
		device.Links = map[string]hal.Link{}
		for j, peer := range linked[:i] {
			if cards[i]/group == cards[j]/group && device.Partition.MIG == "" && peer.Partition.MIG == "" {
				device.Links[peer.ID], peer.Links[device.ID] = b.Card.Link, b.Card.Link
			}
		}
	}
	b.linked.Store(&linked)
	return linked
}

func (b *backend) Usage(ctx context.Context) (map[string]hal.Usage, error) {
	conditions, hung, err := b.ask(ctx)
	if err != nil {
		return nil, err
	}
	usage := map[string]hal.Usage{}
	for i := range b.Count {
		if conditions[i].Fault == Lost || hung[i] != nil {
			continue
		}
		devices := b.divide(i, conditions[i])
		usage[devices[0].ID] = conditions[i].usage()
		for _, device := range devices[1:] {
			usage[device.ID] = hal.Usage{Memory: hal.Known[hal.MiB](0), Processes: hal.Known[[]hal.Process](nil)}
		}
	}
	return usage, nil
}

// divide returns the devices of one card.
func (b *backend) divide(index int, condition Condition) []hal.Device {
	card := hal.Device{
		ID: b.id("GPU", strconv.Itoa(index)), Vendor: b.Card.Vendor, Model: b.Card.Model, Index: index,
		Memory: hal.Known(b.Card.Memory), ComputeUnits: hal.Known(b.Card.ComputeUnits), NUMA: hal.Known(index * b.NUMANodes / b.Count),
		Address: fmt.Sprintf("%04x:%02x:00.0", index/128, index%128+1), Product: hal.Known(b.Card.Product),
		Architecture: b.Card.Architecture, Driver: hal.Driver{Version: "0.0.0", Source: "fake"},
	}
	var devices []hal.Device
	if b.Card.Vendor == hal.NVIDIA {
		card.Files = []string{fmt.Sprintf("/dev/nvidia%d", index)}
		for i, profile := range condition.MIG {
			size, memory := parseProfile(profile)
			device := card
			device.ID, device.Partition = b.id("MIG", fmt.Sprint(index, "/", i, "/", profile)), hal.Partition{Index: i, MIG: profile}
			device.Memory.Value, device.ComputeUnits.Value = min(memory, b.Card.Memory), b.Card.ComputeUnits*size/migSlices
			// The driver numbers 15 GPU instances to a card, each followed by its 8 compute instances.
			capability := 3 + (15*index+i)*9
			device.Files = []string{card.Files[0], fmt.Sprint(capabilityFile, capability), fmt.Sprint(capabilityFile, capability+1)}
			devices = append(devices, device)
		}
		if devices == nil {
			return []hal.Device{card}
		}
		return devices
	}
	parts, stride := max(condition.Partitions, 1), 1
	for i := range parts {
		device := card
		if partitionable(b.Card) {
			device.Partition, stride = hal.Partition{Index: i, Compute: computeModes[parts], Memory: "NPS1"}, 8
		}
		if parts > 1 {
			device.ID += fmt.Sprintf("-p%d", i)
		}
		device.Memory.Value /= hal.MiB(parts)
		device.ComputeUnits.Value /= parts
		device.SIMDs = hal.Known(4 * device.ComputeUnits.Value)
		minor := index*stride + i
		device.Files = []string{fmt.Sprintf("/dev/dri/card%d", minor), fmt.Sprintf("/dev/dri/renderD%d", 128+minor)}
		devices = append(devices, device)
	}
	return devices
}

// id looks like the vendor's own, so that annotations are as long as on real nodes.
func (b *backend) id(nvidiaPrefix, place string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s", b.Machine, b.Card.Model, place))
	if b.Card.Vendor == hal.NVIDIA {
		return fmt.Sprintf("%s-%x-%x-%x-%x-%x", nvidiaPrefix, sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
	}
	return fmt.Sprintf("%s-%x", b.Card.Vendor, sum[:8])
}
