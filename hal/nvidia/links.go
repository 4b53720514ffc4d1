//go:build linux && cgo

package nvidia

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/inlay-scheduler/inlay/hal"
)

// wiring is where a card's connections lead.
type wiring struct {
	// peers has the addresses at the other ends of its NVLinks.
	peers []string
	// switched says that one leads to an NVSwitch, which joins all the cards on it.
	switched bool
	// met has the cards that it has been compared with, and neighbours those that it reaches through PCIe switches alone.
	met, neighbours []nvml.Device
}

func (l *library) wiring(handle nvml.Device) wiring {
	var w wiring
	if l.has("DeviceGetNvLinkState", "DeviceGetNvLinkRemotePciInfo_v2") {
		for link := range nvml.NVLINK_MAX_LINKS {
			// Links that the card lacks may come between those it has.
			if state, ret := handle.GetNvLinkState(link); ret != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
				continue
			}
			if l.has("DeviceGetNvLinkRemoteDeviceType") {
				kind, ret := handle.GetNvLinkRemoteDeviceType(link)
				w.switched = w.switched || ret == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH
			}
			if pci, ret := handle.GetNvLinkRemotePciInfo(link); ret == nvml.SUCCESS {
				w.peers = append(w.peers, address(pci))
			}
		}
	}
	return w
}

// link returns "" for cards with nothing better than the CPU between them. MIG instances cannot reach other devices.
func (c *card) link(other *card) hal.Link {
	switch {
	case c.handle == nil || other.handle == nil || c.mig || other.mig:
		return ""
	case c.wiring.switched && other.wiring.switched,
		slices.Contains(c.wiring.peers, other.whole.Address), slices.Contains(other.wiring.peers, c.whole.Address):
		return hal.NVLink
	case slices.Contains(c.wiring.neighbours, other.handle), slices.Contains(other.wiring.neighbours, c.handle):
		return hal.PCIeSwitch
	}
	return ""
}

// meet finds the cards that a card shares PCIe switches with. It asks only about those that answered last time, so
// that it is not blamed for one that hangs.
func (l *library) meet(c *card, others []card) {
	if !l.has("DeviceGetTopologyCommonAncestor") {
		return
	}
	for _, other := range others {
		if other.handle == nil || other.handle == c.handle || other.trouble != "" || slices.Contains(c.wiring.met, other.handle) {
			continue
		}
		c.wiring.met = append(slices.Clip(c.wiring.met), other.handle)
		if level, ret := c.handle.GetTopologyCommonAncestor(other.handle); ret == nvml.SUCCESS && level <= nvml.TOPOLOGY_MULTIPLE {
			c.wiring.neighbours = append(slices.Clip(c.wiring.neighbours), other.handle)
		}
	}
}
