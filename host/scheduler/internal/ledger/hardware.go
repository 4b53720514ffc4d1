package ledger

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Why a card takes no new container.
const (
	reasonUnhealthy = "CardNotHealth"
	reasonCordoned  = "CardCordoned"
	reasonMIG       = "CardInDynamicMIGMode"
)

// Broken reports whether a card is out of service, and not only kept from new pods.
func Broken(card *abi.Card) bool {
	return card.Unavailable == reasonUnhealthy || card.Unavailable == reasonMIG
}

// nominalMiB stands in for the size of a whole card when no label gives it. No share is ever cut from it.
const nominalMiB = 1

// hardware is a node's idle cards.
type hardware struct {
	cards []*abi.Card
	// withheld are not Inlay's to give out, but quotas must know what a share of one comes to.
	withheld []*abi.Card
	// devices are those of DRA drivers, whether or not they are among the cards.
	devices []Device
	// indices holds each card's index as registered.
	indices []int32
	// problems says which annotations could not be read, and which cards have two sources.
	problems []string
}

// hardwareInputs lists all that readHardware reads, so that a node is parsed again only when that changes.
func (l *Ledger) hardwareInputs(node *corev1.Node) []string {
	selected := l.VendorsOn(node) != nil
	inputs := []string{strconv.FormatBool(selected), node.Annotations[hami.CordonKey], node.Annotations[hami.TopologyKey], string(hami.HandOverOf(node))}
	for _, v := range l.options.Vendors {
		inputs = append(inputs, node.Annotations[v.RegisterKey], node.Labels[v.ModelLabel], node.Labels[v.MemoryLabel],
			strconv.FormatInt(v.Allocatable(node), 10))
	}
	return inputs
}

func readHardware(vendors hami.Vendors, node *corev1.Node, selected bool, devices []Device) *hardware {
	h := &hardware{devices: devices}
	for _, vendor := range vendors {
		// With nothing allocatable the device plugin is gone, and its registration is a leftover.
		count, registration := vendor.Allocatable(node), node.Annotations[vendor.RegisterKey]
		switch {
		case count <= 0:
			left, _ := hami.DecodeCards(registration) // A leftover's faults harm nobody.
			for _, c := range left {
				card := vendor.Describe(c)
				card.Unavailable, h.withheld = reasonUnhealthy, append(h.withheld, card)
			}
		case registration == "":
			h.addWhole(vendor, node, min(count, hami.MaxCards))
		default:
			h.addRegistered(vendor, node)
		}
		h.addDevices(vendor, node, count > 0)
	}
	if !selected {
		return &hardware{withheld: append(h.withheld, h.cards...), devices: devices}
	}
	if value := node.Annotations[hami.TopologyKey]; value != "" {
		h.addLinks(value)
	}
	return h
}

// AllCards is Cards, and those that are another scheduler's or have lost their device plugin.
func (n *Node) AllCards() []*abi.Card { return append(slices.Clip(n.Cards), n.hardware.withheld...) }

// addWhole adds the cards of a vendor's plain device plugin.
func (h *hardware) addWhole(vendor *hami.Vendor, node *corev1.Node, count int64) {
	memory, err := strconv.ParseInt(node.Labels[vendor.MemoryLabel], 10, 32)
	if err != nil || memory <= 0 {
		memory = nominalMiB
	}
	card := &abi.Card{
		Vendor: vendor.Word, Model: node.Labels[vendor.ModelLabel], WholeOnly: true,
		Slots: 1, MemoryMib: memory, Cores: 100, FullCores: 100,
	}
	for i := range int32(count) {
		h.cards, h.indices = append(h.cards, card.CloneVT()), append(h.indices, i)
	}
}

func (h *hardware) addRegistered(vendor *hami.Vendor, node *corev1.Node) {
	registered, err := vendor.CardsOn(node)
	if err != nil {
		h.problems = append(h.problems, fmt.Sprintf("annotation %s: %v; its cards take no new pods", vendor.RegisterKey, err))
	}
	cordoned := hami.List(node.Annotations[hami.CordonKey])
	for _, c := range registered {
		card := vendor.Describe(c)
		switch {
		case !c.Healthy:
			card.Unavailable = reasonUnhealthy
		case slices.Contains(cordoned, c.ID):
			card.Unavailable = reasonCordoned
		case c.Mode == hami.ModeMIG:
			card.Unavailable = reasonMIG
		}
		h.cards, h.indices = append(h.cards, card), append(h.indices, c.Index)
	}
}

func (h *hardware) addLinks(value string) {
	topology, err := hami.DecodeTopology(value)
	if err != nil {
		h.problems = append(h.problems, fmt.Sprintf("annotation %s: %v; links are ignored", hami.TopologyKey, err))
		return
	}
	ids := make([]string, len(h.cards))
	for i, card := range h.cards {
		ids[i] = card.Id
		if card.Variant != 0 {
			ids[i] = h.device(card.Id).UUID
		}
	}
	for i, links := range topology.Matrix(ids) {
		h.cards[i].Links = links
	}
}
