package main

import (
	"cmp"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// evict closes gaps one after another. Each pod that it takes relieves all, which holds the throttles' gaps too.
func (c *cycle) evict(gaps, all []*gap) {
	for _, g := range filter(gaps, (*gap).open) {
		for _, i := range c.candidates(g) {
			if !g.open() || len(c.plan.Evictions) >= int(c.MaxEvictions) {
				break
			}
			if c.Pods[i].Refused {
				continue
			}
			// Unsigned, the pod's own grace period counts as the longest.
			soonest := slices.MinFunc(g.allowing(i), func(a, b *rule) int { return cmp.Compare(uint64(a.GraceSeconds), uint64(b.GraceSeconds)) })
			c.plan.Evictions = append(c.plan.Evictions, &sdk.QosEviction{Pod: uint32(i), Rule: soonest.position})
			c.evicted[i] = true
			c.relieve(all, i)
		}
	}
}
