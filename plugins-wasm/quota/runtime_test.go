package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestRuntimesInWasm(t *testing.T) {
	type quotas = []*sdk.Quota
	q := gpuQuota
	cpus := func(name string, weight int64) *sdk.Quota {
		return newQuota(name, amounts{cpu: 1000}, amounts{cpu: 10_000}, weighing(amounts{cpu: weight}))
	}
	overbooked := quotas{q("a", 8, 16), q("b", 4, 16), q("c", 4, 16)}
	equals := quotas{q("a", 4, 16), q("b", 4, 16)}
	for _, c := range []struct {
		name, config, resource string
		total                  int64
		quotas                 quotas
		waiting, used, want    amounts
	}{
		{name: "idle min is lent", total: 16, quotas: quotas{q("a", 6, 16), q("b", 4, 16)},
			waiting: amounts{"a": 2, "b": 20}, want: amounts{"a": 2, "b": 14}},
		{name: "a quota may keep its min", total: 16, quotas: quotas{q("a", 6, 16, keepingMin), q("b", 4, 16)},
			waiting: amounts{"a": 2, "b": 20}, want: amounts{"a": 6, "b": 10}},
		{name: "what one returns is divided again", total: 20, quotas: quotas{q("a", 2, 20), q("b", 2, 10), q("c", 2, 30)},
			waiting: amounts{"a": 20, "b": 10, "c": 4}, want: amounts{"a": 10, "b": 6, "c": 4}},
		{name: "names break ties", total: 8, quotas: quotas{q("z", 0, 8), q("x", 0, 8), q("y", 0, 8)},
			waiting: amounts{"x": 8, "y": 8, "z": 8}, want: amounts{"x": 3, "y": 3, "z": 2}},
		{name: "the largest remainder gets the last millicore", resource: cpu, total: 10_000, quotas: quotas{cpus("a", 1000), cpus("b", 2000)},
			waiting: amounts{"a": 10_000, "b": 10_000}, want: amounts{"a": 3667, "b": 6333}},
		{name: "no weight, no borrowing", total: 12, quotas: quotas{q("a", 2, 12, weighing(amounts{memory: 1})), q("b", 2, 12)},
			waiting: amounts{"a": 12, "b": 5}, want: amounts{"a": 2, "b": 5}},
		{name: "mins are scaled to the cluster", total: 10, quotas: overbooked,
			waiting: amounts{"a": 16, "b": 16, "c": 1}, want: amounts{"a": 6, "b": 3, "c": 1}},
		{name: "unscaled mins pass the cluster", config: `{"enableMinQuotaScale":false}`, total: 10, quotas: overbooked,
			waiting: amounts{"a": 16, "b": 16, "c": 1}, want: amounts{"a": 8, "b": 4, "c": 1}},
		{name: "a parent divides its runtime", total: 32,
			quotas:  quotas{q("P", 12, 20), q("p1", 8, 20, under("P")), q("p2", 4, 6, under("P")), q("q", 12, 32)},
			waiting: amounts{"p1": 18, "p2": 9, "q": 30}, want: amounts{"P": 15, "p1": 10, "p2": 5, "q": 17}},
		{name: "a kept min is demand", total: 10,
			quotas:  quotas{q("P", 8, 10), q("k", 5, 10, under("P"), keepingMin), q("m", 3, 10, under("P")), q("z", 2, 10)},
			waiting: amounts{"m": 1, "z": 10}, want: amounts{"P": 6, "k": 5, "m": 1, "z": 4}},
		{name: "use may be guaranteed", config: `{"guaranteeUsage":true}`, total: 16, quotas: equals,
			used: amounts{"a": 11}, waiting: amounts{"a": 1, "b": 12}, want: amounts{"a": 12, "b": 4}},
		{name: "use is not guaranteed by default", total: 16, quotas: equals,
			used: amounts{"a": 11}, waiting: amounts{"a": 1, "b": 12}, want: amounts{"a": 8, "b": 8}},
		{name: "the default quota's use comes off the top, once", total: 10, quotas: append(quotas{defaultQuota()}, equals...),
			used: amounts{"default": 2}, waiting: amounts{"a": 16, "b": 16, "default": 5}, want: amounts{"a": 4, "b": 4}},
		{name: "the largest amounts do not overflow", total: unlimited, quotas: quotas{q("a", 0, unlimited), q("b", 0, unlimited), q("c", 0, unlimited)},
			waiting: amounts{"a": unlimited, "b": unlimited, "c": unlimited}, want: amounts{"a": unlimited/3 + 1, "b": unlimited / 3, "c": unlimited / 3}},
	} {
		t.Run(c.name, func(t *testing.T) {
			resource := c.resource
			if resource == "" {
				resource = gpu
			}
			cluster := newCluster(inWasm(t, c.config), amounts{resource: c.total}, c.quotas...)
			for name, n := range c.used {
				cluster.run(name, 1, amounts{resource: n})
			}
			for name, n := range c.waiting {
				cluster.submit(name, amounts{resource: n})
			}
			require.Equal(t, c.want, cluster.runtimes(resource))
		})
	}
}

