package main

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const gib = 1 << 30

var shared struct {
	sync.Once
	*guest.Plugin
}

// module returns the compiled plugin. It keeps nothing between calls, so all tests share one instance.
func module(t testing.TB) *guest.Plugin {
	shared.Do(func() {
		runtime, err := sandbox.NewRuntime(context.Background(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
		require.NoError(t, err)
		wasm, err := builtin.Qos()
		require.NoError(t, err)
		shared.Plugin, err = guest.Load(context.Background(), runtime, wasm, guest.Config(nil))
		require.NoError(t, err)
	})
	require.NoError(t, shared.Prepare())
	return shared.Plugin
}

// A testNode has 8 cores and 64 GiB, and is sampled every ten seconds. Every pod is a candidate of a rule that
// lists none, and the quotas of a plan take effect.
type testNode struct {
	*sdk.QosQuery
	t testing.TB
}

func newNode(t testing.TB, rules []*sdk.QosRule, pods ...*sdk.QosPod) *testNode {
	n := &testNode{t: t, QosQuery: &sdk.QosQuery{
		TimeMs: 1_000_000, CpuMilli: 8000, MemoryBytes: 64 * gib, MaxEvictions: 100, Excess: 0.1, Rules: rules, Pods: pods,
	}}
	for i, r := range rules {
		if r.Name = "policy/" + string(rune('a'+i)); r.Candidates != nil {
			continue
		}
		for i, pod := range pods {
			if !pod.Vanished {
				r.Candidates = append(r.Candidates, uint32(i))
			}
		}
	}
	return n
}

func watch(metric string, watermark float64) *sdk.QosRule {
	return &sdk.QosRule{Metric: metric, Watermark: watermark, AvoidanceThreshold: 1, RestoreThreshold: 1, CooldownSeconds: 1, GraceSeconds: -1}
}

func evicting(metric string, watermark float64) *sdk.QosRule {
	r := watch(metric, watermark)
	r.Evicts = true
	return r
}

func throttling(metric string, watermark float64, floor, step uint32) *sdk.QosRule {
	r := watch(metric, watermark)
	r.Throttles, r.MinCpuPercent, r.StepCpuPercent = true, floor, step
	return r
}

func rules(all ...*sdk.QosRule) []*sdk.QosRule { return all }

// pod is best-effort, with one container that has no limit.
func pod(name string, cpuMilli float64) *sdk.QosPod {
	return with(name, &sdk.QosContainer{CpuMilli: cpuMilli, QuotaUs: sdk.NoQuota})
}

func with(name string, containers ...*sdk.QosContainer) *sdk.QosPod {
	p := &sdk.QosPod{Uid: name, QosClass: sdk.ClassBestEffort, StartTime: 1, Containers: containers}
	for _, container := range containers {
		container.PeriodUs = 100_000
		p.CpuMilli += container.CpuMilli
	}
	return p
}

func changed(p *sdk.QosPod, change func(*sdk.QosPod)) *sdk.QosPod {
	change(p)
	return p
}

func of(metric string, value float64) *sdk.Sample { return &sdk.Sample{Metric: metric, Value: value} }

func cpuAt(milli float64) *sdk.Sample { return of("cpu_total_usage", milli) }

// An outcome is a plan with names in place of positions.
type outcome struct {
	*sdk.QosPlan
	evicted []string
	quotas  map[string][]int64
}

func (n *testNode) sample(samples ...*sdk.Sample) outcome {
	n.t.Helper()
	for _, r := range n.Rules {
		r.Samples = slices.DeleteFunc(slices.Clone(samples), func(s *sdk.Sample) bool { return s.Metric != r.Metric })
	}
	n.TimeMs += 10_000
	plan, err := module(n.t).Plan(n.QosQuery)
	require.NoError(n.t, err)
	n.State, n.UnderPressure = plan.State, plan.UnderPressure
	o := outcome{QosPlan: plan, quotas: map[string][]int64{}}
	for _, eviction := range plan.Evictions {
		o.evicted = append(o.evicted, n.Pods[eviction.Pod].Uid)
	}
	for _, quota := range plan.Quotas {
		p := n.Pods[quota.Pod]
		container := p.Containers[quota.Container]
		if !container.Lowered {
			container.OriginalQuotaUs = container.QuotaUs
		}
		container.QuotaUs, container.Lowered = quota.QuotaUs, quota.QuotaUs != container.OriginalQuotaUs
		o.quotas[p.Uid] = append(o.quotas[p.Uid], quota.QuotaUs)
	}
	return o
}

// statuses returns the first rule's after each sample of the CPU, as T for triggered, R for restored, or a dash.
func (n *testNode) statuses(values ...float64) (text string) {
	for _, value := range values {
		text += string("-TR"[n.sample(cpuAt(value)).Statuses[0]])
	}
	return text
}
