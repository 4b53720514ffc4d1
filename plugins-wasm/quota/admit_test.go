package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestAdmission(t *testing.T) {
	type quotas = []*sdk.Quota
	q := gpuQuota
	const admitted, share, limit = sdk.RefusalNone, sdk.RefusalShare, sdk.RefusalLimit
	family := func(least, most int64) quotas {
		return quotas{q("P", least, most), q("a", 0, 8, under("P")), q("b", 0, 8, under("P"))}
	}
	// Quota a asks for one more card. Used and waiting are numbers of one-card pods.
	for _, c := range []struct {
		name, config   string
		total          int64
		quotas         quotas
		used, waiting  amounts
		nonPreemptible bool
		want           sdk.Refusal
		reason         string
	}{
		{name: "a new quota's first pod", total: 8, quotas: quotas{q("a", 0, 8)}, want: admitted},
		{name: "past max", total: 8, quotas: quotas{q("a", 0, 2)}, used: amounts{"a": 2}, want: limit,
			reason: "Insufficient quotas, quotaName: a, runtime: nvidia.com/gpu:2, used: nvidia.com/gpu:2, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]"},
		{name: "past its share", total: 8, quotas: quotas{q("a", 0, 8), q("b", 0, 8)}, used: amounts{"a": 4}, waiting: amounts{"b": 4}, want: share},
		{name: "only max binds without runtimes", config: `{"enableRuntimeQuota":false}`, total: 8, quotas: quotas{q("a", 0, 8), q("b", 0, 8)},
			used: amounts{"a": 4}, waiting: amounts{"b": 4}, want: admitted},
		{name: "past min with no weight", total: 8, quotas: quotas{q("a", 2, 8, weighing(nil))}, used: amounts{"a": 2}, want: limit},
		{name: "the parent is at its max", total: 8, quotas: family(0, 4), used: amounts{"a": 2, "b": 2}, want: limit},
		{name: "the parent has room to grow", total: 4, quotas: family(0, 8), used: amounts{"a": 2, "b": 2}, want: share},
		{name: "past the parent's max in any cluster", total: 2, quotas: family(0, 4), used: amounts{"a": 4}, want: limit},
		{name: "the parent is unchecked by default", total: 8, quotas: family(0, 4), used: amounts{"b": 4}, want: admitted},
		{name: "the parent is checked", config: `{"enableCheckParentQuota":true}`, total: 8, quotas: family(0, 4), used: amounts{"b": 4}, want: limit,
			reason: "Insufficient quotas, quotaNameTopo: [P a], runtime: nvidia.com/gpu:4, used: nvidia.com/gpu:4, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]"},
		{name: "non-preemptible within min", total: 8, quotas: quotas{q("a", 1, 8)}, used: amounts{"a": 3}, nonPreemptible: true, want: admitted},
		{name: "non-preemptible past min", total: 8, quotas: quotas{q("a", 0, 8)}, nonPreemptible: true, want: limit,
			reason: "Insufficient non-preemptible quotas, quotaName: a, min: nvidia.com/gpu:0, nonPreemptibleUsed: <empty>, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]"},
		{name: "non-preemptible with no min", total: 8, quotas: quotas{newQuota("a", nil, gpus(8))}, nonPreemptible: true, want: admitted},
		{name: "a resource that max lacks", total: 0, quotas: quotas{newQuota("a", nil, amounts{cpu: 0})}, want: admitted},
		{name: "an unshared quota's max", total: 8, quotas: quotas{q("a", 0, 1, func(q *sdk.Quota) { q.Unshared = true })}, used: amounts{"a": 1}, want: limit},
		{name: "its min was scaled down", total: 4, quotas: quotas{q("a", 4, 8), q("b", 4, 8)}, used: amounts{"a": 2, "b": 2}, want: share,
			reason: "Insufficient quotas, quotaName: a, runtime: nvidia.com/gpu:2, used: nvidia.com/gpu:2, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]" +
				"; the nvidia.com/gpu min of a was scaled down from 4 to 2, since the cluster has 4 for mins that add up to 8"},
		{name: "its parent's min was scaled down", total: 4, quotas: append(family(6, 8), q("z", 6, 8)), used: amounts{"a": 2, "z": 2}, want: share,
			reason: "Insufficient quotas, quotaName: a, runtime: nvidia.com/gpu:2, used: nvidia.com/gpu:2, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]" +
				"; the nvidia.com/gpu min of P was scaled down from 6 to 2, since the cluster has 4 for mins that add up to 12"},
		{name: "the whole min would not have done", total: 4, quotas: quotas{q("a", 2, 8), q("b", 6, 8)}, used: amounts{"a": 2}, waiting: amounts{"b": 3}, want: share,
			reason: "Insufficient quotas, quotaName: a, runtime: nvidia.com/gpu:1, used: nvidia.com/gpu:2, pod's request: nvidia.com/gpu:1, exceedDimensions: [nvidia.com/gpu]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster := newCluster(native(t, c.config), gpus(c.total), c.quotas...)
			for name, n := range c.used {
				cluster.run(name, int(n), gpus(1))
			}
			for name, n := range c.waiting {
				for range n {
					cluster.submit(name, gpus(1))
				}
			}
			pod := cluster.submit("a", gpus(1))
			pod.NonPreemptible = c.nonPreemptible
			admission := cluster.admit(pod)
			require.Equal(t, c.want, admission.Refusal, admission.Reason)
			if c.reason != "" {
				require.Equal(t, c.reason, admission.Reason)
			}
		})
	}
}

