package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func twice(r *sdk.QosRule) *sdk.QosRule {
	r.AvoidanceThreshold, r.RestoreThreshold = 2, 2
	return r
}

func TestCounters(t *testing.T) {
	fresh := func() *testNode { return newNode(t, rules(twice(watch("cpu_total_usage", 4000)))) }
	require.Equal(t, "---T-RR", fresh().statuses(4500, 3900, 4500, 4600, 4000, 3800, 3700), "a low sample ends a run, and equal is low")
	require.Equal(t, "-T-R", fresh().statuses(4500, 4500, 100, 100))

	n := fresh()
	require.Equal(t, "-", n.statuses(4500))
	require.Equal(t, sdk.RuleUndecided, n.sample().Statuses[0])
	require.Equal(t, "T", n.statuses(4500), "a missing sample leaves the counters")

	n.Rules[0].Metric = "cpu_total_utilization"
	require.Equal(t, sdk.RuleUndecided, n.sample(of("cpu_total_utilization", 5000)).Statuses[0], "another metric is counted afresh")
}

func TestAnySeriesMakesASampleHigh(t *testing.T) {
	n := newNode(t, rules(twice(watch("disk_read_kibps", 100))))
	n.sample(of("disk_read_kibps", 101), of("disk_read_kibps", 0))
	require.True(t, n.sample(of("disk_read_kibps", 0), of("disk_read_kibps", 101)).UnderPressure)
}

func TestTheTaintGoesOnTheFirstCycleAfterTheCooldown(t *testing.T) {
	r := watch("cpu_total_usage", 4000)
	r.RestoreThreshold, r.CooldownSeconds = 2, 60
	n := newNode(t, rules(r))
	n.TimeMs = 90_000
	require.True(t, n.sample(cpuAt(5000)).UnderPressure)
	for second := 110; second <= 190; second += 10 {
		module(t).Close() // Only what is passed in may count.
		plan := n.sample(cpuAt(1000))
		require.Equal(t, second >= 120, plan.Statuses[0] == sdk.RuleRestored, second)
		require.Equal(t, second < 170, plan.UnderPressure, second)
	}
}

func TestWhatKeepsAndLiftsTheTaint(t *testing.T) {
	tainted := func(all ...*sdk.QosRule) *testNode {
		for _, r := range all {
			r.CooldownSeconds = 25
		}
		n := newNode(t, all, pod("a", 1000))
		require.True(t, n.sample(cpuAt(5000)).UnderPressure)
		return n
	}
	// cycles counts those for which the taint stays, up to ten.
	cycles := func(n *testNode, samples ...*sdk.Sample) (count int) {
		for count < 10 && n.sample(samples...).UnderPressure {
			count++
		}
		return count
	}
	cpuRule := func() *sdk.QosRule { return watch("cpu_total_usage", 4000) }
	require.Equal(t, 2, cycles(tainted(cpuRule()), cpuAt(1)))
	require.Equal(t, 10, cycles(tainted(cpuRule(), watch("cpu_load_1_min", 4)), cpuAt(1), of("cpu_load_1_min", 5)), "another rule is triggered")
	require.Equal(t, 2, cycles(tainted(cpuRule())), "the series is gone for good")

	n := tainted(cpuRule(), watch("gpu_power", 300))
	n.Rules[1].CooldownSeconds = 1
	require.Equal(t, 2, cycles(n, cpuAt(1)), "a rule without a series does not cut the cooldown short")

	n = tainted(cpuRule())
	n.State = []byte("2\tanother version")
	require.Equal(t, 3, cycles(n, cpuAt(1)), "with the state lost, the cooldown starts again")

	n = tainted(cpuRule())
	n.TimeMs -= 500_000
	require.Equal(t, 3, cycles(n, cpuAt(1)), "the clock was set back")
}

func TestAPreviewOnlyReports(t *testing.T) {
	r := throttling("cpu_total_usage", 4000, 0, 50)
	r.Evicts, r.Preview = true, true
	n := newNode(t, rules(r), pod("a", 3000))
	n.UnderPressure = true
	plan := n.sample(cpuAt(7000))
	require.Equal(t, &sdk.QosPlan{State: plan.State, Statuses: []sdk.RuleStatus{sdk.RuleTriggered}}, plan.QosPlan)
}

func TestASteadyNodesStateStaysTheSame(t *testing.T) {
	n := newNode(t, rules(twice(watch("cpu_total_usage", 4000)), watch("cpu_total_usage", 5000)))
	n.statuses(1, 1)
	before := n.State
	n.statuses(2, 3)
	require.Equal(t, before, n.State)
}

func FuzzState(f *testing.F) {
	f.Add("1\t5\ttrue\np/a m\thigh\tcard\tpod\t3\np/b m\tlow\t\t\t4294967295")
	f.Fuzz(func(t *testing.T, text string) {
		if first, known := decodeState([]byte(text)); known {
			second, known := decodeState(first.encode())
			require.True(t, known)
			require.Equal(t, first.encode(), second.encode())
		}
	})
}
