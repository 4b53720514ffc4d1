package rocm

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

type backend struct {
	machine
	source string
	// session is nil without a library. All calls to it share one line; sysfs has a line for each card.
	session *session
	line    *watchdog.Line
	lines   watchdog.Lines

	mu       sync.Mutex
	closed   bool
	topology *topology
	// epoch counts the times that the hardware has changed under the library.
	epoch int
	cards map[string]*card
	links links
}

func (b *backend) Name() string { return strings.ToLower(string(b.Vendor)) }

func (b *backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.session != nil && !b.closed {
		// A library with a call hanging in it is left as it is.
		_, _ = watchdog.Do(context.Background(), b.line, "", func() struct{} {
			b.session.Stop()
			return struct{}{}
		})
	}
	b.closed = true
	return nil
}

func (b *backend) Devices(ctx context.Context) ([]hal.Device, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, probe.ErrClosed
	}
	repartitioned, err := b.poll(ctx)
	if repartitioned {
		// Without a stamp the topology is read again, and the library restarted.
		b.topology = &topology{driver: b.topology.driver}
		_, err = b.poll(ctx)
	}
	if ctx.Err() != nil || err != nil && len(b.cards) == 0 {
		return nil, cmp.Or(ctx.Err(), err)
	}
	devices := b.devices()
	if err != nil {
		// No program can start on any card while KFD is stuck.
		for i := range devices {
			devices[i].Healthy, devices[i].Fault = false, err.Error()
		}
	}
	return devices, nil
}

// poll asks every source about every card. It stops early if a card's partitions have changed and the topology
// may not have.
func (b *backend) poll(ctx context.Context) (repartitioned bool, err error) {
	old := b.topology
	answer := watchdog.Each(ctx, &b.lines, []string{"topology"}, func(int) *topology { return b.readTopology(old) })[0]
	if answer.Err != nil {
		return false, answer.Err
	}
	if b.topology = answer.Value; old != nil && old != b.topology {
		b.epoch++
	}
	b.add(slices.Collect(maps.Keys(b.topology.nodes)))
	if b.session != nil {
		epoch := b.epoch
		listed, _ := watchdog.Do(ctx, b.line, "", func() []string { return b.session.refresh(epoch) })
		b.add(listed)
	}
	addresses := b.addresses()
	folders := watchdog.Each(ctx, &b.lines, addresses, func(i int) folder { return b.readFolder(addresses[i]) })
	for i, address := range addresses {
		c := b.cards[address]
		before := c.modes()
		c.trouble = c.takeFolder(folders[i], b.topology)
		if b.session != nil && c.trouble == "" {
			c.trouble = b.ask(ctx, c)
		}
		repartitioned = repartitioned || old == b.topology && before != Modes{} && before != c.modes()
	}
	if ctx.Err() != nil {
		return repartitioned, ctx.Err()
	}
	if !repartitioned {
		b.settle()
	}
	return repartitioned, nil
}

// ask updates what the library says of a card, and returns why it says nothing, if that is the card's trouble.
func (b *backend) ask(ctx context.Context, c *card) string {
	// KFD's links are the better ones: some releases of AMD SMI swap the two kinds.
	address, links := c.address, len(c.nodes) == 0
	r, err := watchdog.Do(ctx, b.line, address, func() report { return b.session.report(address, links) })
	if hung, ok := errors.AsType[*watchdog.Hung](err); ok && hung.Subject == address {
		return hung.Error()
	}
	if err == nil {
		return c.takeReport(r)
	}
	// The library is stuck on something else. Its last word on this card stands, and sysfs goes on watching it.
	c.unheard = !c.fixed && b.SerialIDs && c.facts().Serial == ""
	return c.report.Fault
}

func (b *backend) add(addresses []string) {
	for _, address := range addresses {
		if b.cards[address] == nil {
			b.cards[address] = &card{address: address}
		}
	}
}

func (b *backend) addresses() []string { return slices.Sorted(maps.Keys(b.cards)) }

func (b *backend) Usage(ctx context.Context) (map[string]hal.Usage, error) {
	addresses, members, err := b.answering()
	if err != nil {
		return nil, err
	}
	usage := map[string]hal.Usage{}
	for i, fromSysfs := range watchdog.Each(ctx, &b.lines, addresses, func(i int) []hal.Usage { return b.measure(addresses[i], members[i]) }) {
		if fromSysfs.Err != nil {
			continue
		}
		var fromLibrary []hal.Usage
		if b.session != nil {
			fromLibrary, err = watchdog.Do(ctx, b.line, addresses[i], func() []hal.Usage { return b.session.measure(addresses[i], len(members[i])) })
			if hung, ok := errors.AsType[*watchdog.Hung](err); ok && hung.Subject == addresses[i] {
				continue
			}
		}
		for j, member := range members[i] {
			usage[member.device.ID] = fromSysfs.Value[j]
			if fromLibrary != nil {
				usage[member.device.ID] = mergeUsage(fromLibrary[j], fromSysfs.Value[j], member.partial)
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return usage, nil
}

// answering returns the cards that can be measured, as of the last call of Devices.
func (b *backend) answering() (addresses []string, members [][]member, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, nil, probe.ErrClosed
	}
	for _, address := range b.addresses() {
		if c := b.cards[address]; c.trouble == "" && len(c.members) > 0 {
			addresses, members = append(addresses, address), append(members, c.members)
		}
	}
	return addresses, members, nil
}

func mergeUsage(library, sysfs hal.Usage, partial bool) hal.Usage {
	usage := hal.Usage{
		Memory: library.Memory.Or(sysfs.Memory), Utilization: library.Utilization.Or(sysfs.Utilization),
		Temperature: library.Temperature.Or(sysfs.Temperature), Power: library.Power.Or(sysfs.Power),
		UncorrectedErrors: library.UncorrectedErrors.Or(sysfs.UncorrectedErrors), Processes: library.Processes.Or(sysfs.Processes),
	}
	if partial {
		// For a first partition the library may give the whole card's memory.
		usage.Memory = sysfs.Memory.Or(library.Memory)
	}
	return usage
}
