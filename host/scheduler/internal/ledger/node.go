package ledger

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Node is a node at one moment. It is never changed, and is always added up afresh from its pods.
type Node struct {
	// Object may be older than the API's, except in its labels, annotations, taints and allocatable amounts.
	Object                        *corev1.Node
	CPUMilli, MemoryBytes         int64
	UsedCPUMilli, UsedMemoryBytes int64
	Cards                         []*abi.Card
	Pods                          []*Pod

	hardware *hardware
	// closed lists the models that Closing has been given.
	closed []string
}

// EmptyNode reads a node that holds no pods and need not exist.
func EmptyNode(vendors hami.Vendors, object *corev1.Node) *Node {
	return newNode(object, readHardware(vendors, object, true, nil), nil)
}

func newNode(object *corev1.Node, hardware *hardware, pods []*Pod) *Node {
	n := &Node{
		Object: object, hardware: hardware, Pods: pods, Cards: slices.Clone(hardware.cards),
		CPUMilli: object.Status.Allocatable.Cpu().MilliValue(), MemoryBytes: object.Status.Allocatable.Memory().Value(),
	}
	var unnamed []holding
	for _, pod := range pods {
		n.UsedCPUMilli += pod.CPUMilli
		n.UsedMemoryBytes += pod.MemoryBytes
		for _, h := range pod.holdings(hardware) {
			if h.id == "" {
				unnamed = append(unnamed, h)
			} else if i := n.Find(h.vendor, h.id); i >= 0 {
				n.charge(i, h.most)
				continue
			}
			// It may have any of the cards that a driver now lists under other names.
			if len(hardware.devices) > 0 {
				n.withhold(reasonOldHolders, func(card *abi.Card) bool { return card.Variant != 0 && card.Vendor == h.vendor })
			}
		}
	}
	n.chargeClaims()
	// Nobody recorded which cards these pods have, so as many idle ones are set aside, from the last.
	for _, h := range unnamed {
		for i, left := len(n.Cards)-1, h.most.Slots; i >= 0 && left > 0; i-- {
			if card := n.Cards[i]; card.Vendor == h.vendor && card.UsedSlots == 0 && card.Unavailable == "" {
				n.charge(i, Use{1, card.Cores, card.MemoryMib})
				left--
			}
		}
	}
	return n
}

func (n *Node) charge(i int, u Use) {
	if n.Cards[i] == n.hardware.cards[i] {
		own := *n.Cards[i]
		n.Cards[i] = &own
	}
	card := n.Cards[i]
	u = u.plus(useOf(card))
	card.UsedSlots, card.UsedCores, card.UsedMemoryMib = u.Slots, u.Cores, u.MemoryMiB
}

func useOf(card *abi.Card) Use { return Use{card.UsedSlots, card.UsedCores, card.UsedMemoryMib} }

// Find returns the position of a card, or -1.
func (n *Node) Find(vendor, id string) int {
	return slices.IndexFunc(n.Cards, func(c *abi.Card) bool { return c.Id == id && c.Vendor == vendor })
}

// Index returns the registered index of the card at position i.
func (n *Node) Index(i int) int32 { return n.hardware.indices[i] }

// With returns the node as it would be with other pods.
func (n *Node) With(pods []*Pod) *Node { return newNode(n.Object, n.hardware, pods).Closing(n.closed) }

// SameWhenEmpty returns true only if the two differ in nothing but their pods.
func (n *Node) SameWhenEmpty(other *Node) bool {
	return n.Object == other.Object && n.hardware == other.hardware
}

// Without returns the node as it would be with some pods gone.
func (n *Node) Without(gone func(*Pod) bool) *Node {
	return n.With(slices.DeleteFunc(slices.Clone(n.Pods), gone))
}

// CardsOf returns the positions of the named cards that a pod holds.
func (n *Node) CardsOf(pod *Pod) []int {
	var positions []int
	for _, h := range pod.holdings(n.hardware) {
		if i := n.Find(h.vendor, h.id); h.id != "" && i >= 0 {
			positions = append(positions, i)
		}
	}
	for _, claim := range pod.Claims {
		for _, share := range claim.Shares {
			if i := slices.IndexFunc(n.Cards, func(c *abi.Card) bool { return c.Id == share.ID }); i >= 0 && !slices.Contains(positions, i) {
				positions = append(positions, i)
			}
		}
	}
	return positions
}

