package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestPeersHoldWhatTheirMembersDo(t *testing.T) {
	const siblings = 6 * manySiblings
	random, p := rand.New(rand.NewPCG(1, 2)), newPlugin()
	gpus := func(n int64) []*sdk.Amount { return amounts{gpu: n}.list() }
	// The first sibling has a child, which holds its pods.
	leaf := func(i int) string {
		if i == 0 {
			return "child"
		}
		return fmt.Sprint("q", i)
	}
	usage := func(i int) *sdk.Usage {
		used, waiting := 3+random.Int64N(2), 4*random.Int64N(2)
		return &sdk.Usage{Quota: leaf(i), Used: gpus(used), Request: gpus(used + waiting), SmallestWaiting: gpus(waiting / (2 + 2*random.Int64N(2)))}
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
