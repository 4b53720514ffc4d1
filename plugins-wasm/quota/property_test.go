package main

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A drift changes a cluster at random.
type drift struct {
	*cluster
	*rand.Rand
	config config
	json   string
	// unit is how large amounts are: cards, bytes, or so much that sums overflow.
	unit  int64
	names int
}

func newDrift(seed uint64, start func(config string) keeper) *drift {
	d := &drift{Rand: rand.New(rand.NewPCG(seed, 0))}
	d.unit = []int64{1, 1, 1 << 33, unlimited / 16}[seed%4]
	d.config = config{EnableMinQuotaScale: d.IntN(4) > 0, GuaranteeUsage: d.IntN(4) == 0, EnableCheckParentQuota: d.IntN(3) == 0}
	d.json = fmt.Sprintf(`{"enableMinQuotaScale":%v,"guaranteeUsage":%v,"enableCheckParentQuota":%v}`,
		d.config.EnableMinQuotaScale, d.config.GuaranteeUsage, d.config.EnableCheckParentQuota)
	d.cluster = newCluster(start(d.json), d.amounts(16), defaultQuota())
	return d
}

func (d *drift) amounts(most int64) amounts {
	a := amounts{}
	for _, resource := range []string{cpu, gpu} {
		if d.IntN(10) > 0 {
			a[resource] = d.Int64N(most*d.unit) + d.Int64N(2)
		}
	}
	return a
}

// settings makes up a quota whose parent is among the first so many.
func (d *drift) settings(name string, parents int) *sdk.Quota {
	q := newQuota(name, d.amounts(4), d.amounts(16))
	q.Parent, q.KeepsMin = d.quotas[d.IntN(parents)].Name, d.IntN(6) == 0
	if q.Parent == "default" || d.IntN(3) == 0 {
		q.Parent = ""
	}
	if d.IntN(3) == 0 {
		q.Weight = d.amounts(3).list()
	}
	return q
}

func (d *drift) step() {
	i, changes := d.IntN(len(d.quotas)), &sdk.QuotaChanges{}
	name := d.quotas[i].Name
	switch n := d.IntN(20); {
	case n < 3:
		d.names++
		changes.Quotas = append(changes.Quotas, d.settings(fmt.Sprint(d.IntN(10), "-", d.names), len(d.quotas)))
		d.quotas = append(d.quotas, changes.Quotas...)
	case n < 5 && i > 0:
		d.quotas[i] = d.settings(name, i)
		changes.Quotas = d.quotas[i : i+1]
	case n < 6 && i > 0:
		changes.Removed, d.quotas = []string{name}, slices.Delete(d.quotas, i, i+1)
		d.pods = slices.DeleteFunc(d.pods, func(p *pod) bool { return p.Quota == name })
		delete(d.statuses, name)
		for _, child := range d.quotas {
			if child.Parent == name {
				child.Parent, changes.Quotas = "", append(changes.Quotas, child)
			}
		}
	case n < 7:
		d.resize(d.amounts(16))
	case n < 10 && len(d.pods) > 0:
		d.remove(d.pods[d.IntN(len(d.pods))])
	case n < 13 && len(d.pods) > 0:
		p := d.pods[d.IntN(len(d.pods))]
		p.running, p.Leaving = true, p.running
	case i > 0 || d.IntN(4) == 0:
		d.submit(name, d.amounts(4)).NonPreemptible = d.IntN(8) == 0
	}
	d.change(changes)
}

// answers returns all that a keeper says of one waiting pod.
func answers(c *cluster, p *pod) *abi.Answer {
	claim := &sdk.Claim{Pod: p.QuotaPod, Without: records(c.running()[:len(c.running())/3])}
	return c.ask(&abi.QuotaQuery{
		Claims:   []*sdk.Claim{claim, {Pod: p.QuotaPod}},
		Eviction: &sdk.Eviction{Purpose: sdk.PurposeReclaim, Claim: claim, Candidates: records(c.running()), Lacking: []string{gpu}},
	})
}