// MayFit is a quick test that a pod could fit. It errs only by saying yes.
func (n *Node) MayFit(pod *Pod) bool {
	return pod.CPUMilli <= max(0, n.CPUMilli-n.UsedCPUMilli) && pod.MemoryBytes <= max(0, n.MemoryBytes-n.UsedMemoryBytes) &&
		n.mayServe(pod, n.Cards)
}

// mayServe is MayVerify for any of a pod's sets of requests.
func (n *Node) mayServe(pod *Pod, cards []*abi.Card) bool {
	return (pod.Node == "" || pod.Node == n.Object.Name) && (MayVerify(pod.Shape(), cards) || pod.Else != nil && n.mayServe(pod.Else, cards))
}

// MayHold returns how many of a pod could fit at most, up to a limit.
func (n *Node) MayHold(pod *Pod, limit int64) int64 {
	if pod == nil || pod.Node != "" && pod.Node != n.Object.Name {
		return 0
	}
	times := func(free, each int64) int64 {
		if each == 0 {
			return limit
		}
		return min(max(0, free)/each, limit)
	}
	most := min(times(n.CPUMilli-n.UsedCPUMilli, pod.CPUMilli), times(n.MemoryBytes-n.UsedMemoryBytes, pod.MemoryBytes))
	for _, request := range pod.Requests {
		var shares int64
		for _, card := range n.Cards {
			if objection(request.Request, card, Use{}) == "" {
				shares += max(1, min(times(card.MemoryMib-card.UsedMemoryMib, request.MemoryOn(card)),
					times(int64(card.Cores-card.UsedCores), int64(request.CoresOn(card)))))
			}
		}
		most = min(most, times(shares, int64(request.Count)))
	}
	return min(limit, most+n.MayHold(pod.Else, limit))
}

// MayVerify returns false only if Allocate would refuse every choice among the cards.
func MayVerify(pod *abi.Pod, cards []*abi.Card) bool {
	for _, request := range pod.Requests {
		missing := request.Count
		for i := 0; i < len(cards) && missing > 0; i++ {
			if objection(request, cards[i], Use{}) == "" {
				missing--
			}
		}
		if missing > 0 {
			return false
		}
	}
	return true
}

// Allocate verifies a plugin's choice of cards, given as in abi.Assignment, and works out the amounts.
func (n *Node) Allocate(pod *Pod, positions []uint32) (hami.Allocation, error) {
	wanted := 0
	for _, request := range pod.Requests {
		wanted += int(request.Count)
	}
	if len(positions) != wanted {
		return nil, fmt.Errorf("it named %d cards for a pod that asks for %d", len(positions), wanted)
	}
	allocation := make(hami.Allocation, len(pod.Requests))
	taken := make([]peak, len(n.Cards))
	for r, request := range pod.Requests {
		own := positions[:request.Count]
		positions = positions[request.Count:]
		for k, i := range own {
			if i >= uint32(len(n.Cards)) {
				return nil, fmt.Errorf("it named card %d, but node %s has %d cards", i, n.Object.Name, len(n.Cards))
			}
			card := n.Cards[i]
			problem := objection(request.Request, card, taken[i].lasting)
			switch {
			case slices.Contains(own[:k], i):
				problem = "is named twice for one container"
			case request.SameNuma && card.Numa != n.Cards[own[0]].Numa:
				problem = "is on another NUMA node than the first"
			}
			if problem != "" {
				return nil, fmt.Errorf("it named card %d of node %s, which %s", i, n.Object.Name, problem)
			}
			share := request.ShareOf(card)
			taken[i].add(Use{1, share.Cores, share.MemoryMiB}, request.Transient)
			if card.Id != "" {
				allocation[r] = append(allocation[r], share)
			}
		}
	}
	return allocation, nil
}

// objection says why a card cannot take a request on top of extra, or returns "".
func objection(request *abi.Request, card *abi.Card, extra Use) string {
	if extra != (Use{}) {
		fuller, used := *card, useOf(card).plus(extra)
		fuller.UsedSlots, fuller.UsedCores, fuller.UsedMemoryMib = used.Slots, used.Cores, used.MemoryMiB
		return request.Objection(&fuller)
	}
	return request.Objection(card)
}