func TestMinsOfAResourceThatNoNodeListsAreNotScaled(t *testing.T) {
	c := newCluster(native(t, ""), amounts{cpu: 1000}, gpuQuota("a", 4, 8))
	c.submit("a", gpus(8))
	require.Equal(t, amounts{"a": 4}, c.runtimes(gpu))
	c.resize(gpus(0))
	require.Equal(t, amounts{"a": 0}, c.runtimes(gpu))
}

func TestANamedTreeDividesItsOwnTotal(t *testing.T) {
	inTree := func(q *sdk.Quota) { q.Tree = "pool" }
	root := gpuQuota("root", 6, 1000, inTree, func(q *sdk.Quota) { q.IsTreeRoot, q.TreeTotal = true, gpus(6).list() })
	c := newCluster(native(t, ""), gpus(16), root, gpuQuota("inside", 0, 16, inTree, under("root")), gpuQuota("outside", 0, 16))
	c.submit("inside", gpus(16))
	c.submit("outside", gpus(16))
	require.Equal(t, amounts{"root": 6, "inside": 6, "outside": 10}, c.runtimes(gpu))

	root.OutsideCapacity = true
	c.change(&sdk.QuotaChanges{Quotas: []*sdk.Quota{root}})
	require.Equal(t, amounts{"root": 6, "inside": 6, "outside": 16}, c.runtimes(gpu))
}

func TestAReportHoldsOnlyWhatChanged(t *testing.T) {
	c := newCluster(native(t, ""), gpus(8), gpuQuota("a", 0, 8), gpuQuota("b", 0, 8), gpuQuota("idle", 0, 8))
	reported := func() (names []string) {
		for _, status := range c.ask(&abi.QuotaQuery{Report: true}).Statuses {
			names = append(names, status.Quota)
		}
		return names
	}
	c.submit("a", gpus(8))
	require.Equal(t, []string{"a", "b", "idle"}, reported())
	require.Empty(t, reported())
	c.submit("b", gpus(8))
	require.Equal(t, []string{"a", "b"}, reported())
}

func TestWhatDoesNotFitOneReportComesInTheNext(t *testing.T) {
	long := amounts{}
	for i := range 100 {
		long[fmt.Sprint(strings.Repeat("x", 250), "/", i)] = 1
	}
	changes := &sdk.QuotaChanges{}
	for i := range 400 {
		changes.Quotas = append(changes.Quotas, newQuota(fmt.Sprint(i), long, long))
	}
	k := native(t, "")
	first, second := k(&abi.QuotaQuery{Changes: changes, Report: true}), k(&abi.QuotaQuery{Report: true})
	require.Greater(t, first.SizeVT()+second.SizeVT(), sandbox.MaxAnswerBytes)
	require.Less(t, first.SizeVT(), sandbox.MaxAnswerBytes)
	require.Len(t, append(first.Statuses, second.Statuses...), 400)
}

func TestResourcesThatNobodyNamesAreForgotten(t *testing.T) {
	p := newPlugin()
	c := newCluster(p.answer, gpus(8), defaultQuota(), gpuQuota("P", 0, 8), gpuQuota("a", 0, 8, under("P")))
	odd := []*pod{c.submit("a", amounts{"example.com/one": 1}), c.submit("default", amounts{"example.com/other": 1})}
	c.report()
	require.Len(t, p.top("").shares, 5)
	c.remove(odd...)
	c.report()
	require.Len(t, p.top("").shares, 3)
}

func TestConfigurationsAreRefusedWithTheirCause(t *testing.T) {
	for config, want := range map[string]string{
		`{"hookPlugins":[]}`:       `unknown field "hookPlugins"; the fields are enableRuntimeQuota, `,
		`{"garanteeUsage":true}`:   `did you mean "guaranteeUsage"?`,
		`{"guaranteeUsage":"yes"}`: `guaranteeUsage is text; write true or false`,
		`{} {}`:                    "the configuration cannot be read",
	} {
		require.ErrorContains(t, newPlugin().Configure([]byte(config), nil), want)
	}
}
