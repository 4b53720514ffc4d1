package check

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	sampleNodes = 64
	// mostValues leaves a sample node for each value.
	mostValues = 40
)

// usualValues are what labels hold, by design or by mistake.
var usualValues = []string{"0", "1", "20", "50", "100", "2.5", "-1", "9223372036854775807", "NaN", "true", "false", "", "team-a", "team-b"}

// pairs gives the nth object a value, or none, for each key.
func (s *session) pairs(keys []string, n int) (pairs []*abi.Pair) {
	for k, key := range keys {
		if i := (n + k) % (len(s.values) + 1); i < len(s.values) {
			pairs = append(pairs, &abi.Pair{Key: key, Value: s.values[i]})
		}
	}
	return pairs
}

func describe(what string, pairs ...[]*abi.Pair) string {
	var parts []string
	for _, pair := range slices.Concat(pairs...) {
		parts = append(parts, fmt.Sprintf("%.64q=%.64q", pair.Key, pair.Value))
	}
	if parts == nil {
		return what
	}
	return what + " with " + strings.Join(parts[:min(len(parts), 4)], ", ")
}

func shapes() []*abi.Pod {
	share := func(vendor string, count int32, memoryMiB int64, cores int32) *abi.Request {
		return &abi.Request{Vendor: vendor, Count: count, MemoryMib: memoryMiB, CorePercent: cores}
	}
	whole := func(count int32) *abi.Request {
		return &abi.Request{Vendor: "NVIDIA", Count: count, MemoryPercent: 100, CorePercent: 100}
	}
	setUp, paired, choosy := whole(1), share("NVIDIA", 2, 8192, 20), share("NVIDIA", 1, 1024, 0)
	setUp.Transient, paired.SameNuma, choosy.UseModels = true, true, []string{"t4"}
	pod := func(name string, requests ...*abi.Request) *abi.Pod {
		return &abi.Pod{Name: name, CpuMilli: 2000, MemoryBytes: 8 << 30, Requests: requests}
	}
	limited := pod("within-a-budget", whole(1))
	limited.Budgets = []*abi.Budget{{Vendor: "NVIDIA", MemoryMib: 20_000}}
	return []*abi.Pod{
		pod("small-share", share("NVIDIA", 1, 4096, 10)), pod("whole-card", whole(1)), pod("eight-cards", whole(8)),
		pod("amd-share", share("AMD", 1, 16384, 25)), pod("dcu-share", share("DCU", 1, 8192, 50)),
		pod("two-containers", share("NVIDIA", 1, 9000, 60), share("NVIDIA", 1, 9000, 60)),
		pod("init-container", setUp, share("NVIDIA", 1, 4096, 10)), pod("same-numa", paired), pod("t4-only", choosy),
		limited, pod("no-card"), {Name: "asks-nothing"},
	}
}

// claims returns pods that may have cards of DRA drivers, where they take more than their plain amounts say.
func claims() []*abi.Pod {
	pod := func(name string, claimed bool, grants ...*abi.Grant) *abi.Pod {
		return &abi.Pod{Name: name, Requests: []*abi.Request{{Vendor: "NVIDIA", Count: 1, MemoryMib: 4096, Claimed: claimed, Grants: grants}}}
	}
	shared, whole := &abi.Grant{Variant: 1, MemoryMib: 40960, Cores: 30}, &abi.Grant{Variant: 3, MemoryMib: 15360, Cores: 100}
	return []*abi.Pod{pod("claim", true, shared), pod("claim-of-two-variants", true, shared, whole), pod("share-or-claim", false, shared)}
}

// pods has each value twice, and each shape also with no value, since a plugin may refuse all that it is given.
func (s *session) pods() []*abi.Pod {
	shapes := shapes()
	if s.Manifest.Claims {
		shapes = append(shapes, claims()...)
	}
	pods := make([]*abi.Pod, len(shapes)+2*(len(s.values)+1))
	for i := range pods {
		pod := shapes[i%len(shapes)].CloneVT()
		pod.Name, pod.Namespace, pod.Priority = fmt.Sprintf("%s-%d", pod.Name, i), []string{"default", "team-a"}[i%2], int32(i%5-1)*1000
		if n := i - len(shapes); n >= 0 {
			pod.Labels, pod.Annotations = s.pairs(s.Manifest.PodLabels, n), s.pairs(s.Manifest.PodAnnotations, n)
		}
		if !s.IsDevice() {
			pod.Budgets = nil
		}
		pods[i] = pod
	}
	return pods
}

func nodeName(i int) string { return fmt.Sprintf("node-%d", i) }

// nodes runs from idle to full, and includes ones without cards, with sick cards, and with cards that cannot be shared.
func (s *session) nodes() []*abi.Node {
	kinds := []struct {
		cards int
		card  abi.Card
	}{
		{8, abi.Card{Vendor: "NVIDIA", Model: "NVIDIA A100-SXM4-80GB", Slots: 10, MemoryMib: 81920, Cores: 100, Mode: "hami-core"}},
		{4, abi.Card{Vendor: "NVIDIA", Model: "Tesla T4", Slots: 10, MemoryMib: 15360, Cores: 100, Mode: "hami-core"}},
		{2, abi.Card{Vendor: "NVIDIA", Slots: 1, MemoryMib: 15360, Cores: 100, WholeOnly: true}},
		{8, abi.Card{Vendor: "AMD", Model: "AMD Instinct MI300X", Slots: 10, MemoryMib: 196592, Cores: 304}},
		{4, abi.Card{Vendor: "DCU", Model: "K100_AI", Slots: 4, MemoryMib: 65520, Cores: 100}},
		{1, abi.Card{Vendor: "NVIDIA", Model: "NVIDIA A10", Slots: 10, MemoryMib: 23028, Cores: 100, Mode: "hami-core"}},
		{},
	}
	random, nodes := rand.New(rand.NewPCG(1, 1)), make([]*abi.Node, sampleNodes)
	for i := range nodes {
		kind, load := kinds[i%len(kinds)], int64(i*100/(sampleNodes-1))
		nodes[i] = &abi.Node{Name: nodeName(i), CpuMilli: 64_000, UsedCpuMilli: 640 * load, MemoryBytes: 400 << 30, UsedMemoryBytes: 4 * load << 30}
		if n := i - len(kinds); n >= 0 {
			nodes[i].Labels, nodes[i].Annotations = s.pairs(s.Manifest.NodeLabels, n), s.pairs(s.Manifest.NodeAnnotations, n)
		}
		for c := range kind.cards {
			card := kind.card
			card.Id, card.FullCores, card.Numa = fmt.Sprintf("card-%d-%d", i, c), card.Cores, int32(2*c/kind.cards)
			if s.Manifest.Claims && i/len(kinds)%2 == 1 {
				card.Variant = uint32(1 + i%len(kinds))
			}
			if random.Int64N(100) < load {
				card.UsedSlots = 1 + random.Int32N(card.Slots)
				card.UsedMemoryMib, card.UsedCores = card.MemoryMib*int64(card.UsedSlots)/int64(card.Slots), card.Cores*card.UsedSlots/card.Slots
			}
			if random.IntN(20) == 0 {
				card.Unavailable = "CardNotHealth"
			}
			if kind.cards == 8 {
				card.Links = slices.Repeat([]byte{byte(abi.Link_LINK_FABRIC)}, kind.cards)
			}
			nodes[i].Cards = append(nodes[i].Cards, &card)
		}
	}
	return nodes
}
