package main

import (
	"cmp"
	"math/big"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// naive works out one resource's runtimes from the pods, by the manual and with none of the plugin's state.
type naive struct {
	*cluster
	config   config
	resource string
}

func (n naive) children(parent string) []*sdk.Quota {
	return slices.DeleteFunc(slices.Clone(n.quotas), func(q *sdk.Quota) bool { return q.Parent != parent || q.Unshared })
}

func (n naive) max(q *sdk.Quota) int64 {
	if most, listed := sdk.AmountOf(q.Max, n.resource); listed {
		return most
	}
	return unlimited
}

func (n naive) lends(q *sdk.Quota) bool { return !q.KeepsMin && !n.config.GuaranteeUsage }

func (n naive) own(q *sdk.Quota, runningOnly bool) (sum int64) {
	_, counted := sdk.AmountOf(q.Max, n.resource)
	for _, p := range n.pods {
		if p.Quota == q.Name && (counted || q.Unshared) && (p.running || !runningOnly) {
			sum = plus(sum, valueOf(p.Amounts, n.resource))
		}
	}
	return sum
}

func (n naive) demand(q *sdk.Quota) int64 {
	request := n.own(q, false)
	for _, child := range n.children(q.Name) {
		request = plus(request, n.demand(child))
	}
	if !n.lends(q) {
		request = max(request, valueOf(q.Min, n.resource))
	}
	return min(request, n.max(q))
}

func (n naive) guaranteed(q *sdk.Quota) int64 {
	if !n.config.GuaranteeUsage {
		return 0
	}
	allocated := n.own(q, true)
	for _, child := range n.children(q.Name) {
		allocated = plus(allocated, n.guaranteed(child))
	}
	return max(allocated, valueOf(q.Min, n.resource))
}

func share128(amount, part int64, whole *big.Int) (int64, *big.Int) {
	product := new(big.Int).Mul(big.NewInt(amount), big.NewInt(part))
	quotient, remainder := product.QuoRem(product, whole, new(big.Int))
	return quotient.Int64(), remainder
}

func sumOf(quotas []*sdk.Quota, value func(*sdk.Quota) int64) *big.Int {
	sum := new(big.Int)
	for _, q := range quotas {
		sum.Add(sum, big.NewInt(value(q)))
	}
	return sum
}

// runtimes covers the quotas whose max has the resource.
func (n naive) runtimes() amounts {
	runtimes := amounts{}
	total, listed := n.capacity[n.resource]
	n.divide("", minus(total, n.own(n.quotas[0], true)), listed, runtimes)
	for _, q := range n.quotas {
		if _, limited := sdk.AmountOf(q.Max, n.resource); !limited {
			delete(runtimes, q.Name)
		}
	}
	return runtimes
}

func (n naive) divide(parent string, total int64, scale bool, runtimes amounts) {
	siblings := n.children(parent)
	least := func(q *sdk.Quota) int64 { return valueOf(q.Min, n.resource) }
	weight := func(q *sdk.Quota) int64 { return valueOf(q.Weight, n.resource) }
	mins, pool := sumOf(siblings, least), total
	var hungry []*sdk.Quota
	for _, q := range siblings {
		floor := least(q)
		if scale && n.config.EnableMinQuotaScale && mins.Cmp(big.NewInt(total)) > 0 {
			floor, _ = share128(total, floor, mins)
		}
		floor = min(max(floor, n.guaranteed(q)), n.max(q))
		if runtimes[q.Name] = floor; n.demand(q) > floor {
			hungry = append(hungry, q)
		} else if n.lends(q) {
			runtimes[q.Name] = n.demand(q)
		}
		pool = minus(pool, runtimes[q.Name])
	}
	for weights := sumOf(hungry, weight); pool > 0 && weights.Sign() > 0; weights = sumOf(hungry, weight) {
		gains, remainders, left := amounts{}, map[string]*big.Int{}, pool
		for _, q := range hungry {
			gains[q.Name], remainders[q.Name] = share128(pool, weight(q), weights)
			left -= gains[q.Name]
		}
		slices.SortFunc(hungry, func(a, b *sdk.Quota) int {
			return cmp.Or(remainders[b.Name].Cmp(remainders[a.Name]), cmp.Compare(a.Name, b.Name))
		})
		for _, q := range hungry[:left] {
			gains[q.Name]++
		}
		for _, q := range hungry {
			gain := min(gains[q.Name], n.demand(q)-runtimes[q.Name])
			runtimes[q.Name], pool = runtimes[q.Name]+gain, pool-gain
		}
		hungry = slices.DeleteFunc(hungry, func(q *sdk.Quota) bool { return runtimes[q.Name] == n.demand(q) })
	}
	for _, q := range siblings {
		n.divide(q.Name, runtimes[q.Name], true, runtimes)
	}
}
