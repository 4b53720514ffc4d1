package main

import (
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// maxUpMilli is Crane's MaxUpQuota: a container without a limit that is raised past it loses its quota.
const maxUpMilli = 60_000

// ratios are in percent. A pod under several rules gets the largest of each.
type ratios struct{ floor, step int64 }

func ratiosOf(rules []*rule) (r ratios) {
	for _, each := range rules {
		r.floor, r.step = max(r.floor, int64(each.MinCpuPercent)), max(r.step, int64(each.StepCpuPercent))
	}
	return r
}

func quotaOf(container *sdk.QosContainer, milli float64) int64 {
	return int64(milli*float64(container.PeriodUs)/1000 + tolerance)
}

func milliOf(container *sdk.QosContainer, quota int64) float64 {
	return float64(quota) * 1000 / float64(container.PeriodUs)
}

// lower takes pods down by one step each until the gaps are closed.
func (c *cycle) lower(gaps []*gap) {
	stepped := make([]bool, len(c.Pods))
	for _, g := range filter(gaps, (*gap).open) {
		for _, i := range c.candidates(g) {
			if !g.open() {
				break
			}
			if stepped[i] {
				continue
			}
			stepped[i] = true
			var rules []*rule
			for _, each := range gaps {
				rules = append(rules, each.allowing(i)...)
			}
			freed := c.lowerPod(i, ratiosOf(rules), rules[0])
			for _, each := range gaps {
				if each.metric.scale != nil {
					each.left -= freed * each.metric.scale(c.QosQuery)
				}
			}
		}
	}
}

// lowerPod returns the millicores that it frees.
func (c *cycle) lowerPod(pod int, r ratios, under *rule) (freed float64) {
	for i, container := range c.Pods[pod].Containers {
		quota := container.QuotaUs * (100 - r.step) / 100
		if container.QuotaUs == sdk.NoQuota {
			quota = quotaOf(container, container.CpuMilli*float64(100-r.step)/100)
		}
		floor := max(float64(container.RequestMilli), float64(container.LimitMilli*r.floor)/100)
		quota = max(quota, quotaOf(container, floor), sdk.MinQuota)
		if container.CpuMilli > 0 && !container.Refused && sdk.QuotaBelow(quota, container.QuotaUs) {
			c.plan.Quotas = append(c.plan.Quotas, &sdk.QosQuota{Pod: uint32(pod), Container: uint32(i), QuotaUs: quota, Rule: under.position})
			freed += max(0, container.CpuMilli-milliOf(container, quota))
		}
	}
	return freed
}

// raise takes lowered pods up by one step each, the most important first, while there is room under the watermarks.
func (c *cycle) raise() {
	throttling := c.rules(func(r *rule) bool { return r.Throttles })
	restored := filter(throttling, func(r *rule) bool { return r.status == sdk.RuleRestored })
	room := c.room(restored)
	var pods []int
	for i, pod := range c.Pods {
		if slices.ContainsFunc(pod.Containers, func(container *sdk.QosContainer) bool { return container.Lowered }) {
			pods = append(pods, i)
		}
	}
	c.sort(pods, cpu, "")
	for _, i := range slices.Backward(pods) {
		own := filter(throttling, func(r *rule) bool { return r.allows(i) })
		if slices.ContainsFunc(own, func(r *rule) bool { return !r.blind() }) {
			own = filter(own, func(r *rule) bool { return r.status == sdk.RuleRestored })
		}
		if len(own) > 0 && room > tolerance {
			room -= c.raisePod(i, ratiosOf(own).step)
		}
	}
}

// room returns the millicores that may be handed back. As in Crane, one unquantified metric lifts the bound.
func (c *cycle) room(restored []*rule) float64 {
	room := math.Inf(1)
	for _, r := range restored {
		switch {
		case r.metric.throttles && r.metric.scale != nil:
			room = min(room, (1+c.Excess)*(r.Watermark-r.samples[0].Value)/r.metric.scale(c.QosQuery))
		case r.metric.crane:
			return math.Inf(1)
		}
	}
	return room
}

// raisePod returns the millicores that the pod may now take beyond what it uses.
func (c *cycle) raisePod(pod int, step int64) (given float64) {
	for i, container := range c.Pods[pod].Containers {
		if !container.Lowered || container.Refused || container.QuotaUs == sdk.NoQuota {
			continue
		}
		quota := container.QuotaUs * (100 + step) / 100
		elastic := quotaOf(container, float64(container.ElasticMilli))
		switch {
		case step == 0:
			// It would never get there by steps.
			quota = container.OriginalQuotaUs
		case container.LimitMilli == 0 && container.QuotaUs < elastic:
			quota = elastic
		case milliOf(container, quota) > float64(min(maxUpMilli, c.CpuMilli)) && container.OriginalQuotaUs == sdk.NoQuota:
			quota = sdk.NoQuota
		}
		// The original quota is the limit, where there is one.
		if sdk.QuotaBelow(container.OriginalQuotaUs, quota) {
			quota = container.OriginalQuotaUs
		}
		c.plan.Quotas = append(c.plan.Quotas, &sdk.QosQuota{Pod: uint32(pod), Container: uint32(i), QuotaUs: quota})
		given += max(0, milliOf(container, quota)-container.CpuMilli)
	}
	return given
}
