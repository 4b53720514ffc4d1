package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestPeersHoldWhatTheirMembersDo(t *testing.T) {
	// With a unit of 1 many siblings are the same. With the others hardly any two are.
	for _, unit := range []int64{1, 30, 1000, 1 << 33, unlimited / 4096} {
		t.Run(fmt.Sprint("unit ", unit), func(t *testing.T) { checkPeers(t, unit) })
	}
}

func checkPeers(t *testing.T, unit int64) {
	const siblings = 6 * manySiblings
	random, p := rand.New(rand.NewPCG(1, 2)), newPlugin()
	gpus := func(n int64) []*sdk.Amount { return amounts{gpu: n * unit}.list() }
	// The first sibling has a child, which holds its pods.
	leaf := func(i int) string {
		if i == 0 {
			return "child"
		}
		return fmt.Sprint("q", i)
	}
	usage := func(i int) *sdk.Usage {
		used, waiting := 3*unit+random.Int64N(2*unit), random.Int64N(2)*(1+random.Int64N(4*unit))
		return &sdk.Usage{
			Quota: leaf(i), Used: amounts{gpu: used}.list(), Request: amounts{gpu: used + waiting}.list(),
			Leaving: gpus(random.Int64N(8) / 7), SmallestWaiting: amounts{gpu: waiting / (1 + random.Int64N(4))}.list(),
		}
	}
	changes := &sdk.QuotaChanges{Capacity: &sdk.Capacity{Total: gpus(9 * siblings / 2)}}
	for i := range siblings {
		changes.Quotas = append(changes.Quotas, &sdk.Quota{Name: fmt.Sprint("q", i), Min: gpus(2), Max: gpus(99), Weight: gpus(1 + int64(i%3)), KeepsMin: i%5 == 0})
		changes.Usage = append(changes.Usage, usage(i))
	}
	changes.Quotas = append(changes.Quotas, &sdk.Quota{Name: "child", Parent: "q0", Max: gpus(99), Weight: gpus(1)})
	p.Update(changes)
	top, grouped := p.top("").share(gpu), 0
	check := func() {
		for l := range looks {
			got := p.heldWithin(top, l)
			var want wide
			for _, child := range top.children {
				want.add(p.held(child, l))
			}
			require.Equal(t, want, got)
		}
	}
	for step := range 1000 {
		update := &sdk.QuotaChanges{Usage: []*sdk.Usage{usage(random.IntN(siblings)), usage(0)}}
		if step%200 == 199 {
			update.Quotas = []*sdk.Quota{{Name: fmt.Sprint("new", step), Max: gpus(9), Weight: gpus(1)}}
		}
		if step%20 == 0 && step > 600 {
			update.Capacity = &sdk.Capacity{Total: gpus(4*siblings + random.Int64N(siblings/2))}
		}
		p.Update(update)
		p.suppose(&sdk.Claim{With: []*sdk.QuotaPod{{Quota: leaf(random.IntN(siblings)), Amounts: gpus(3)}}})
		check()
		p.forget()
		check()
		if top.division.peers != nil {
			grouped++
		}
	}
	require.Greater(t, grouped, 900)
}
