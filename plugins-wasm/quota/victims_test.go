package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestALenderTakesBackExactlyWhatItNeeds(t *testing.T) {
	c := newCluster(inWasm(t, ""), gpus(5), gpuQuota("a", 4, 5), gpuQuota("b", 1, 5))
	for range 5 {
		c.submit("a", gpus(1))
	}
	require.Empty(t, c.settle(t))
	youngest := c.running()[4]

	claimant := c.submit("b", gpus(1))
	require.Equal(t, []*pod{youngest}, c.reclaim(claimant))

	// The victim takes a while to go, and its replacement is there at once.
	youngest.Leaving = true
	replacement := c.submit("a", gpus(1))
	require.Equal(t, []*pod{youngest}, c.reclaim(claimant))
	require.False(t, c.entitled(replacement))
	require.Empty(t, c.over())

	c.remove(youngest)
	require.False(t, c.fits(replacement))
	require.Empty(t, c.settle(t))
	require.True(t, claimant.running)
	require.False(t, replacement.running)

	require.False(t, c.entitled(c.submit("b", gpus(1))))
}

func TestReclaim(t *testing.T) {
	type quotas = []*sdk.Quota
	type group struct {
		quota   string
		count   int
		request amounts
	}
	q := gpuQuota
	departments := func(aMin int64) quotas {
		return quotas{q("P", 4, 8), q("Q", 4, 8), q("a", aMin, 8, under("P")), q("b", 2, 8, under("P")), q("c", 2, 8, under("Q")), q("d", 2, 8, under("Q"))}
	}
	both := func(cards, cores int64) amounts { return amounts{gpu: cards, cpu: cores * 1000} }
	// The cluster has 8 cards and 8 cores. Quota a submits the pod.
	for _, c := range []struct {
		name, config string
		quotas       quotas
		running      []group
		pod          amounts
		// want counts the victims by quota.
		want amounts
	}{
		{name: "from borrowers only", quotas: quotas{q("a", 2, 8), q("b", 2, 8), q("c", 4, 8)},
			running: []group{{"b", 4, gpus(1)}, {"c", 4, gpus(1)}}, pod: gpus(2), want: amounts{"b": 2}},
		{name: "from each borrower down to its min", quotas: quotas{q("a", 4, 8), q("b", 1, 8), q("c", 3, 8)},
			running: []group{{"b", 4, gpus(1)}, {"c", 4, gpus(1)}}, pod: gpus(4), want: amounts{"b": 3, "c": 1}},
		{name: "a pod that is partly within min", quotas: quotas{q("a", 2, 8), q("b", 6, 8)},
			running: []group{{"b", 2, gpus(4)}}, pod: gpus(2), want: amounts{"b": 1}},
		{name: "but none once its quota is down to its min", quotas: quotas{q("a", 4, 8), q("b", 2, 8), q("c", 2, 8)},
			running: []group{{"c", 1, gpus(2)}, {"b", 3, gpus(2)}}, pod: gpus(4), want: amounts{"b": 2}},
		{name: "not beyond its own min", quotas: quotas{q("a", 1, 8), q("b", 0, 8)},
			running: []group{{"b", 8, gpus(1)}}, pod: gpus(2)},
		{name: "not beyond its scaled min", quotas: quotas{q("a", 8, 8), q("b", 8, 8)},
			running: []group{{"b", 8, gpus(1)}}, pod: gpus(5)},
		{name: "down to a scaled min", quotas: quotas{q("a", 8, 8), q("b", 8, 8)},
			running: []group{{"b", 8, gpus(1)}}, pod: gpus(4), want: amounts{"b": 4}},
		{name: "not from the default quota", quotas: quotas{q("a", 4, 8), defaultQuota()},
			running: []group{{"default", 8, gpus(1)}}, pod: gpus(1)},
		{name: "not when use is guaranteed", config: `{"guaranteeUsage":true}`, quotas: quotas{q("a", 4, 8), q("b", 4, 8)},
			running: []group{{"b", 8, gpus(1)}}, pod: gpus(1)},
		{name: "from a sibling if the other department is within its min", quotas: departments(2),
			running: []group{{"b", 4, gpus(1)}, {"c", 4, gpus(1)}}, pod: gpus(2), want: amounts{"b": 2}},
		{name: "from the borrowing team of a borrowing department", quotas: departments(2),
			running: []group{{"c", 6, gpus(1)}, {"d", 2, gpus(1)}}, pod: gpus(2), want: amounts{"c": 2}},
		{name: "for the department's min", quotas: departments(0),
			running: []group{{"c", 8, gpus(1)}}, pod: gpus(3), want: amounts{"c": 3}},
		{name: "from another department, not a sibling, for the department's min", quotas: departments(0),
			running: []group{{"b", 3, gpus(1)}, {"c", 1, gpus(5)}}, pod: gpus(1), want: amounts{"c": 1}},
		{name: "for room under a checked parent", config: `{"enableCheckParentQuota":true}`,
			quotas:  quotas{q("P", 4, 4), q("a", 2, 4, under("P")), q("b", 2, 4, under("P"))},
			running: []group{{"b", 4, gpus(1)}}, pod: gpus(1), want: amounts{"b": 1}},
		{name: "a borrowed card, with CPU that is within min",
			quotas:  quotas{newQuota("a", gpus(4), both(8, 8)), newQuota("b", both(4, 4), both(8, 8)), newQuota("c", nil, both(8, 8))},
			running: []group{{"c", 1, both(0, 4)}, {"b", 8, amounts{gpu: 1, cpu: 500}}}, pod: both(2, 1), want: amounts{"b": 2}},
		{name: "borrowed CPU, but not with a card that is within min",
			quotas:  quotas{newQuota("a", both(0, 6), both(8, 8)), newQuota("b", both(4, 0), both(8, 8)), newQuota("c", both(0, 0), both(8, 8))},
			running: []group{{"c", 4, both(0, 1)}, {"b", 4, both(1, 1)}}, pod: both(0, 2), want: amounts{"c": 2}},
		{name: "no card for a min of CPU",
			quotas:  quotas{newQuota("a", amounts{cpu: 4000}, both(8, 8)), newQuota("b", nil, both(8, 8))},
			running: []group{{"b", 8, both(1, 1)}}, pod: both(1, 1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster := newCluster(native(t, c.config), both(8, 8), c.quotas...)
			for _, g := range c.running {
				cluster.run(g.quota, g.count, g.request)
			}
			got := amounts{}
			for _, victim := range cluster.reclaim(cluster.submit("a", c.pod)) {
				got[victim.Quota]++
			}
			require.Equal(t, c.want.list(), got.list())
		})
	}
}

