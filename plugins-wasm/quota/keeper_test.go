package main

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const gpu, cpu, memory = "nvidia.com/gpu", "cpu", "memory"

// A keeper is an instance of the plugin, native or in Wasm.
type keeper func(*abi.QuotaQuery) *abi.Answer

func native(t testing.TB, config string) keeper {
	t.Helper()
	p := newPlugin()
	require.NoError(t, p.Configure([]byte(config), nil))
	return p.answer
}

func (p *plugin) answer(query *abi.QuotaQuery) *abi.Answer {
	answer := &abi.Answer{}
	if query.Changes != nil {
		p.Update(query.Changes)
	}
	for _, claim := range query.Claims {
		answer.Admissions = append(answer.Admissions, new(p.Admit(claim)))
	}
	if query.Eviction != nil {
		answer.Victims = new(p.Victims(query.Eviction))
	}
	if query.Report {
		answer.Statuses = p.Report()
	}
	return answer
}

// The tests share these, since each compilation takes a second or more.
var (
	sharedRuntime *sandbox.Runtime
	sharedWasm    []byte
	modules       = map[string]*guest.Plugin{}
)

func load(t testing.TB, config string) *guest.Plugin {
	t.Helper()
	if sharedRuntime == nil {
		sharedWasm = wasmtest.Compile(t, "plugins-wasm/quota")
		runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
		require.NoError(t, err)
		sharedRuntime = runtime
	}
	module, err := guest.Load(context.WithoutCancel(t.Context()), sharedRuntime, sharedWasm, guest.Config([]byte(config)))
	require.NoError(t, err)
	return module
}

// inWasm replaces the last instance that had this configuration, as a fault would.
func inWasm(t testing.TB, config string) keeper {
	t.Helper()
	if modules[config] == nil {
		modules[config] = load(t, config)
	}
	module := modules[config]
	module.Close()
	require.NoError(t, module.Prepare())
	return func(query *abi.QuotaQuery) *abi.Answer {
		answer, err := module.Quota(query, len(query.Changes.GetQuotas()))
		require.NoError(t, err)
		return answer
	}
}

type amounts map[string]int64

func gpus(n int64) amounts { return amounts{gpu: n} }

func (a amounts) list() (list []*sdk.Amount) {
	for _, resource := range slices.Sorted(maps.Keys(a)) {
		list = append(list, &sdk.Amount{Resource: resource, Value: a[resource]})
	}
	return list
}

func (a amounts) add(list []*sdk.Amount) {
	for _, amount := range list {
		a[amount.Resource] = plus(a[amount.Resource], amount.Value)
	}
}

func valueOf(list []*sdk.Amount, resource string) int64 {
	value, _ := sdk.AmountOf(list, resource)
	return value
}

// newQuota gives the quota its max as its weight, as the host does.
func newQuota(name string, least, most amounts, options ...func(*sdk.Quota)) *sdk.Quota {
	q := &sdk.Quota{Name: name, Min: least.list(), Max: most.list(), Weight: most.list()}
	for _, option := range options {
		option(q)
	}
	return q
}

func gpuQuota(name string, least, most int64, options ...func(*sdk.Quota)) *sdk.Quota {
	return newQuota(name, gpus(least), gpus(most), options...)
}

func under(parent string) func(*sdk.Quota) { return func(q *sdk.Quota) { q.Parent = parent } }
func weighing(weight amounts) func(*sdk.Quota) {
	return func(q *sdk.Quota) { q.Weight = weight.list() }
}
func keepingMin(q *sdk.Quota) { q.KeepsMin = true }

// defaultQuota has the default max, in which the CPU has saturated.
func defaultQuota() *sdk.Quota {
	return newQuota("default", nil, amounts{cpu: unlimited, memory: unlimited / 5}, func(q *sdk.Quota) { q.Unshared, q.IsDefault = true, true })
}
