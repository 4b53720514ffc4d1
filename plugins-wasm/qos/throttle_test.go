package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// steps returns the quotas that the first pod gets until they stop changing.
func (n *testNode) steps(samples ...*sdk.Sample) (quotas []int64) {
	for range 100 {
		written := n.sample(samples...).quotas[n.Pods[0].Uid]
		if written == nil {
			break
		}
		quotas = append(quotas, written...)
	}
	return quotas
}

func limited(cpuMilli float64) *sdk.QosContainer {
	return &sdk.QosContainer{CpuMilli: cpuMilli, RequestMilli: 500, LimitMilli: 4000, QuotaUs: 400_000}
}

func lowered(container *sdk.QosContainer, quota int64) *sdk.QosContainer {
	container.Lowered, container.OriginalQuotaUs, container.QuotaUs = true, container.QuotaUs, quota
	return container
}

func unlimited(cpuMilli float64) *sdk.QosContainer { return pod("", cpuMilli).Containers[0] }

func TestStepsDown(t *testing.T) {
	for name, test := range map[string]struct {
		container   *sdk.QosContainer
		floor, step uint32
		want        []int64
	}{
		"to a part of the limit":      {limited(3900), 30, 25, []int64{300_000, 225_000, 168_750, 126_562, 120_000}},
		"to the request":              {limited(3900), 0, 60, []int64{160_000, 64_000, 50_000}},
		"from its use, to the least":  {unlimited(2000), 30, 90, []int64{20_000, 2000, 1000}},
		"at once, to the least":       {unlimited(2000), 0, 100, []int64{1000}},
		"not if it is idle":           {limited(0), 30, 25, nil},
		"never up to a higher floor":  {lowered(limited(900), 100_000), 30, 25, nil},
		"not again if a write failed": {&sdk.QosContainer{CpuMilli: 900, QuotaUs: sdk.NoQuota, Refused: true}, 0, 25, nil},
	} {
		n := newNode(t, rules(throttling("cpu_total_usage", 6000, test.floor, test.step)), with("a", test.container))
		require.Equal(t, test.want, n.steps(cpuAt(7000)), name)
	}
}

func TestCreditForAStepDown(t *testing.T) {
	for name, test := range map[string]struct {
		containers func() []*sdk.QosContainer
		want       []int64
		credit     float64
	}{
		"limited":   {func() []*sdk.QosContainer { return []*sdk.QosContainer{limited(3900)} }, []int64{300_000}, 900},
		"unlimited": {func() []*sdk.QosContainer { return []*sdk.QosContainer{unlimited(2000)} }, []int64{150_000}, 500},
		"a sum":     {func() []*sdk.QosContainer { return []*sdk.QosContainer{limited(3900), unlimited(2000), limited(10)} }, []int64{300_000, 150_000, 300_000}, 1400},
	} {
		for _, beyond := range []float64{0, 1} {
			n := newNode(t, rules(throttling("cpu_total_usage", 6000, 30, 25)), with("a", test.containers()...), pod("b", 400))
			n.Excess = 0
			quotas := n.sample(cpuAt(6000 + test.credit + beyond)).quotas
			require.Equal(t, test.want, quotas["a"], name)
			require.Equal(t, beyond > 0, quotas["b"] != nil, name)
		}
	}
}

func TestAPodUnderTwoRulesTakesOneStepWithTheLargerRatios(t *testing.T) {
	n := newNode(t, rules(throttling("cpu_total_usage", 6000, 40, 10), throttling("cpu_total_utilization", 50, 10, 50)), with("a", limited(3900)))
	require.Equal(t, []int64{200_000, 160_000}, n.steps(cpuAt(8000), of("cpu_total_utilization", 100)))
}

