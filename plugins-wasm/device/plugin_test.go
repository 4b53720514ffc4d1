package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func configured(t *testing.T, config string) *plugin {
	t.Helper()
	p := newPlugin()
	require.NoError(t, p.Configure([]byte(config), &sdk.Manifest{}))
	return p
}

// cardWith returns a card of 1,000 MiB, so that MiB are Milli.
func cardWith(free int64) *sdk.Card {
	card := &sdk.Card{Vendor: "NVIDIA", Model: "NVIDIA A10", Slots: 10, MemoryMib: 1000, Cores: 100, FullCores: 100, UsedMemoryMib: 1000 - free}
	if free < 1000 {
		card.UsedSlots = 1
	}
	return card
}

func nodeWith(frees ...int64) *sdk.Node {
	node := &sdk.Node{CpuMilli: 128_000, MemoryBytes: 1 << 40}
	for _, free := range frees {
		node.Cards = append(node.Cards, cardWith(free))
	}
	return node
}

func share(milli int64) *sdk.Request {
	return &sdk.Request{Vendor: "NVIDIA", Count: 1, MemoryMib: milli}
}

func whole(count int32) *sdk.Request {
	return &sdk.Request{Vendor: "NVIDIA", Count: count, MemoryPercent: 100, CorePercent: 100}
}

func podWith(requests ...*sdk.Request) *sdk.Pod { return &sdk.Pod{Requests: requests} }

func annotated(pod *sdk.Pod, key, value string) *sdk.Pod {
	pod.Annotations = append(pod.Annotations, &sdk.Pair{Key: key, Value: value})
	return pod
}

func TestFGDsWorkedExample(t *testing.T) {
	p := configured(t, `{"policy":"fgd","mix":[
		{"pods":1,"vendor":"NVIDIA","cards":1,"cardMemoryMiB":500},
		{"pods":1,"vendor":"NVIDIA","cards":1,"cardCores":100}]}`)
	node := nodeWith(1000, 300)
	require.InDelta(t, 57, p.Score(podWith(share(300)), node).Value(), 0)
	require.Equal(t, []int{1}, p.Assign(podWith(share(300)), node))

	node.Cards[0].Id = "first"
	onFirst := share(300)
	onFirst.UseIds = []string{"first"}
	require.InDelta(t, 41, p.Score(podWith(onFirst), node).Value(), 0)
}

func TestFGDKeepsTheShapesThatCover95Percent(t *testing.T) {
	shape := func(count uint32, cpu, memory int64) *sdk.Shape {
		return &sdk.Shape{Count: count, Pod: &sdk.Pod{CpuMilli: cpu, MemoryBytes: memory}}
	}
	kept := fgd{}.typical([]*sdk.Shape{shape(4, 1, 0), shape(46, 3, 1), shape(46, 3, 2), shape(4, 2, 0)})
	require.Equal(t, []*sdk.Shape{shape(92, 3, 0), shape(4, 2, 0)}, kept)
}

func TestAShareThatTheNodeWouldRefuseGoesElsewhere(t *testing.T) {
	for _, policy := range []string{"pack", "fgd", "binpack"} {
		p, limited, mixed := configured(t, fmt.Sprintf(`{"policy":%q}`, policy)), nodeWith(1000, 1000), nodeWith(1000, 500, 1000)
		for _, card := range append(limited.Cards[:2:2], mixed.Cards[1]) {
			card.MinCores, card.ShareAlone = 8, true
		}
		asking := func(count, cores int32) *sdk.Pod {
			return podWith(&sdk.Request{Vendor: "NVIDIA", Count: count, MemoryMib: 500, CorePercent: cores})
		}
		require.Equal(t, sdk.Refuse("2/2 CardShareTooFewCores"), p.Score(asking(1, 7), limited))
		require.Equal(t, sdk.Refuse("2/2 CardShareNeedsSingleCard"), p.Score(asking(2, 8), limited))
		require.Len(t, p.Assign(asking(1, 8), limited), 1)
		require.Len(t, p.Assign(podWith(whole(2)), limited), 2)
		require.ElementsMatch(t, []int{0, 2}, p.Assign(asking(2, 8), mixed))
		require.NotContains(t, p.Assign(asking(1, 7), mixed), 1)
	}
}

