package hami

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// CordonKey is a node annotation that lists the ids of cards that take no new pods.
	CordonKey = "hami.io/device-cordon"
	// ModeMIG marks a card that HAMi cuts into MIG instances on demand.
	ModeMIG = "mig"
	// ModeWhole marks a card on a node that could not enforce a share of it.
	ModeWhole = "whole"
	// ModeUnenforced marks a DCU whose agent serves even the shares that no vDCU can limit.
	ModeUnenforced = "unenforced"

	defaultMode = "hami-core"
)

// A Card is one entry of a node's registration.
type Card struct {
	ID        string `json:"id"`
	Index     int32  `json:"index,omitempty"`
	Slots     int32  `json:"count,omitempty"`
	MemoryMiB int32  `json:"devmem,omitempty"`
	Cores     int32  `json:"devcore,omitempty"`
	Type      string `json:"type,omitempty"`
	NUMA      int32  `json:"numa,omitempty"`
	Mode      string `json:"mode,omitempty"`
	Healthy   bool   `json:"health,omitempty"`

	// These are Inlay's own, and mean what they do in abi.Card. HAMi skips them.
	MinCores   int32 `json:"mincores,omitempty"`
	ShareAlone bool  `json:"sharealone,omitempty"`
}

// asVDCU returns a DCU with the limits of its shares: a container has one vDCU, whose mask must not be empty.
func (c Card) asVDCU() Card {
	c.MinCores, c.ShareAlone = 1, true
	return c
}

// CardsOn reads a node's registration, and adds the limits that hold wherever Inlay's agent serves the cards. The
// DCU format has no room for them.
func (v *Vendor) CardsOn(node *corev1.Node) ([]Card, error) {
	cards, err := DecodeCards(node.Annotations[v.RegisterKey])
	if HandOverOf(node) != HandOverAgent {
		return cards, err
	}
	for i, card := range cards {
		switch {
		case v.Word == string(hal.DCU) && card.Mode != ModeUnenforced:
			cards[i] = card.asVDCU()
		case v.ComputeUnits:
			cards[i].MinCores = max(card.MinCores, 1)
		}
	}
	return cards, err
}

// Describe returns a registered card as plugins see it when it is idle.
func (v *Vendor) Describe(c Card) *abi.Card {
	card := &abi.Card{
		Id: c.ID, Vendor: v.Word, Model: c.Type, Mode: c.Mode, Numa: c.NUMA,
		Slots: c.Slots, MemoryMib: int64(c.MemoryMiB), Cores: c.Cores, FullCores: 100, WholeOnly: c.Mode == ModeWhole,
		MinCores: c.MinCores, ShareAlone: c.ShareAlone,
	}
	if v.ComputeUnits {
		card.FullCores = c.Cores
	}
	return card
}

// DecodeCards reads a registration in either format. One bad entry spoils the whole.
func DecodeCards(value string) ([]Card, error) {
	var cards []Card
	var err error
	if value = strings.TrimSpace(value); strings.HasPrefix(value, "[") {
		err = json.Unmarshal([]byte(value), &cards)
	} else {
		cards, err = decodeLegacy(value)
	}
	if err != nil {
		return nil, err
	}
	if len(cards) > MaxCards {
		return nil, fmt.Errorf("it lists %d cards, but the limit is %d", len(cards), MaxCards)
	}
	seen := make(map[string]bool, len(cards))
	for i := range cards {
		card := &cards[i]
		switch {
		case card.ID == "" || strings.ContainsAny(card.ID, ",:;"):
			return nil, fmt.Errorf("card id %.80q is empty or has a comma, colon or semicolon", card.ID)
		case seen[card.ID]:
			return nil, fmt.Errorf("card %.80q is listed twice", card.ID)
		case min(card.Index, card.Slots, card.MemoryMiB, card.Cores, card.MinCores) < 0:
			return nil, fmt.Errorf("card %.80q has a negative index or amount", card.ID)
		}
		seen[card.ID] = true
		// A cluster has few models and modes, and tens of thousands of cards.
		card.Type, card.Mode = unique.Make(card.Type).Value(), unique.Make(cmp.Or(card.Mode, defaultMode)).Value()
	}
	return cards, nil
}

