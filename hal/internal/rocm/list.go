package rocm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
)

// links holds each device's links by ID. Sixty-four partitions have four thousand, so they are worked out only
// when the devices change.
type links struct {
	stamp string
	byID  map[string]map[string]hal.Link
}

// settle names the cards and divides them into devices.
func (b *backend) settle() {
	holders := map[string]int{}
	for _, c := range b.cards {
		holders[b.identity(c.facts())]++
	}
	var stamp strings.Builder
	fmt.Fprint(&stamp, b.epoch)
	for _, address := range b.addresses() {
		c := b.cards[address]
		if !c.fixed {
			identity := b.identity(c.facts())
			if identity == "" || holders[identity] > 1 {
				identity = strings.TrimPrefix(identity+"-"+idSafe.Replace(address), "-")
			}
			c.id, c.fixed = string(b.Vendor)+"-"+identity, c.trouble == "" && !c.unheard
		}
		c.members = c.divide(b.machine, b.topology)
		fmt.Fprint(&stamp, c.id, len(c.members), len(c.report.parts), c.trouble, c.folder.rootPort)
	}
	if stamp.String() != b.links.stamp {
		b.links = links{stamp.String(), b.findLinks()}
	}
}

func (b *backend) findLinks() map[string]map[string]hal.Link {
	type end struct {
		card *card
		i    int
	}
	var ends []end
	byID := map[string]map[string]hal.Link{}
	for _, c := range b.cards {
		for i, m := range c.members {
			ends, byID[m.device.ID] = append(ends, end{c, i}), map[string]hal.Link{}
		}
	}
	for n, from := range ends {
		for _, to := range ends[:n] {
			var link hal.Link
			switch port := from.card.folder.rootPort; {
			case from.card.joined(from.i, to.card, to.i) || to.card.joined(to.i, from.card, from.i):
				link = hal.XGMI
			case port != "" && port == to.card.folder.rootPort:
				link = hal.PCIeSwitch
			default:
				continue
			}
			a, z := from.card.members[from.i].device.ID, to.card.members[to.i].device.ID
			byID[a][z], byID[z][a] = link, link
		}
	}
	return byID
}

// joined reports whether XGMI joins the card's device i to the other's device j. Weights are no guide: 41 is XGMI
// in one place and PCIe in another.
func (c *card) joined(i int, other *card, j int) bool {
	switch {
	case c == other:
		return true
	case len(c.nodes) > 0 && len(other.nodes) > 0:
		from, to := &c.nodes[i], &other.nodes[j]
		return from.hive != 0 && from.hive == to.hive || slices.Contains(from.xgmi, to.number)
	}
	return i < len(c.report.parts) && slices.Contains(c.report.parts[i].xgmi, other.members[j].place)
}

// devices lists the devices in order of PCI address. Those that the library does not number come after those it does.
func (b *backend) devices() []hal.Device {
	next := 0
	for _, c := range b.cards {
		for _, m := range c.members {
			if m.index.Known {
				next = max(next, m.index.Value+1)
			}
		}
	}
	var devices []hal.Device
	for _, address := range b.addresses() {
		c := b.cards[address]
		for _, m := range c.members {
			device := m.device
			if device.Index = m.index.Value; !m.index.Known {
				device.Index, next = next, next+1
			}
			device.Fault, device.Links, device.Driver = c.fault(), b.links.byID[device.ID], b.topology.driver
			device.Healthy, device.Driver.Source = device.Fault == "", b.source
			devices = append(devices, device)
		}
	}
	return devices
}