func TestBestFit(t *testing.T) {
	p, node := configured(t, `{"policy":"bestfit"}`), nodeWith(1000, 600, 400, 100)
	pod := podWith(share(300))
	pod.CpuMilli = 64_000
	// floor(100 * (1 - (64000/128000 + 1800/8000) / 2))
	require.InDelta(t, 63, p.Score(pod, node).Value(), 0)
	require.Equal(t, []int{2}, p.Assign(pod, node))
}

func learning(t *testing.T, shapes ...*sdk.Shape) *plugin {
	t.Helper()
	p := configured(t, "")
	p.LearnMix(shapes)
	return p
}

func TestPackSavesASmallShareForTheGapThatOnlyItFills(t *testing.T) {
	shape := func(count uint32, milli int64) *sdk.Shape {
		return &sdk.Shape{Count: count, Pod: podWith(share(milli))}
	}
	// 470 and 470 make a card, as do 650 and 320. Best fit would spend the 320 on the smaller gap.
	p, node := learning(t, shape(600, 470), shape(300, 650), shape(300, 320)), nodeWith(530, 1000)
	require.Equal(t, []int{1}, p.Assign(podWith(share(320)), node))
	require.Equal(t, []int{0}, p.Assign(podWith(share(470)), node))
}

func TestPackLeavesCPUWhereCardsNeedIt(t *testing.T) {
	typical := podWith(whole(1))
	typical.CpuMilli = 16_000
	p, cpuOnly := learning(t, &sdk.Shape{Count: 10, Pod: typical}), &sdk.Pod{CpuMilli: 64_000}
	require.Greater(t, p.Score(cpuOnly, nodeWith(1000, 1000)).Value(), p.Score(cpuOnly, nodeWith(slices.Repeat([]int64{1000}, 8)...)).Value())
}

func TestPackKeepsWholeNodesForPodsThatWantThem(t *testing.T) {
	p := learning(t, &sdk.Shape{Count: 9, Pod: podWith(whole(1))}, &sdk.Shape{Count: 1, Pod: podWith(whole(4))})
	require.Greater(t, p.Score(podWith(whole(1)), nodeWith(0, 1000, 1000, 1000)).Value(), p.Score(podWith(whole(1)), nodeWith(1000, 1000, 1000, 1000)).Value())
}

func TestPricesApproachTheExactDual(t *testing.T) {
	// Nothing fits beside 0.8, and 0.5 goes in pairs.
	prices := pricesOf([]size{{cells / 2, 3}, {cells * 8 / 10, 1}})
	require.InDeltaSlice(t, []float64{0.5, 1}, prices, 0.03)
}

func TestWorthIsSaneForAnyMix(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var shapes []kindShape
		for range random.IntN(1 << random.IntN(9)) {
			shapes = append(shapes, kindShape{milli: Milli(1 + random.IntN(1000>>random.IntN(8))), count: 1, weight: 1 + random.Int64N(1<<random.IntN(14))})
		}
		worth := worthOfCells(shapes)
		for free := 1; free <= cells; free++ {
			require.True(t, worth[free] >= worth[free-1]-1e-6 && worth[free] <= 1000+1e-6, "%v at %d for %v", worth[free], free, shapes)
		}
	}
}

// fits tries every assignment of memory shares.
func fits(free []int64, requests []*sdk.Request) bool {
	if len(requests) == 0 {
		return true
	}
	r := requests[0]
	for set := range 1 << len(free) {
		after, count := slices.Clone(free), int32(0)
		for i := range free {
			if set>>i&1 == 1 {
				after[i], count = after[i]-r.MemoryMib, count+1
			}
		}
		ok := count == r.Count && slices.Min(after) >= 0
		if r.Transient {
			after = free
		}
		if ok && fits(after, requests[1:]) {
			return true
		}
	}
	return false
}

