//go:build linux && cgo

package nvidia

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

type backend struct {
	library *library
	ignored []uint
	// NVML is safe for threads, so each card has its own line: one that hangs leaves the others watched.
	lines watchdog.Lines

	mu     sync.Mutex
	closed bool
	cards  []card
	faults faults
}

func (*backend) Name() string { return name }

func (b *backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Shutting down would free what a running call still uses.
	if !b.closed && b.lines.Idle() {
		watchdog.Each(context.Background(), &b.lines, []string{"library"}, func(int) struct{} {
			b.library.stop()
			return struct{}{}
		})
	}
	b.closed = true
	return nil
}

// each runs f for every card at once. f gets a copy of the cards, since it may outlive the call.
func each[T any](ctx context.Context, b *backend, f func(index int, cards []card) T) []watchdog.Answer[T] {
	cards, subjects := slices.Clone(b.cards), make([]string, len(b.cards))
	for i := range subjects {
		subjects[i] = strconv.Itoa(i)
	}
	return watchdog.Each(ctx, &b.lines, subjects, func(i int) T { return f(i, cards) })
}

func (b *backend) Devices(ctx context.Context) ([]hal.Device, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, probe.ErrClosed
	}
	// Events have their own line, and a wait for them adds nothing to the wait for the cards.
	var draining sync.WaitGroup
	draining.Go(func() {
		watchdog.Each(ctx, &b.lines, []string{"library"}, func(int) struct{} {
			b.faults.drain(b.library.events, b.ignored)
			return struct{}{}
		})
	})
	answers := each(ctx, b, b.library.check)
	draining.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i, answer := range answers {
		if answer.Err != nil {
			b.cards[i].trouble = answer.Err.Error()
		} else {
			b.cards[i] = answer.Value
		}
	}
	return b.devices(), nil
}

func (b *backend) devices() []hal.Device {
	var devices []hal.Device
	for i := range b.cards {
		c := &b.cards[i]
		members := c.members
		if c.handle == nil {
			// Nothing is known of a card that has never answered, not even its UUID.
			members = []member{{device: hal.Device{ID: fmt.Sprint("GPU-unknown-", i), Vendor: hal.NVIDIA, Model: "NVIDIA", Index: i}}}
		}
		for _, m := range members {
			device := m.device
			device.Fault = cmp.Or(c.trouble, c.damage, b.faults.of(c.handle, m))
			device.Healthy, device.Links, device.Driver = device.Fault == "", map[string]hal.Link{}, b.library.driver
			for j := range b.cards {
				if link := c.link(&b.cards[j]); link != "" && i != j {
					device.Links[b.cards[j].whole.ID] = link
				}
			}
			devices = append(devices, device)
		}
	}
	return devices
}

func (b *backend) Usage(ctx context.Context) (map[string]hal.Usage, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, probe.ErrClosed
	}
	usage := map[string]hal.Usage{}
	for _, answer := range each(ctx, b, func(i int, cards []card) map[string]hal.Usage { return b.library.measure(cards[i]) }) {
		maps.Copy(usage, answer.Value)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return usage, nil
}
