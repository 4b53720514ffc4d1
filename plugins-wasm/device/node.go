package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// Milli is an amount of GPU in thousandths of a card. A share counts as the larger of its two fractions.
type Milli int32

const wholeCard Milli = 1000

// A kind is a class of cards on which every request comes to the same amounts.
type kind struct {
	id      int
	example *sdk.Card
}

type kindKey struct {
	vendor, model, mode        string
	memory                     int64
	cores, fullCores, minCores int32
	wholeOnly, shareAlone      bool
	variant                    uint32
}

// A card is a card's free amounts, which change as containers are placed on it.
type card struct {
	kind           *kind
	memory         int64
	cores          int32
	slots, tenants int32
	free           Milli
}

// like is ==, which Go compiles to a slow loop over bytes in Wasm.
func (c *card) like(other *card) bool {
	return c.memory == other.memory && c.cores == other.cores && c.slots == other.slots && c.tenants == other.tenants && c.kind == other.kind
}

func (c *card) measure() { c.free = c.kind.free(c.memory, c.cores, c.slots) }

// free returns the free part of a card that has so much left.
func (k *kind) free(memory int64, cores, slots int32) (free Milli) {
	total := k.example
	if slots > 0 && memory > 0 {
		free = Milli(memory * int64(wholeCard) / total.MemoryMib)
	}
	if total.Cores > 0 {
		free = min(free, Milli(int64(max(cores, 0))*int64(wholeCard)/int64(total.Cores)))
	}
	return free
}

// A state is what a node has free.
type state struct {
	cpu, memory int64
	cards       []card
}

// nodeInfo is what is worked out once about a node, whatever the pod.
type nodeInfo struct {
	*sdk.Node
	state
	// stock and links are filled in when first needed. links has a row for each card.
	stock stock
	links []uint8

	kinds []*kind
	// open holds the positions of the cards that could take any request at all.
	open []int
	// uneven is set if some pairs of cards are better connected than others. If not, usual is how all are.
	uneven bool
	usual  sdk.Link

	// waste is the policy's measure of the state, if wasteMix is the current mix.
	waste    float64
	wasteMix *mix
}

func (p *plugin) describe(node *sdk.Node) *nodeInfo {
	info := &nodeInfo{Node: node, state: state{
		cpu:    node.CpuMilli - node.UsedCpuMilli,
		memory: node.MemoryBytes - node.UsedMemoryBytes,
		cards:  make([]card, len(node.Cards)),
	}, open: make([]int, 0, len(node.Cards))}
	var last *kind
	for i, c := range node.Cards {
		free := &info.cards[i]
		if last == nil || !last.covers(c) {
			last = p.kindOf(c)
		}
		*free = card{
			kind: last, memory: c.MemoryMib - c.UsedMemoryMib, cores: c.Cores - c.UsedCores,
			slots: c.Slots - c.UsedSlots, tenants: c.UsedSlots,
		}
		if c.Unavailable != "" {
			free.slots = 0
		}
		free.measure()
		if !slices.Contains(info.kinds, free.kind) {
			info.kinds = append(info.kinds, free.kind)
		}
		if free.slots > 0 && (free.cores > 0 || c.Cores == 0) {
			info.open = append(info.open, i)
		}
	}
	if len(node.Cards) > 1 {
		info.usual = node.Link(1, 0)
	}
	for i := 2; i < len(node.Cards) && !info.uneven; i++ {
		for j := 0; j < i && !info.uneven; j++ {
			info.uneven = node.Link(i, j) != info.usual
		}
	}
	return info
}

// linksOf returns how card i is connected to each of the others.
func (n *nodeInfo) linksOf(i int) []uint8 {
	count := len(n.cards)
	if n.links == nil {
		n.links = make([]uint8, count*count)
	}
	// A row's own place says whether it has been filled.
	row := n.links[i*count:][:count]
	if row[i] == 0 {
		for j := range row {
			row[j] = uint8(n.Link(i, j))
		}
		row[i] = 1
	}
	return row
}

// covers is cheaper than hashing a card's strings.
func (k *kind) covers(c *sdk.Card) bool {
	e := k.example
	return e.MemoryMib == c.MemoryMib && e.Cores == c.Cores && e.FullCores == c.FullCores && e.WholeOnly == c.WholeOnly &&
		e.MinCores == c.MinCores && e.ShareAlone == c.ShareAlone && e.Variant == c.Variant && e.Model == c.Model && e.Vendor == c.Vendor && e.Mode == c.Mode
}

func (p *plugin) kindOf(c *sdk.Card) *kind {
	key := kindKey{c.Vendor, c.Model, c.Mode, c.MemoryMib, c.Cores, c.FullCores, c.MinCores, c.WholeOnly, c.ShareAlone, c.Variant}
	k := p.kinds[key]
	if k == nil {
		k = &kind{id: len(p.kinds), example: c}
		p.kinds[key] = k
	}
	return k
}