func TestNoPolicyRefusesAPodThatFits(t *testing.T) {
	for _, policy := range []string{"pack", "fgd", "bestfit", "binpack", "spread", "random"} {
		p, random, placed := configured(t, fmt.Sprintf(`{"policy":%q}`, policy)), rand.New(rand.NewPCG(3, 4)), 0
		for range 3000 {
			free := make([]int64, 1+random.IntN(4))
			for i := range free {
				free[i] = 100 * random.Int64N(11)
			}
			pod := podWith()
			for range 1 + random.IntN(4) {
				r := share(100 * (1 + random.Int64N(5)))
				r.Count, r.Transient = 1+random.Int32N(4)/3, random.IntN(6) == 0
				pod.Requests = append(pod.Requests, r)
			}
			node := nodeWith(free...)
			cards := p.Assign(pod, node)
			require.Equal(t, fits(free, pod.Requests), cards != nil, "%s: %v on %v", policy, pod.Requests, free)
			require.Equal(t, cards == nil, p.Score(pod, node).Reason() != "")
			for r := 0; len(cards) > 0; r++ {
				for _, i := range cards[:pod.Requests[r].Count] {
					require.GreaterOrEqual(t, free[i], pod.Requests[r].MemoryMib)
					if !pod.Requests[r].Transient {
						free[i] -= pod.Requests[r].MemoryMib
					}
				}
				cards, placed = cards[pod.Requests[r].Count:], placed+1
			}
		}
		require.Greater(t, placed, 1000)
	}
}

// hives returns a node whose cards are joined in groups, like two XGMI hives of four.
func hives(size int, frees ...int64) *sdk.Node {
	node := nodeWith(frees...)
	for i, card := range node.Cards {
		card.Links = make([]byte, len(frees))
		for j := range card.Links {
			if i != j && i/size == j/size {
				card.Links[j] = byte(sdk.LinkFabric)
			}
		}
	}
	return node
}

func TestTopology(t *testing.T) {
	p := configured(t, "")
	const idle = 1000
	require.Equal(t, []int{4, 5, 6, 7}, p.Assign(podWith(whole(4)), hives(4, idle, idle, 0, idle, idle, idle, idle, idle)), "one hive")
	require.Equal(t, []int{5}, p.Assign(podWith(whole(1)), hives(4, idle, idle, idle, idle, 0, idle, idle, idle)), "the broken hive")
	require.Equal(t, []int{6, 7}, p.Assign(podWith(whole(2)), hives(4, idle, idle, idle, idle, 0, 0, idle, idle)), "the pair, not the four")

	many := slices.Repeat([]int64{idle}, 32)
	many[3], many[9] = 0, 0
	require.Equal(t, []int{16, 17, 18, 19, 20, 21, 22, 23}, p.Assign(podWith(whole(8)), hives(8, many...)), "too many to try all sets")

	numa := nodeWith(idle, idle, idle)
	numa.Cards[1].Numa, numa.Cards[2].Numa = 1, 1
	require.Equal(t, []int{1, 2}, p.Assign(podWith(whole(2)), numa), "one NUMA node, with no links reported")

	split, together := hives(4, idle, idle, 0, 0, idle, idle, 0, 0), hives(4, 0, 0, 0, 0, idle, idle, idle, idle)
	require.Greater(t, p.Score(podWith(whole(4)), together).Value(), p.Score(podWith(whole(4)), split).Value(), "the node with a free hive")
	require.Greater(t, p.Score(podWith(whole(1)), split).Value(), p.Score(podWith(whole(1)), together).Value(), "and small pods leave it")
}