func TestReasonsWriteQuantitiesAsKubernetesDoes(t *testing.T) {
	c := newCluster(native(t, ""), amounts{cpu: 64_000, memory: 1 << 40}, newQuota("a", nil, amounts{cpu: 2000, memory: 1 << 30}))
	require.Equal(t, "Insufficient quotas, quotaName: a, runtime: cpu:2,memory:1Gi, used: <empty>, pod's request: cpu:2500m,memory:1536Mi, exceedDimensions: [cpu memory]",
		c.admit(c.submit("a", amounts{cpu: 2500, memory: 3 << 29, gpu: 1})).Reason)
}

func TestAClaimsSuppositionsEndWithIt(t *testing.T) {
	c := newCluster(native(t, ""), gpus(8), gpuQuota("a", 0, 2))
	running := c.run("a", 1, gpus(1))
	nominated, pod := c.submit("a", gpus(1)), c.submit("a", gpus(1))
	with := records(c.pods[1:2])
	var got []sdk.Refusal
	for _, admission := range c.ask(&abi.QuotaQuery{Claims: []*sdk.Claim{
		{Pod: pod.QuotaPod, With: with}, {Pod: pod.QuotaPod}, {Pod: pod.QuotaPod, With: with, Without: records(running)}, {Pod: nominated.QuotaPod, With: with},
	}}).Admissions {
		got = append(got, admission.Refusal)
	}
	require.Equal(t, []sdk.Refusal{sdk.RefusalLimit, sdk.RefusalNone, sdk.RefusalNone, sdk.RefusalLimit}, got)
}

func TestAShareThatIsTooSmallForAnyPodIsLent(t *testing.T) {
	q := gpuQuota
	for _, c := range []struct {
		name, config string
		quotas       []*sdk.Quota
		// Quotas a and b each submit a pod of 8 cards, to a cluster of 8.
		running int
	}{
		{name: "between siblings", quotas: []*sdk.Quota{q("a", 0, 8), q("b", 0, 8)}, running: 1},
		{name: "between cousins", quotas: []*sdk.Quota{q("P", 0, 8), q("Q", 0, 8), q("a", 0, 8, under("P")), q("b", 0, 8, under("Q"))}, running: 1},
		{name: "not if turned off", config: `{"lendUnusableShares":false}`, quotas: []*sdk.Quota{q("a", 0, 8), q("b", 0, 8)}},
		{name: "not without weight", quotas: []*sdk.Quota{q("a", 4, 8, weighing(nil)), q("b", 4, 8, weighing(nil))}},
		{name: "not from a min that is kept", quotas: []*sdk.Quota{q("a", 0, 8), q("b", 0, 8), q("k", 1, 8, keepingMin)}},
		{name: "not past a parent's max", quotas: []*sdk.Quota{q("P", 0, 7), q("Q", 0, 7), q("a", 0, 8, under("P")), q("b", 0, 8, under("Q"))}},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster := newCluster(inWasm(t, c.config), gpus(8), c.quotas...)
			cluster.submit("a", gpus(8))
			cluster.submit("b", gpus(8))
			require.Empty(t, cluster.settle(t))
			require.Len(t, cluster.running(), c.running)
			require.Empty(t, cluster.over())
		})
	}
}

func TestALentShareGoesBackOnceItsOwnerCanUseIt(t *testing.T) {
	c := newCluster(native(t, ""), gpus(8), gpuQuota("a", 0, 8), gpuQuota("b", 0, 8))
	large, other := c.submit("a", gpus(8)), c.submit("b", gpus(8))
	require.Empty(t, c.settle(t))
	require.Equal(t, sdk.RefusalShare, c.admit(other).Refusal)

	c.remove(other)
	small := c.submit("b", gpus(2))
	require.Equal(t, []string{"a"}, c.over())
	require.Equal(t, []*pod{large}, c.settle(t))
	require.Equal(t, []*pod{small}, c.running())
}

func TestAShareThatItsOwnerCanUseIsNotLent(t *testing.T) {
	c := newCluster(native(t, ""), gpus(8), gpuQuota("a", 0, 8), gpuQuota("b", 0, 8))
	c.submit("b", gpus(4))
	require.Equal(t, sdk.RefusalShare, c.admit(c.submit("a", gpus(8))).Refusal)
}

func TestWhatACousinHasBorrowedIsNotLentAgain(t *testing.T) {
	q := gpuQuota
	for name, sibling := range map[string]*sdk.Quota{"keeps": q("sibling", 4, 4, under("P"), keepingMin), "waits for": q("sibling", 4, 4, under("P"))} {
		t.Run("its sibling "+name+" its min", func(t *testing.T) {
			c := newCluster(native(t, ""), gpus(12), q("P", 6, 12), sibling, q("borrower", 0, 12, under("P")), q("a", 0, 12), q("idle", 6, 12))
			if !sibling.KeepsMin {
				c.submit("sibling", gpus(4))
			}
			c.submit("idle", gpus(12))
			c.run("borrower", 1, gpus(4))
			require.Empty(t, c.over())
			require.Equal(t, sdk.RefusalShare, c.admit(c.submit("a", gpus(5))).Refusal)
			require.Equal(t, sdk.RefusalNone, c.admit(c.submit("a", gpus(4))).Refusal)
		})
	}
}