func TestReclaimOrdersVictimsAndSparesTheProtected(t *testing.T) {
	c := newCluster(native(t, ""), gpus(6), gpuQuota("a", 3, 6), gpuQuota("b", 3, 6))
	pods := c.run("b", 6, gpus(1))
	pods[0].Leaving, pods[1].Priority, pods[4].Priority, pods[5].NonPreemptible = true, -1, 1, true
	eviction := &sdk.Eviction{Purpose: sdk.PurposeReclaim, Claim: &sdk.Claim{Pod: c.submit("a", gpus(1)).QuotaPod}, Lacking: []string{gpu}}
	eligible, chosen := c.victims(eviction, pods)
	require.Equal(t, []*pod{pods[0], pods[1], pods[3], pods[2], pods[4]}, eligible)
	require.Equal(t, eligible[:3], chosen)
}

func TestPreemptionStaysInTheQuota(t *testing.T) {
	c := newCluster(native(t, ""), gpus(8), gpuQuota("a", 0, 8), gpuQuota("b", 0, 8))
	pods := append(c.run("a", 5, gpus(1)), c.run("b", 1, gpus(1))...)
	preemptor := c.submit("a", gpus(1))
	preemptor.Priority, pods[2].Priority, pods[3].Priority, pods[4].NonPreemptible = 2, 1, 2, true
	_, chosen := c.victims(&sdk.Eviction{Purpose: sdk.PurposePreempt, Claim: &sdk.Claim{Pod: preemptor.QuotaPod}}, pods)
	require.Equal(t, []*pod{pods[1], pods[0], pods[2]}, chosen)
}

func TestTheDefaultQuotaPreemptsForNodesButNotForQuota(t *testing.T) {
	for _, c := range []struct {
		config  string
		refused bool
		victims int
	}{{"", false, 1}, {"", true, 0}, {`{"disableDefaultQuotaPreemption":false}`, true, 1}} {
		cluster := newCluster(native(t, c.config), gpus(1), defaultQuota())
		pods, preemptor := cluster.run("default", 1, gpus(1)), cluster.submit("default", gpus(1))
		preemptor.Priority = 1
		_, chosen := cluster.victims(&sdk.Eviction{Purpose: sdk.PurposePreempt, Claim: &sdk.Claim{Pod: preemptor.QuotaPod}, Refused: c.refused}, pods)
		require.Len(t, chosen, c.victims, c)
	}
}

func TestOverUseOfCardsLeavesCPUPodsAlone(t *testing.T) {
	most := amounts{gpu: 4, cpu: 64_000}
	c := newCluster(inWasm(t, ""), most, newQuota("a", gpus(2), most), newQuota("b", gpus(2), most))
	onCards := c.run("a", 4, amounts{gpu: 1, cpu: 1000})
	c.submit("b", gpus(2))
	require.Equal(t, []string{"a"}, c.over())

	onCPU := c.submit("a", amounts{cpu: 1000})
	onCPU.Priority = -1
	require.True(t, c.fits(onCPU))
	c.start(onCPU)
	eligible, chosen := c.revoke("a")
	require.NotContains(t, eligible, onCPU)
	require.Equal(t, []*pod{onCards[3], onCards[2]}, chosen)

	// A disruption budget refuses the first, so the host asks again without it.
	onCards[2].Leaving = true
	_, chosen = c.victims(&sdk.Eviction{Purpose: sdk.PurposeRevoke}, onCards[:3])
	require.Equal(t, []*pod{onCards[1]}, chosen)
}

func TestRevocationGivesBackWhatItDoesNotNeed(t *testing.T) {
	c := newCluster(native(t, ""), gpus(16), gpuQuota("a", 0, 4))
	fixed, large, small := c.run("a", 1, gpus(2))[0], c.run("a", 1, gpus(4))[0], c.run("a", 1, gpus(1))[0]
	fixed.NonPreemptible, fixed.Priority = true, -1
	_, chosen := c.revoke("a")
	require.Equal(t, []*pod{large}, chosen)

	fixed.Amounts = gpus(5).list()
	_, chosen = c.revoke("a")
	require.Equal(t, []*pod{small, large}, chosen, "if nothing is enough, all that can go does")
}