func TestIncrementalAnswersEqualFreshOnes(t *testing.T) {
	for seed := range uint64(120) {
		d := newDrift(seed, func(config string) keeper { return native(t, config) })
		for step := range 100 {
			d.step()
			// Most steps bring only one path up to date, so that stale caches would show.
			if len(d.pods) > 0 {
				if p := d.pods[d.IntN(len(d.pods))]; !p.running {
					require.Equal(t, answers(d.rebuiltOn(native(t, d.json)), p), answers(d.cluster, p), "seed %d, step %d", seed, step)
				}
			}
			if d.IntN(8) == 0 {
				require.Equal(t, d.rebuiltOn(native(t, d.json)).report(), d.report(), "seed %d, step %d", seed, step)
			}
		}
	}
}

func TestARebuiltModuleGivesTheSameFigures(t *testing.T) {
	for seed := range uint64(4) {
		d := newDrift(seed, func(string) keeper { return inWasm(t, "") })
		for range 150 {
			d.step()
			d.report()
		}
		require.Greater(t, len(d.statuses), 5)
		require.Equal(t, d.statuses, d.rebuiltOn(inWasm(t, "")).report(), "seed %d", seed)
		require.Equal(t, d.statuses, d.rebuiltOn(native(t, "")).report(), "seed %d", seed)
	}
}

func TestRuntimesKeepTheirBoundsAndEqualANaiveCalculation(t *testing.T) {
	for seed := range uint64(200) {
		d := newDrift(seed, func(config string) keeper { return native(t, config) })
		for step := range 100 {
			if d.step(); step%5 > 0 {
				continue
			}
			for _, resource := range []string{cpu, gpu} {
				n := naive{cluster: d.cluster, config: d.config, resource: resource}
				require.Equal(t, n.runtimes(), d.runtimes(resource), "seed %d, step %d", seed, step)
				checkBounds(t, n)
			}
		}
	}
}

func TestCohortsGetWhatTheirMembersWould(t *testing.T) {
	grouped := 0
	for seed := range uint64(12) {
		random, unit, p := rand.New(rand.NewPCG(seed, 2)), []int64{1, 1, 1000, unlimited / 512}[seed%4], newPlugin()
		quotas := []*sdk.Quota{defaultQuota()}
		// Few weights fill several blocks. Many make cohorts of one.
		siblings, weights := int64(2*cohortSize+random.IntN(cohortSize)), []int64{2, 2, 3, 5, 14}[seed%5]
		for i := range siblings {
			weight := random.Int64N(weights) * []int64{1, 3, unlimited / 16}[seed%3]
			if seed > 8 {
				weight += i
			}
			quotas = append(quotas, gpuQuota(fmt.Sprint(random.IntN(100), "-", i), random.Int64N(2*unit), 9*unit, weighing(gpus(weight))))
		}
		c := newCluster(p.answer, gpus(siblings*unit), quotas...)
		// The cluster would send every quota's usage each time, which is slow.
		tell := func(changed *pod) { p.Update(&sdk.QuotaChanges{Usage: []*sdk.Usage{usageOf(changed.Quota, c.pods)}}) }
		submit := func(pods int64) {
			for range pods {
				tell(c.submit(quotas[1+random.Int64N(siblings)].Name, gpus(1+random.Int64N(4*unit))))
			}
		}
		submit(siblings)
		for step := range 80 {
			submit(1 + random.Int64N(3))
			switch n := random.IntN(80); {
			case n == 0:
				c.change(&sdk.QuotaChanges{Quotas: quotas[1:2]})
			case n < 4:
				c.resize(gpus(siblings*unit + random.Int64N(siblings*unit/3)))
			case n < 60:
				ended := c.pods[random.IntN(len(c.pods))]
				c.remove(ended)
				tell(ended)
			}
			runtimes := amounts{}
			for _, s := range p.top("").share(gpu).children {
				runtimes[s.quota.name] = p.runtime(s)
			}
			if p.top("").share(gpu).division.cohorts != nil && step%8 == 0 {
				grouped++
				require.Equal(t, naive{cluster: c, config: p.config, resource: gpu}.runtimes(), runtimes, "seed %d, step %d", seed, step)
			}
		}
	}
	require.Greater(t, grouped, 50, "the seeds test too little")
}

