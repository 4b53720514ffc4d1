package main

import (
	"cmp"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

type pod struct {
	*sdk.QuotaPod
	running bool
	// unplaceable pods fit no node.
	unplaceable bool
}

func usageOf(quota string, pods []*pod) *sdk.Usage {
	request, used, fixedRequest, fixedUsed, leaving, smallest := amounts{}, amounts{}, amounts{}, amounts{}, amounts{}, amounts{}
	for _, p := range pods {
		if p.Quota != quota {
			continue
		}
		addIf := func(sum amounts, condition bool) {
			if condition {
				sum.add(p.Amounts)
			}
		}
		addIf(request, true)
		addIf(used, p.running)
		addIf(fixedRequest, p.NonPreemptible)
		addIf(fixedUsed, p.NonPreemptible && p.running)
		addIf(leaving, p.Leaving)
		for _, a := range p.Amounts {
			if !p.running && a.Value > 0 {
				smallest[a.Resource] = min(a.Value, cmp.Or(smallest[a.Resource], unlimited))
			}
		}
	}
	return &sdk.Usage{
		Quota: quota, Request: request.list(), Used: used.list(), NonPreemptibleRequest: fixedRequest.list(),
		NonPreemptibleUsed: fixedUsed.list(), Leaving: leaving.list(), SmallestWaiting: smallest.list(),
	}
}

// A cluster plays the host's part, with one node.
type cluster struct {
	keeper   keeper
	capacity amounts
	// quotas has each after its parent.
	quotas   []*sdk.Quota
	pods     []*pod
	clock    int64
	statuses map[string]*sdk.QuotaStatus
}

func newCluster(k keeper, capacity amounts, quotas ...*sdk.Quota) *cluster {
	c := &cluster{capacity: capacity, quotas: quotas}
	return c.rebuiltOn(k)
}

// rebuiltOn returns a copy of the cluster whose keeper has been told everything at once.
func (c cluster) rebuiltOn(k keeper) *cluster {
	c.keeper, c.statuses = k, map[string]*sdk.QuotaStatus{}
	c.change(&sdk.QuotaChanges{Capacity: &sdk.Capacity{Total: c.capacity.list()}, Quotas: c.quotas})
	return &c
}

func (c *cluster) change(changes *sdk.QuotaChanges) { c.ask(&abi.QuotaQuery{Changes: changes}) }

func (c *cluster) resize(capacity amounts) {
	c.capacity = capacity
	c.change(&sdk.QuotaChanges{Capacity: &sdk.Capacity{Total: capacity.list()}})
}

// ask sends every quota's usage with the query, so that tests may change pods as they like.
func (c *cluster) ask(query *abi.QuotaQuery) *abi.Answer {
	query.Changes = cmp.Or(query.Changes, &sdk.QuotaChanges{})
	for _, q := range c.quotas {
		query.Changes.Usage = append(query.Changes.Usage, usageOf(q.Name, c.pods))
	}
	return c.keeper(query)
}

func (c *cluster) submit(quota string, request amounts) *pod {
	p := &pod{QuotaPod: &sdk.QuotaPod{Quota: quota, Amounts: request.list()}}
	c.pods = append(c.pods, p)
	return p
}

func (c *cluster) start(p *pod) {
	c.clock++
	p.running, p.StartTime = true, c.clock
}

// run starts so many pods without asking.
func (c *cluster) run(quota string, count int, request amounts) (pods []*pod) {
	for range count {
		pods = append(pods, c.submit(quota, request))
		c.start(pods[len(pods)-1])
	}
	return pods
}

func (c *cluster) remove(pods ...*pod) {
	c.pods = slices.DeleteFunc(slices.Clone(c.pods), func(p *pod) bool { return slices.Contains(pods, p) })
}

func records(pods []*pod) (list []*sdk.QuotaPod) {
	for _, p := range pods {
		list = append(list, p.QuotaPod)
	}
	return list
}

func (c *cluster) admit(p *pod, without ...*pod) *sdk.Admission {
	return c.ask(&abi.QuotaQuery{Claims: []*sdk.Claim{{Pod: p.QuotaPod, Without: records(without)}}}).Admissions[0]
}

func (c *cluster) report() map[string]*sdk.QuotaStatus {
	for _, status := range c.ask(&abi.QuotaQuery{Report: true}).Statuses {
		c.statuses[status.Quota] = status
	}
	return c.statuses
}

func (c *cluster) runtimes(resource string) amounts {
	runtimes := amounts{}
	for name, status := range c.report() {
		if value, listed := sdk.AmountOf(status.Runtime, resource); listed {
			runtimes[name] = value
		}
	}
	return runtimes
}

func (c *cluster) over() (names []string) {
	for name, status := range c.report() {
		if status.Over {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *cluster) running() []*pod {
	return slices.DeleteFunc(slices.Clone(c.pods), func(p *pod) bool { return !p.running })
}
