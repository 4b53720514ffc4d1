package main

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestEvictionsCloseTheGap(t *testing.T) {
	for name, test := range map[string]struct {
		change func(n *testNode)
		want   []string
	}{
		"the lowest watermark makes a gap of 1650": {func(*testNode) {}, []string{"c", "b"}},
		"a gap of 1210 outlasts 1200":              {func(n *testNode) { n.Rules[1].Watermark = 6400 }, []string{"c", "b"}},
		"without the excess it does not":           {func(n *testNode) { n.Rules[1].Watermark, n.Excess = 6400, 0 }, []string{"c"}},
		"a refused pod earns no credit":            {func(n *testNode) { n.Pods[2].Refused = true }, []string{"b", "a"}},
		"a terminating pod counts, once":           {func(n *testNode) { n.Pods[2].Leaving = true }, []string{"b"}},
		"terminating pods can be enough":           {func(n *testNode) { n.Pods[1].Leaving, n.Pods[2].Leaving = true, true }, nil},
		"the cap holds":                            {func(n *testNode) { n.MaxEvictions = 1 }, []string{"c"}},
		"an idle pod is spared":                    {func(n *testNode) { n.Pods[0].CpuMilli, n.Pods[0].Priority = 0, -1 }, []string{"c", "b"}},
		"only candidates go": {func(n *testNode) {
			n.Rules[0].Candidates, n.Rules[1].Candidates = []uint32{0}, []uint32{1}
		}, []string{"b", "a"}},
		"a terminating pod counts though it is no candidate": {func(n *testNode) {
			n.Pods = append(n.Pods, &sdk.QosPod{Uid: "big", CpuMilli: 1700, Leaving: true})
		}, nil},
	} {
		n := newNode(t, rules(evicting("cpu_total_usage", 7000), evicting("cpu_total_usage", 6000)), pod("a", 400), pod("b", 900), pod("c", 1200))
		test.change(n)
		require.Equal(t, test.want, n.sample(cpuAt(7500)).evicted, name)
	}
}

func holding(name string, cpuMilli, gibibytes float64) *sdk.QosPod {
	return changed(pod(name, cpuMilli), func(p *sdk.QosPod) { p.MemoryBytes = int64(gibibytes * gib) })
}

func TestPercentagesAreOfTheWholeNode(t *testing.T) {
	// 85% against 80% of 64 GiB is a gap of 3.52 GiB, and of 8 cores 440 millicores.
	for size, want := range map[float64][]string{3.53: {"a"}, 3.51: {"a", "b"}} {
		n := newNode(t, rules(evicting("memory_total_utilization", 80)), holding("a", 0, size), holding("b", 0, 1))
		require.Equal(t, want, n.sample(of("memory_total_utilization", 85)).evicted)
	}
	for milli, want := range map[float64][]string{440: {"a"}, 439: {"a", "b"}} {
		n := newNode(t, rules(evicting("cpu_total_utilization", 80)), pod("a", milli), pod("b", 10))
		require.Equal(t, want, n.sample(of("cpu_total_utilization", 85)).evicted)
	}
}

func TestReliefCountsTowardTheOtherGaps(t *testing.T) {
	n := newNode(t, rules(evicting("cpu_total_usage", 6000), throttling("cpu_total_usage", 6000, 0, 50), evicting("memory_total_usage", 50*gib)),
		holding("busy", 2000, 1), holding("large", 1200, 8))
	plan := n.sample(cpuAt(7000), of("memory_total_usage", 55*gib))
	require.Equal(t, []string{"large"}, plan.evicted)
	require.Empty(t, plan.quotas)

	n.MaxEvictions = 0
	require.Equal(t, map[string][]int64{"busy": {100_000}, "large": {60_000}}, n.sample(cpuAt(7000)).quotas, "what cannot be evicted is throttled")
}

func TestAVanishedPodEvictsNobody(t *testing.T) {
	n := newNode(t, rules(evicting("cpu_total_usage", 6000)), pod("a", 900), pod("b", 800), &sdk.QosPod{Uid: "gone", CpuMilli: 300, Vanished: true})
	require.Empty(t, n.sample(cpuAt(7000)).evicted)
	require.Equal(t, []string{"a"}, n.sample(cpuAt(7000)).evicted, "where pods vanish all the time, they only count as relief")
}

func TestUnquantifiedMetrics(t *testing.T) {
	pods := func() []*sdk.QosPod {
		return []*sdk.QosPod{holding("a", 900, 1), holding("b", 0, 3), holding("c", 100, 2)}
	}
	load := of("cpu_load_1_min", 9)
	plan := newNode(t, rules(evicting("cpu_load_1_min", 8)), pods()...).sample(load)
	require.True(t, plan.UnderPressure)
	require.Empty(t, plan.evicted, "a load average alone evicts nobody")

	n := newNode(t, rules(evicting("cpu_load_1_min", 8), evicting("cpu_total_usage", 6000)), pods()...)
	require.Equal(t, []string{"a", "c", "b"}, n.sample(load, cpuAt(6001)).evicted, "with a CPU rule it evicts everyone")
	n.Pods[0].Leaving = true
	require.Empty(t, n.sample(load, cpuAt(6001)).evicted, "but not while it is unknown what a terminating pod will bring")

	n = newNode(t, rules(evicting("memory_pressure_full", 10)), pods()...)
	require.Equal(t, []string{"b"}, n.sample(of("memory_pressure_full", 90)).evicted, "pressure takes one pod at a time")
	n.Pods[1].Leaving = true
	require.Empty(t, n.sample(of("memory_pressure_full", 90)).evicted)
}

