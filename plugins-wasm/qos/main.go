// Qos is Inlay's built-in qos plugin. It decides which pods of a node are throttled, restored or evicted, and
// whether the node takes new ones.
package main

import (
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() { sdk.RegisterQos(sdk.Manifest{Name: "qos", Version: "1"}, plugin{}) }

func main() {}

type plugin struct{}

// A cycle is the work on one query.
type cycle struct {
	*sdk.QosQuery
	plan *sdk.QosPlan
	// acting holds the rules that are not previews.
	acting []*rule
	// evicted marks the pods that the plan evicts.
	evicted []bool
}

func (plugin) Plan(query *sdk.QosQuery) *sdk.QosPlan {
	c := &cycle{QosQuery: query, plan: &sdk.QosPlan{}, evicted: make([]bool, len(query.Pods))}
	before, known := decodeState(query.State)
	after := state{lastTrigger: before.lastTrigger, counters: map[string]counters{}}
	// Someone tainted the node, at a time that is lost. A whole cooldown is the safe guess.
	if !known && query.UnderPressure || after.lastTrigger > query.TimeMs {
		after.lastTrigger = query.TimeMs
	}
	for i := range query.Rules {
		r := newRule(query, i)
		after.counters[r.key()] = r.count(before.counters[r.key()])
		c.plan.Statuses = append(c.plan.Statuses, r.status)
		if !r.Preview {
			c.acting = append(c.acting, r)
		}
	}

	switch triggered := c.rules(func(r *rule) bool { return r.status == sdk.RuleTriggered }); {
	case len(triggered) > 0:
		after.lastTrigger, c.plan.UnderPressure = query.TimeMs, true
		// A pod that has just gone is still in the node's rates, so the next sample is the one to believe. On a
		// node where some pod always has, waiting for that one would never end.
		after.paused = !before.paused && slices.ContainsFunc(query.Pods, func(p *sdk.QosPod) bool { return p.Vanished })
		c.avoid(triggered, !after.paused)
	case c.cooled(query.TimeMs - after.lastTrigger):
		c.raise()
	default:
		c.plan.UnderPressure = query.UnderPressure
	}
	c.plan.State = after.encode()
	return c.plan
}

func (c *cycle) rules(keep func(*rule) bool) []*rule { return filter(c.acting, keep) }

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// cooled reports whether some restored rule's cooldown is over. Rules that all have lost their series, as when the
// pods that they watched are gone, would never be restored: they let go once the longest cooldown is over.
func (c *cycle) cooled(quietMs int64) bool {
	over := func(r *rule) bool { return quietMs > r.CooldownSeconds*1000 }
	return slices.ContainsFunc(c.acting, func(r *rule) bool { return r.status == sdk.RuleRestored && over(r) }) ||
		!slices.ContainsFunc(c.acting, func(r *rule) bool { return !r.blind() || !over(r) })
}

// avoid evicts, and then throttles for whatever relief is still wanted.
func (c *cycle) avoid(triggered []*rule, mayEvict bool) {
	evictions := c.gapsAbove(filter(triggered, func(r *rule) bool { return r.Evicts }), func(m *metric) bool { return m.evicts })
	throttles := c.gapsAbove(filter(triggered, func(r *rule) bool { return r.Throttles }), func(m *metric) bool { return m.throttles })
	// A throttle can be undone, so one that cannot tell what is enough does not wait for pods to go.
	all := slices.Concat(evictions, filter(throttles, func(g *gap) bool { return !math.IsInf(g.left, 1) }))
	for i, pod := range c.Pods {
		if pod.Leaving || pod.Vanished {
			c.relieve(all, i)
		}
	}
	if mayEvict {
		c.evict(evictions, all)
	}
	c.lower(throttles)
}