func TestStepsUp(t *testing.T) {
	elastic := lowered(unlimited(100), 10_000)
	elastic.ElasticMilli = 3000
	for name, test := range map[string]struct {
		container *sdk.QosContainer
		step      uint32
		nodeMilli int64
		want      []int64
	}{
		"to the limit":                   {lowered(limited(1900), 200_000), 25, 8000, []int64{250_000, 312_500, 390_625, 400_000}},
		"from just below it":             {lowered(limited(1900), 360_000), 25, 8000, []int64{400_000}},
		"past 60 cores":                  {lowered(unlimited(100), 1_500_000), 100, 128_000, []int64{3_000_000, 6_000_000, sdk.NoQuota}},
		"past the node":                  {lowered(unlimited(100), 300_000), 100, 8000, []int64{600_000, sdk.NoQuota}},
		"to the elastic limit in a jump": {elastic, 100, 8000, []int64{300_000, 600_000, sdk.NoQuota}},
		"at once without a step":         {lowered(limited(100), 60_000), 0, 8000, []int64{400_000}},
		"not if someone else lowered it": {&sdk.QosContainer{CpuMilli: 100, LimitMilli: 4000, QuotaUs: 10_000}, 25, 8000, nil},
	} {
		n := newNode(t, rules(throttling("cpu_total_usage", 6000, 0, test.step)), with("a", test.container))
		n.CpuMilli = test.nodeMilli
		require.Equal(t, test.want, n.steps(cpuAt(5000)), name)
	}
}

func TestTheMostImportantPodsAreRaisedFirstWhileThereIsRoom(t *testing.T) {
	var pods []*sdk.QosPod
	for priority, name := range []string{"least", "next", "most"} {
		pods = append(pods, changed(with(name, lowered(limited(1900), 200_000)), func(p *sdk.QosPod) { p.Priority = int32(priority) }))
	}
	// The gap is 1100, and each step is worth 600.
	n := newNode(t, rules(throttling("cpu_total_usage", 6000, 0, 25), throttling("cpu_total_usage", 7000, 0, 25)), pods...)
	require.Equal(t, map[string][]int64{"most": {250_000}, "next": {250_000}}, n.sample(cpuAt(5000)).quotas)
	require.Empty(t, n.sample(cpuAt(6000)).quotas)
}

func TestNothingIsRaisedDuringTheCooldown(t *testing.T) {
	n := newNode(t, rules(throttling("cpu_total_usage", 6000, 0, 50)), with("a", limited(3900)))
	n.Rules[0].CooldownSeconds = 20
	var quotas [][]int64
	for _, milli := range []float64{7000, 100, 100, 100, 100} {
		quotas = append(quotas, n.sample(cpuAt(milli)).quotas["a"])
	}
	require.Equal(t, [][]int64{{200_000}, nil, nil, {300_000}, {400_000}}, quotas)
}

func TestLatencyThrottlesEveryNeighbourButIgnoresTheirOwn(t *testing.T) {
	const p99 = "pod_run_queue_latency_p99"
	n := newNode(t, rules(throttling(p99, 500, 0, 50)), with("a", limited(3900)), with("b", limited(3000)), pod("service", 100))
	n.Rules[0].Candidates = []uint32{0, 1}
	n.Pods[2].Leaving = true
	require.Equal(t, map[string][]int64{"a": {200_000}, "b": {200_000}}, n.sample(on(p99, "", "service", 3000)).quotas)
	require.Equal(t, []int64{300_000}, n.sample(on(p99, "", "service", 100), on(p99, "", "a", 50_000)).quotas["a"])
	require.Equal(t, []int64{400_000}, n.sample(on(p99, "", "a", 50_000)).quotas["a"], "the service has gone")
}

// BenchmarkPlanFor250Pods has the plugin order all of them twice, evict five and throttle the rest.
func BenchmarkPlanFor250Pods(b *testing.B) {
	var pods []*sdk.QosPod
	for i := range 250 {
		pods = append(pods, with(fmt.Sprintf("%036d", i), limited(float64(1+i*37%100)), unlimited(5)))
	}
	n := newNode(b, rules(evicting("cpu_total_usage", 100), throttling("cpu_total_usage", 100, 0, 10)), pods...)
	n.MaxEvictions = 5
	require.Len(b, n.sample(cpuAt(8000)).quotas, 245)
	for b.Loop() {
		_, err := module(b).Plan(n.QosQuery)
		require.NoError(b, err)
	}
}
