package rank

import (
	"slices"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// spareViews is how many views are kept that no node has at the moment. Nodes tend to pass through the same
// states, and what-ifs repeat.
const spareViews = 256

// A view is a node's state as one plugin sees it. All nodes that look alike share it, and so share its answers.
type view struct {
	key   string
	node  *abi.Node
	room  ledger.Room
	users int
	// sentTo is the life of the plugin's instance that has the view.
	sentTo uint64
	spare  bool
}

// views numbers one plugin's views with small, reused slots.
type views struct {
	manifest *abi.Manifest
	slots    []view
	// stamps changes for a slot whenever it gets another view, which outdates the answers cached for it.
	stamps []uint32
	byKey  map[string]uint32
	spares []uint32
	buffer []byte
}

// acquire returns the slot of a node's view, in which the cards with those ids are named.
func (v *views) acquire(node *ledger.Node, ids []string) uint32 {
	seen := v.project(node, ids)
	size := seen.SizeVT()
	v.buffer = slices.Grow(v.buffer[:0], size)[:size]
	_, _ = seen.MarshalToSizedBufferVT(v.buffer) // These messages have no field that can fail to encode.
	slot, known := v.byKey[string(v.buffer)]
	if !known {
		slot = v.vacant()
		seen.Slot = slot
		v.slots[slot] = view{key: string(v.buffer), node: seen, room: ledger.RoomOf(seen.Cards)}
		v.stamps[slot]++
		v.byKey[v.slots[slot].key] = slot
	}
	v.slots[slot].users++
	return slot
}

func (v *views) release(slot uint32) {
	view := &v.slots[slot]
	if view.users--; view.users == 0 && !view.spare {
		view.spare = true
		v.spares = append(v.spares, slot)
	}
}

// vacant returns the slot of the oldest spare view, or a new one.
func (v *views) vacant() uint32 {
	for len(v.spares) > spareViews {
		slot := v.spares[0]
		v.spares = v.spares[1:]
		if v.slots[slot].spare = false; v.slots[slot].users == 0 {
			delete(v.byKey, v.slots[slot].key)
			return slot
		}
	}
	v.slots, v.stamps = append(v.slots, view{}), append(v.stamps, 0)
	return uint32(len(v.slots) - 1)
}

// project leaves out all that the plugin has not asked for.
func (v *views) project(node *ledger.Node, ids []string) *abi.Node {
	if v.manifest.IgnoresUse {
		node = node.With(nil)
	}
	seen := &abi.Node{
		CpuMilli: node.CPUMilli, UsedCpuMilli: node.UsedCPUMilli,
		MemoryBytes: node.MemoryBytes, UsedMemoryBytes: node.UsedMemoryBytes,
		Labels:      guest.Pairs(node.Object.Labels, v.manifest.NodeLabels),
		Annotations: guest.Pairs(node.Object.Annotations, v.manifest.NodeAnnotations),
	}
	if v.manifest.NodeIdentity {
		seen.Name = node.Object.Name
	}
	cards := make([]abi.Card, len(node.Cards))
	seen.Cards = make([]*abi.Card, len(cards))
	for i, card := range node.Cards {
		cards[i] = *card
		cards[i].Unavailable = v.manifest.Unavailable(card)
		if !v.manifest.NodeIdentity && !slices.Contains(ids, card.Id) {
			cards[i].Id = ""
		}
		seen.Cards[i] = &cards[i]
	}
	return seen
}
