package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// The pod annotations with which HAMi's users choose a policy.
const (
	nodePolicyKey = "hami.io/node-scheduler-policy"
	cardPolicyKey = "hami.io/gpu-scheduler-policy"
	weightsKey    = "hami.io/device-scoring-weights"
)

const (
	binpack = "binpack"
	spread  = "spread"
	numa    = "numa"
)

type weights struct{ slot, core, memory float32 }

// A hamiPolicy replaces the configured policy's choice of node, of cards, or both.
type hamiPolicy struct {
	node string
	// keys are the card policy's sort keys. Only a bare word that is not "numa" leaves chained unset.
	keys                          []string
	chained, mutex, topologyAware bool
	weights                       weights
}

func (h *hamiPolicy) override(pod *sdk.Pod) error {
	return cmp.Or(
		h.setNode(nodePolicyKey, pod.Annotation(nodePolicyKey)),
		h.setCard(cardPolicyKey, pod.Annotation(cardPolicyKey)),
		h.setWeights(pod.Annotation(weightsKey)))
}

func (h *hamiPolicy) setNode(source, value string) error {
	switch value = strings.TrimSpace(value); value {
	case "":
	case binpack, spread:
		h.node = value
	default:
		return fmt.Errorf("%s is %.40q; write binpack or spread", source, value)
	}
	return nil
}

func (h *hamiPolicy) setCard(source, value string) error {
	if value = strings.TrimSpace(value); value == "" {
		return nil
	}
	h.keys, h.mutex, h.topologyAware = nil, false, false
	h.chained = value == numa || strings.Contains(value, ",")
	for word := range strings.SplitSeq(value, ",") {
		switch word = strings.TrimSpace(word); word {
		case "":
		case binpack, spread, numa:
			h.keys = append(h.keys, word)
		case "mutex":
			h.mutex = true
		case "topology-aware":
			h.topologyAware = true
		default:
			return fmt.Errorf("%s has %.40q; write binpack, spread, numa, mutex or topology-aware, or a comma list of them", source, word)
		}
	}
	if len(h.keys) == 0 && (h.chained || h.mutex) {
		h.keys = []string{spread}
	}
	return nil
}

func (h *hamiPolicy) setWeights(value string) error {
	if strings.TrimSpace(value) == "" {
		return nil
	}
	h.weights = weights{}
	unset := map[string]*float32{"slot": &h.weights.slot, "core": &h.weights.core, "memory": &h.weights.memory}
	valid := true
	for item := range strings.SplitSeq(value, ",") {
		name, number, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		weight, err := strconv.ParseUint(strings.TrimSpace(number), 10, 31)
		if valid = valid && err == nil && unset[name] != nil; valid {
			*unset[name] = float32(weight)
			delete(unset, name)
		}
	}
	if !valid || len(unset) > 0 || h.weights == (weights{}) {
		return fmt.Errorf("%s is %.40q; write slot=1,core=1,memory=1, with whole numbers that are not all 0", weightsKey, value)
	}
	return nil
}

func (h *hamiPolicy) ordersCards() bool { return len(h.keys) > 0 }

// load is HAMi's measure of how full something is.
type load struct{ usedSlots, slots, usedCores, cores, usedMemory, memory float32 }

func (l *load) add(c *sdk.Card, usedSlots, usedCores int32, usedMemory int64) {
	l.usedSlots, l.slots = l.usedSlots+float32(usedSlots), l.slots+float32(c.Slots)
	l.usedCores, l.cores = l.usedCores+float32(usedCores), l.cores+float32(c.Cores)
	l.usedMemory, l.memory = l.usedMemory+float32(usedMemory), l.memory+float32(c.MemoryMib)
}

func (l *load) score(w weights) float32 {
	if l.slots == 0 || l.cores == 0 || l.memory == 0 {
		return 0
	}
	return 10 * (w.slot*l.usedSlots/l.slots + w.core*l.usedCores/l.cores + w.memory*l.usedMemory/l.memory)
}

func nodeLoad(node *sdk.Node) float32 {
	var l load
	for _, c := range node.Cards {
		l.add(c, c.UsedSlots, c.UsedCores, c.UsedMemoryMib)
	}
	return l.score(weights{1, 1, 1})
}

// nodeScore stretches HAMi's 0 to 30 over the usual 0 to 100.
func (h *hamiPolicy) nodeScore(node *sdk.Node) float64 {
	score := float64(nodeLoad(node)) * 100 / 30
	if h.node == spread {
		return 100 - score
	}
	return score
}

func (h *hamiPolicy) cardLoad(s *search, i int) float32 {
	total, free := s.node.Cards[i], &s.cards[i]
	var l load
	l.add(total, free.tenants, total.Cores-free.cores, total.MemoryMib-free.memory)
	return l.score(h.weights)
}

func (h *hamiPolicy) order(s *search, n *need, cards []int) {
	slices.SortFunc(cards, func(i, j int) int {
		higherNUMA := cmp.Compare(s.node.Cards[j].Numa, s.node.Cards[i].Numa)
		if n.SameNuma && higherNUMA != 0 {
			if !h.chained && h.keys[0] == binpack {
				return -higherNUMA
			}
			return higherNUMA
		}
		emptier := cmp.Compare(h.cardLoad(s, i), h.cardLoad(s, j))
		order := 0
		for _, key := range h.keys {
			switch key {
			case binpack:
				order = cmp.Or(order, -emptier)
			case spread:
				order = cmp.Or(order, emptier)
			case numa:
				order = cmp.Or(order, higherNUMA)
			}
		}
		if !h.chained {
			order = cmp.Or(order, higherNUMA)
		}
		return cmp.Or(order, j-i)
	})
}
