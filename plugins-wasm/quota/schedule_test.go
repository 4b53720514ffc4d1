package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func (c *cluster) lacking(p *pod, without ...*pod) (resources []string) {
	used := amounts{}
	for _, other := range c.running() {
		if !slices.Contains(without, other) {
			used.add(other.Amounts)
		}
	}
	for _, a := range p.Amounts {
		if used[a.Resource]+a.Value > c.capacity[a.Resource] {
			resources = append(resources, a.Resource)
		}
	}
	return resources
}

func (c *cluster) fits(p *pod, without ...*pod) bool {
	return len(c.lacking(p, without...)) == 0 && c.admit(p, without...).Refusal == sdk.RefusalNone
}

// victims offers candidates, and returns the eligible and the chosen.
func (c *cluster) victims(eviction *sdk.Eviction, candidates []*pod) (eligible, chosen []*pod) {
	eviction.Candidates = records(candidates)
	victims := c.ask(&abi.QuotaQuery{Eviction: eviction}).Victims
	for _, i := range victims.Eligible {
		eligible = append(eligible, candidates[i])
	}
	for _, i := range victims.Chosen {
		chosen = append(chosen, candidates[i])
	}
	return eligible, chosen
}

func (c *cluster) revoke(quota string) (eligible, chosen []*pod) {
	return c.victims(&sdk.Eviction{Purpose: sdk.PurposeRevoke}, slices.DeleteFunc(c.running(), func(p *pod) bool { return p.Quota != quota }))
}

func (c *cluster) entitled(p *pod) bool {
	return c.ask(&abi.QuotaQuery{Eviction: &sdk.Eviction{Purpose: sdk.PurposeReclaim, Claim: &sdk.Claim{Pod: p.QuotaPod}}}).Victims.Entitled
}

// reclaim returns the fewest of the chosen victims that let a pod run, or none if they all would not.
func (c *cluster) reclaim(p *pod) []*pod {
	if !c.entitled(p) {
		return nil
	}
	_, victims := c.victims(&sdk.Eviction{
		Purpose: sdk.PurposeReclaim, Claim: &sdk.Claim{Pod: p.QuotaPod}, Lacking: c.lacking(p), Refused: c.admit(p).Refusal != sdk.RefusalNone,
	}, c.running())
	if !c.fits(p, victims...) {
		return nil
	}
	for i := len(victims) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(victims), i, i+1); c.fits(p, fewer...) {
			victims = fewer
		}
	}
	return victims
}

// evict replaces each pod with one that waits, as a Deployment would.
func (c *cluster) evict(victims []*pod) {
	c.remove(victims...)
	for _, victim := range victims {
		replacement := victim.CloneVT()
		replacement.StartTime = 0
		c.pods = append(c.pods, &pod{QuotaPod: replacement})
	}
}

// schedule tries each waiting pod once, and returns the pods that it evicted and whether any started.
func (c *cluster) schedule() (evicted []*pod, started bool) {
	for _, p := range slices.Clone(c.pods) {
		if p.running || p.unplaceable {
			continue
		}
		if !c.fits(p) {
			victims := c.reclaim(p)
			if len(victims) == 0 {
				continue
			}
			c.evict(victims)
			evicted = append(evicted, victims...)
		}
		c.start(p)
		started = true
	}
	return evicted, started
}

// settle schedules and revokes until nothing moves, and returns the pods that it evicted.
func (c *cluster) settle(t testing.TB) (evicted []*pod) {
	t.Helper()
	for range 100 {
		victims, moved := c.schedule()
		for _, name := range c.over() {
			if !moved {
				_, victims = c.revoke(name)
				c.evict(victims)
				moved = len(victims) > 0
			}
		}
		if evicted = append(evicted, victims...); !moved {
			return evicted
		}
	}
	require.FailNow(t, "pods are evicted for ever")
	return nil
}