func decodeLegacy(value string) ([]Card, error) {
	if !strings.Contains(value, ":") {
		return nil, errors.New("it is neither a JSON array nor entries that end in a colon")
	}
	var cards []Card
	for entry := range strings.SplitSeq(value, ":") {
		if entry == "" {
			continue
		}
		fields := strings.Split(entry, ",")
		if len(fields) == 7 {
			fields = append(fields, "0", "")
		}
		if len(fields) != 9 {
			return nil, fmt.Errorf("entry %.80q has %d fields, not 7 or 9", entry, len(fields))
		}
		healthy, err := strconv.ParseBool(fields[6])
		number := func(i int) int32 {
			n, numberErr := strconv.ParseInt(fields[i], 10, 32)
			err = cmp.Or(err, numberErr)
			return int32(n)
		}
		cards = append(cards, Card{
			ID: fields[0], Slots: number(1), MemoryMiB: number(2), Cores: number(3), Type: fields[4],
			NUMA: number(5), Healthy: healthy, Index: number(7), Mode: fields[8],
		})
		if err != nil {
			return nil, fmt.Errorf("entry %.80q has a bad number or health", entry)
		}
	}
	return cards, nil
}

// EncodeCards writes a registration in the format that HAMi's scheduler reads for the vendor. It is never empty,
// since a count without a registration means a plain device plugin.
func (v *Vendor) EncodeCards(cards []Card) string {
	if v.Word != string(hal.DCU) {
		value, _ := json.Marshal(append([]Card{}, cards...)) // Cards always encode.
		return string(value)
	}
	entries := make([]string, len(cards))
	for i, c := range cards {
		entries[i] = fmt.Sprintf("%s,%d,%d,%d,%s,%d,%t,%d,%s", c.ID, c.Slots, c.MemoryMiB, c.Cores, typeCleaner.Replace(c.Type), c.NUMA, c.Healthy, c.Index, c.Mode)
	}
	return strings.Join(entries, ":") + ":"
}

// A Registration is what a node publishes about its devices.
type Registration struct {
	Annotations map[string]string
	// Slots is the amount of each vendor's count resource, which the kubelet advertises.
	Slots map[*Vendor]int64
}

// Register describes devices to the scheduler, with slots containers allowed on each; 0 means the vendor's default.
func (vs Vendors) Register(devices []hal.Device, slots int32) (Registration, error) {
	registration := Registration{Annotations: map[string]string{}, Slots: map[*Vendor]int64{}}
	cards := map[*Vendor][]Card{}
	for _, device := range devices {
		vendor := vs.Find(string(device.Vendor))
		if vendor == nil {
			return Registration{}, fmt.Errorf("device %s: vendor %s is not configured", device.ID, device.Vendor)
		}
		card := vendor.Card(device, slots)
		cards[vendor] = append(cards[vendor], card)
		if card.Healthy {
			registration.Slots[vendor] += int64(card.Slots)
		}
	}
	for vendor, cards := range cards {
		value, err := json.Marshal(cards)
		if err != nil {
			return Registration{}, err
		}
		registration.Annotations[vendor.RegisterKey] = string(value)
	}
	topology, err := EncodeTopology(devices)
	if topology != "" {
		registration.Annotations[TopologyKey] = topology
	}
	return registration, err
}

// Card returns a device's entry, with slots containers allowed on it; 0 means the vendor's default.
func (v *Vendor) Card(device hal.Device, slots int32) Card {
	card := Card{
		ID: device.ID, Index: int32(device.Index), Slots: cmp.Or(slots, v.Slots), Mode: v.Mode,
		MemoryMiB: int32(device.Memory.Value), Cores: 100, Type: device.Model, NUMA: int32(device.NUMA.Value),
		// A card whose size is unknown cannot be shared out.
		Healthy: device.Healthy && device.Memory.Known && (device.ComputeUnits.Known || !v.ComputeUnits),
	}
	if v.ComputeUnits {
		card.Cores = int32(device.ComputeUnits.Value)
		if group := device.MaskGroup(); group > 1 {
			card.MinCores = int32(group)
		}
	}
	if device.Vendor == hal.DCU {
		card = card.asVDCU()
	}
	// HAMi's scheduler recognises a card by the vendor's word in its type.
	if !strings.Contains(strings.ToUpper(card.Type), strings.ToUpper(v.Word)) {
		card.Type = v.Word + "-" + card.Type
	}
	return card
}
