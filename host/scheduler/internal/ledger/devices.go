package ledger

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Why a card takes no new container for now.
const (
	reasonPending    = "CardPoolIncomplete"
	reasonPartition  = "CardPartitionInUse"
	reasonOldHolders = "CardAwaitsOldHolders"
)

// A Device is one that a DRA driver of cards has on a node.
type Device struct {
	ID, UUID string
	// Card is nil for a device that is none, such as a MIG instance.
	Card *abi.Card
	// Counters names the sets that it draws on, with the devices that overlap it.
	Counters []string
	// Pending is set while its driver is publishing its pool.
	Pending bool
}

func driverOf(id string) string {
	driver, _, _ := strings.Cut(id, "/")
	return driver
}

func (d *Device) use(share dra.Share) Use {
	memory, cores := share.On(d.Card.MemoryMib, d.Card.Cores)
	return Use{1, cores, memory}
}

// SetDevices records a node's DRA devices, which are in the order of their drivers' names. The node need not be known yet.
func (l *Ledger) SetDevices(name string, devices []Device) {
	l.mu.Lock()
	entry := l.touch(name)
	entry.devices, entry.read = devices, false
	object := entry.object
	l.prune(name)
	l.mu.Unlock()
	if object != nil {
		l.SetNode(object)
	}
}

// addDevices adds a vendor's DRA cards, unless a device plugin serves that vendor. Two sources could give one card out twice.
func (h *hardware) addDevices(vendor *hami.Vendor, node *corev1.Node, byPlugin bool) {
	source, cordoned := "", hami.List(node.Annotations[hami.CordonKey])
	if byPlugin {
		source = "a device plugin"
	}
	for _, device := range h.devices {
		if device.Card.GetVendor() != vendor.Word {
			continue
		}
		driver := driverOf(device.ID)
		if source == "" {
			source = driver
		}
		if source != driver {
			problem := fmt.Sprintf("%s and %s both serve the node's %s cards; those of %s take no pods until one of the two is removed", source, driver, vendor.Word, driver)
			if !slices.Contains(h.problems, problem) {
				h.problems = append(h.problems, problem)
			}
			continue
		}
		card := *device.Card
		if slices.Contains(cordoned, device.UUID) {
			card.Unavailable = reasonCordoned
		} else if device.Pending {
			card.Unavailable = reasonPending
		}
		index := int32(0)
		if last := len(h.cards) - 1; last >= 0 && h.cards[last].Vendor == vendor.Word {
			index = h.indices[last] + 1
		}
		h.cards, h.indices = append(h.cards, &card), append(h.indices, index)
	}
}

// device returns nil for one that is not listed.
func (h *hardware) device(id string) *Device {
	for i := 0; h != nil && i < len(h.devices); i++ {
		if h.devices[i].ID == id {
			return &h.devices[i]
		}
	}
	return nil
}

// chargeClaims counts each of the pods' claims once.
func (n *Node) chargeClaims() {
	var seen []types.NamespacedName
	for _, pod := range n.Pods {
		for _, claim := range pod.Claims {
			key := types.NamespacedName{Namespace: pod.Object().Namespace, Name: claim.Name}
			if slices.Contains(seen, key) {
				continue
			}
			seen = append(seen, key)
			for _, share := range claim.Shares {
				n.chargeShare(share)
			}
		}
	}
}

func (n *Node) chargeShare(share dra.Share) {
	device, vendor := n.hardware.device(share.ID), share.Vendor
	if device != nil && len(device.Counters) > 0 {
		n.withhold(reasonPartition, func(card *abi.Card) bool {
			other := n.hardware.device(card.Id)
			return other != nil && other != device && slices.ContainsFunc(other.Counters, func(set string) bool { return slices.Contains(device.Counters, set) })
		})
	}
	if device != nil {
		if device.Card == nil {
			return
		}
		vendor = device.Card.Vendor
		if i := n.Find(vendor, share.ID); i >= 0 {
			n.charge(i, device.use(share))
			return
		}
	}
	// The card may be any that the vendor's present source lists under another name.
	n.withhold(reasonOldHolders, func(card *abi.Card) bool {
		return (vendor == "" || card.Vendor == vendor) && (card.Variant == 0 || driverOf(card.Id) != driverOf(share.ID))
	})
}

func (n *Node) withhold(reason string, which func(*abi.Card) bool) {
	for i, card := range n.Cards {
		if card.Unavailable == "" && which(card) {
			own := *card
			own.Unavailable, n.Cards[i] = reason, &own
		}
	}
}
