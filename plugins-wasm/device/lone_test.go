package main

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestALonePodGetsTheScoreAndCardOfASearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	randomPod := func() *sdk.Pod {
		request := &sdk.Request{Vendor: "NVIDIA", Count: max(1, random.Int32N(4)), MemoryMib: 1000 * random.Int64N(9), CorePercent: 10 * random.Int32N(11)}
		if request.MemoryMib == 0 {
			request.MemoryPercent = 100
		}
		return &sdk.Pod{CpuMilli: 1000 * random.Int64N(9), MemoryBytes: random.Int64N(1 << 34), Requests: []*sdk.Request{request}}
	}
	p, scored := newPlugin(), map[int32]int{}
	for round := range 20_000 {
		if round%100 == 0 {
			p.mix = newMix([]*sdk.Shape{{Pod: randomPod(), Count: 3}, {Pod: randomPod(), Count: 2}, {Pod: randomPod(), Count: 1}})
		}
		node := &sdk.Node{CpuMilli: 8000 + random.Int64N(64_000), MemoryBytes: 1<<34 + random.Int64N(1<<36)}
		for range 1 + random.IntN(8) {
			tenants := random.Int32N(2) * random.Int32N(5)
			node.Cards = append(node.Cards, &sdk.Card{
				Vendor: "NVIDIA", Numa: random.Int32N(int32(1 + round%2)), Slots: 4, MemoryMib: 16_000, Cores: 100, FullCores: 100,
				UsedSlots: tenants, UsedMemoryMib: 2000 * int64(tenants) * random.Int64N(3), UsedCores: 10 * tenants * random.Int32N(3),
			})
		}
		for range 5 {
			info, _ := p.admit(randomPod(), node)
			require.True(t, p.search.lone)
			score, best := p.search.scoreLone(info)
			done := best != nil
			count := p.search.needs[0].Count
			if fits := p.search.run(info) == ""; done || count == 1 {
				require.Equal(t, fits, done)
			}
			if done {
				require.Equal(t, p.search.nodeScore(), score)
				require.True(t, count > 1 || p.search.chosen[0] == int(best.position), "round %d", round)
				scored[count]++
			}
		}
	}
	require.Greater(t, min(scored[1], scored[2], scored[3]), 1000)
}