func TestTheShortestGracePeriodWins(t *testing.T) {
	all := rules(evicting("cpu_total_usage", 1), evicting("cpu_total_usage", 1), evicting("cpu_total_usage", 1))
	all[1].GraceSeconds, all[2].GraceSeconds = 5, 50
	require.EqualValues(t, 1, newNode(t, all, pod("a", 1)).sample(cpuAt(2)).Evictions[0].Rule)
}

func TestPodOrder(t *testing.T) {
	want := []*sdk.QosPod{
		{Uid: "elastic, far below its limit", ElasticCpuMilli: 4000, Priority: 9, CpuMilli: 10},
		{Uid: "elastic", ElasticCpuMilli: 1000, Priority: 9, CpuMilli: 10},
		{Uid: "negative priority", Priority: -5, QosClass: sdk.ClassGuaranteed, CpuMilli: 1},
		{Uid: "no class", CpuMilli: 1},
		{Uid: "busier", QosClass: sdk.ClassBestEffort, CpuMilli: 20, StartTime: 1},
		{Uid: "not started", QosClass: sdk.ClassBestEffort, CpuMilli: 10},
		{Uid: "newer", QosClass: sdk.ClassBestEffort, CpuMilli: 10, StartTime: 2},
		{Uid: "older", QosClass: sdk.ClassBestEffort, CpuMilli: 10 + 1e-10, StartTime: 1},
		{Uid: "burstable", QosClass: sdk.ClassBurstable, CpuMilli: 500},
		{Uid: "guaranteed", QosClass: sdk.ClassGuaranteed, CpuMilli: 900},
		{Uid: "important", Priority: 1, ElasticMemoryBytes: gib, CpuMilli: 999},
	}
	var names []string
	for _, p := range want {
		names = append(names, p.Uid)
	}
	for seed := range uint64(5) {
		pods := slices.Clone(want)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		require.Equal(t, names, newNode(t, rules(evicting("cpu_total_usage", 1)), pods...).sample(cpuAt(8000)).evicted)
	}
}

// tenant uses so many percent of a card's memory and time.
func tenant(name, card string, memory, busy float64) *sdk.QosPod {
	return changed(pod(name, 100), func(p *sdk.QosPod) {
		p.Cards = []*sdk.CardUse{{CardId: card, MemoryBytes: int64(memory * gib), MemoryPercent: memory, UtilizationPercent: busy}}
	})
}

func on(metric, card, podUID string, value float64) *sdk.Sample {
	return &sdk.Sample{Metric: metric, Value: value, CardId: card, PodUid: podUID}
}

func TestGPUPressureEvictsFromThatCardOnly(t *testing.T) {
	for name, test := range map[string]struct {
		metric string
		change func(a, b *sdk.CardUse)
		want   []string
	}{
		"memory":                       {"gpu_memory_utilization", func(_, _ *sdk.CardUse) {}, []string{"b", "a"}},
		"time":                         {"gpu_utilization", func(_, _ *sdk.CardUse) {}, []string{"a"}},
		"heat takes one at a time":     {"gpu_temperature", func(_, _ *sdk.CardUse) {}, []string{"a"}},
		"so does time that is unknown": {"gpu_utilization", func(a, b *sdk.CardUse) { a.UtilizationPercent, b.UtilizationPercent = -1, -1 }, []string{"a"}},
		"unknown memory takes nobody":  {"gpu_memory_utilization", func(a, b *sdk.CardUse) { a.MemoryPercent, b.MemoryPercent = -1, -1 }, nil},
	} {
		// The load average would widen one of Crane's own rules to every pod.
		n := newNode(t, rules(evicting(test.metric, 80), evicting("cpu_load_1_min", 1)),
			pod("no card", 5000), tenant("elsewhere", "cool", 70, 70), tenant("a", "hot", 5, 40), tenant("b", "hot", 10, 20))
		test.change(n.Pods[2].Cards[0], n.Pods[3].Cards[0])
		require.Equal(t, test.want, n.sample(on(test.metric, "cool", "", 70), on(test.metric, "hot", "", 90), of("cpu_load_1_min", 2)).evicted, name)
	}
}

func TestOnlyAPodThatStaysAboveItsShareIsEvicted(t *testing.T) {
	const share = "pod_gpu_memory_share_utilization"
	n := newNode(t, rules(twice(evicting(share, 100))), tenant("a", "0", 10, 0), tenant("b", "0", 20, 0), tenant("protected", "0", 30, 0))
	n.Rules[0].Candidates = []uint32{0, 1}
	sample := func(a, b, protected float64) []string {
		return n.sample(on(share, "0", "a", a), on(share, "0", "b", b), on(share, "0", "protected", protected)).evicted
	}
	require.Empty(t, sample(100, 150, 150))
	require.Empty(t, sample(150, 100, 150), "two pods' peaks do not add up, and nobody goes in a protected pod's place")
	require.Equal(t, []string{"a"}, sample(150, 150, 150))
	n.Pods[0].Leaving = true
	require.Equal(t, []string{"b"}, sample(150, 150, 150))
}