// checkBounds reads only the plugin's own figures.
func checkBounds(t *testing.T, n naive) {
	t.Helper()
	for _, parent := range append([]*sdk.Quota{{}}, n.quotas[1:]...) {
		has, limited := n.capacity[n.resource], true
		if parent.Name != "" {
			has, limited = sdk.AmountOf(n.statuses[parent.Name].Runtime, n.resource)
		}
		given, floors := new(big.Int), new(big.Int)
		for _, child := range n.children(parent.Name) {
			status := n.statuses[child.Name]
			runtime := valueOf(status.Runtime, n.resource)
			require.LessOrEqual(t, runtime, valueOf(child.Max, n.resource))
			given.Add(given, big.NewInt(runtime))
			floors.Add(floors, big.NewInt(min(runtime, max(valueOf(status.ScaledMin, n.resource), valueOf(status.Guaranteed, n.resource)))))
		}
		require.True(t, !limited || given.Cmp(big.NewInt(has)) <= 0 || given.Cmp(floors) == 0, "%q has %d, and its children got %d", parent.Name, has, given)
	}
}

// validTree makes a tree that the webhook would accept, whose mins fit the cluster.
func validTree(random *rand.Rand, parent string, least int64, depth int) (quotas []*sdk.Quota, leaves []string) {
	for i := range 2 + random.IntN(2) {
		name, own := fmt.Sprint(parent, i), random.Int64N(least+1)
		q := gpuQuota(name, own, own+random.Int64N(24), under(parent), weighing(gpus(random.Int64N(5))))
		q.KeepsMin, least = random.IntN(8) == 0, least-own
		quotas = append(quotas, q)
		if depth == 0 || random.IntN(2) == 0 {
			leaves = append(leaves, name)
			continue
		}
		below, belowLeaves := validTree(random, name, own, depth-1)
		quotas, leaves = append(quotas, below...), append(leaves, belowLeaves...)
	}
	return quotas, leaves
}

func TestEvictionsEndAndSpareWhatIsWithinMin(t *testing.T) {
	reclaimed, lent := 0, 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		quotas, leaves := validTree(random, "", 16, 2)
		c := newCluster(native(t, ""), gpus(16), quotas...)
		for step := range 25 {
			if len(c.pods) > 10 {
				c.remove(c.pods[random.IntN(len(c.pods))])
				c.settle(t)
			}
			p := c.submit(leaves[random.IntN(len(leaves))], gpus(1<<random.IntN(4)))
			if p.unplaceable = random.IntN(5) == 0; p.unplaceable {
				c.settle(t)
				continue
			}
			if before := c.over(); c.fits(p) {
				c.start(p)
				if status := c.report()[p.Quota]; len(before) == 0 && valueOf(status.Used, gpu) > valueOf(status.Runtime, gpu) {
					lent++
					require.Empty(t, c.over(), "seed %d, step %d: a loan made a quota over", seed, step)
				}
			} else if victims := c.reclaim(p); len(victims) > 0 {
				reclaimed++
				for _, victim := range victims {
					q := quotas[slices.IndexFunc(quotas, func(q *sdk.Quota) bool { return q.Name == victim.Quota })]
					require.Greater(t, valueOf(c.report()[q.Name].Used, gpu), valueOf(q.Min, gpu), "seed %d, step %d", seed, step)
					c.evict([]*pod{victim})
				}
				c.start(p)
			}
			c.settle(t)
		}
	}
	require.Greater(t, min(reclaimed, lent), 20, "the seeds test too little")
}

func TestPortionsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() int64 { return max(random.Int64()>>random.IntN(63)|random.Int64N(2)*(1<<random.IntN(63)-1), 1) }
	for range 100_000 {
		amount, part := number(), number()
		whole, sum := wide{low: uint64(part)}, big.NewInt(part)
		for range random.IntN(6) {
			other := []int64{part, number()}[random.IntN(2)]
			whole.add(other)
			sum.Add(sum, big.NewInt(other))
		}
		want, rest := share128(amount, part, sum)
		low := new(big.Int).And(rest, new(big.Int).SetUint64(1<<64-1))
		if got, remainder := portion(amount, part, whole); got != want || remainder != (wide{rest.Rsh(rest, 64).Uint64(), low.Uint64()}) {
			t.Fatalf("%d × %d / %d gave %d and %v", amount, part, sum, got, remainder)
		}
	}
}