func TestHAMisScores(t *testing.T) {
	dcu := func(slots, cores int32, memory int64) *sdk.Card {
		return &sdk.Card{Vendor: "DCU", Model: "DCU-K100", Slots: 4, MemoryMib: 32768, Cores: 100, FullCores: 100, UsedSlots: slots, UsedCores: cores, UsedMemoryMib: memory}
	}
	busy, idle := &sdk.Node{Cards: []*sdk.Card{dcu(1, 20, 8192), dcu(2, 50, 16384)}}, &sdk.Node{Cards: []*sdk.Card{dcu(0, 0, 0), dcu(0, 0, 0)}}
	pod := func(key, value string) *sdk.Pod {
		return annotated(podWith(&sdk.Request{Vendor: "DCU", Count: 1, MemoryMib: 1024, CorePercent: 10}), key, value)
	}
	p := configured(t, "")
	require.Equal(t, []int{0}, p.Assign(pod(cardPolicyKey, "spread"), busy))
	require.Equal(t, []int{1}, p.Assign(pod(cardPolicyKey, "binpack"), busy))
	require.InDelta(t, 7, p.search.hami.cardLoad(&search{node: p.describe(busy), state: p.describe(busy).state}, 0), 1e-5)
	require.InDelta(t, 15, p.search.hami.cardLoad(&search{node: p.describe(busy), state: p.describe(busy).state}, 1), 1e-5)
	require.InDelta(t, 11, nodeLoad(busy), 1e-5)
	require.Greater(t, p.Score(pod(nodePolicyKey, "binpack"), busy).Value(), p.Score(pod(nodePolicyKey, "binpack"), idle).Value())
	require.Less(t, p.Score(pod(nodePolicyKey, "spread"), busy).Value(), p.Score(pod(nodePolicyKey, "spread"), idle).Value())
	require.Equal(t, "2/2 ExclusiveDeviceAllocateConflict", p.Score(pod(cardPolicyKey, "mutex"), busy).Reason())

	lopsided := &sdk.Node{Cards: []*sdk.Card{dcu(1, 80, 1024), dcu(1, 10, 16384)}}
	require.Equal(t, []int{0}, p.Assign(pod(cardPolicyKey, "binpack"), lopsided))
	require.Equal(t, []int{1}, p.Assign(annotated(pod(cardPolicyKey, "binpack"), weightsKey, "slot=0, core=0, memory=1"), lopsided))
}

func TestHAMisOrderOfCards(t *testing.T) {
	node := nodeWith(500, 1000, 500, 1000, 1000)
	node.Cards[2].Numa, node.Cards[3].Numa = 1, 1
	for _, test := range []struct {
		policy string
		bind   bool
		want   []int
	}{
		{"spread", false, []int{3, 4}},
		{"binpack", false, []int{2, 0}},
		{"binpack", true, []int{0, 4}},
		{"spread", true, []int{3, 2}},
		{"numa", false, []int{3, 2}},
		{"spread,numa", false, []int{3, 4}},
		{"numa,binpack", false, []int{2, 3}},
		{"binpack,numa", true, []int{2, 3}},
		{"mutex,spread", false, []int{4, 3}},
	} {
		request := share(100)
		request.Count, request.SameNuma = 2, test.bind
		require.Equal(t, test.want, configured(t, "").Assign(annotated(podWith(request), cardPolicyKey, test.policy), node), "%+v", test)
	}
}

func TestABudgetRulesOutLargeCards(t *testing.T) {
	node := nodeWith(1000, 1000, 1000)
	node.Cards[0].MemoryMib = 4000
	pod := podWith(whole(2))
	pod.Budgets = []*sdk.Budget{{Vendor: "NVIDIA", MemoryMib: 4500}}
	require.Equal(t, []int{1, 2}, configured(t, "").Assign(pod, node))
	pod.Budgets[0].MemoryMib = 1500
	require.Equal(t, "ResourceQuotaNotFit", configured(t, "").Score(pod, node).Reason())
}

func TestMistakesAreExplained(t *testing.T) {
	for config, want := range map[string]string{
		`{"policy":"fdg"}`:          `policy is "fdg"; write pack, fgd, bestfit, binpack, spread or random`,
		`{"polcy":"fgd"}`:           `unknown field "polcy"; did you mean "policy"?`,
		`{"nodePolicy":"pack"}`:     `the node policy is "pack"; write binpack or spread`,
		`{"mix":[{"cpuMilli":-1}]}`: "entry 1 of the mix has a negative amount",
	} {
		require.ErrorContains(t, newPlugin().Configure([]byte(config), &sdk.Manifest{}), want)
	}
	for _, test := range [][3]string{
		{nodePolicyKey, "binpak", `hami.io/node-scheduler-policy is "binpak"; write binpack or spread`},
		{cardPolicyKey, "numa,sprad", `has "sprad"; write binpack, spread,`},
		{weightsKey, "slot=1,core=1", "write slot=1,core=1,memory=1"},
		{weightsKey, "slot=0,core=0,memory=0", "not all 0"},
		{weightsKey, "slot=1,slot=1,core=1,memory=1", "write slot=1"},
	} {
		require.Contains(t, configured(t, "").Score(annotated(podWith(share(1)), test[0], test[1]), nodeWith(1000)).Reason(), test[2])
	}
}
