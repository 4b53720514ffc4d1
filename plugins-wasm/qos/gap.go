package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// tolerance is how far apart two amounts may be and still be equal.
const tolerance = 1e-9

// A gap is how far one metric of one target is from its lowest watermark.
type gap struct {
	metric *metric
	target
	// rules are those whose candidates may be taken for it.
	rules []*rule
	// left is in the metric's unit. It is infinite if nothing says how much is enough.
	left float64
	// everyone is set if every candidate is to be taken, however little it uses.
	everyone bool
}

func (g *gap) open() bool { return g.left > tolerance }

// gapsAbove returns the gaps of the triggered rules of one action, in the order in which to close them. Crane keeps
// a heap of each metric's watermarks but reads only its top, which is the largest gap.
//
// In Crane, a metric that is not quantified for the action does nothing alone, and has every candidate taken once
// another metric supports the action. That holds here among Crane's metrics; a rule about a card is never widened.
func (c *cycle) gapsAbove(rules []*rule, supports func(*metric) bool) []*gap {
	var gaps []*gap
	for _, r := range filter(rules, func(r *rule) bool { return supports(r.metric) }) {
		for _, sample := range r.triggering {
			t := r.metric.target(sample)
			i := slices.IndexFunc(gaps, func(g *gap) bool { return g.metric == r.metric && g.target == t })
			if i < 0 {
				i, gaps = len(gaps), append(gaps, &gap{metric: r.metric, target: t})
			}
			gaps[i].widen(r, (1+c.Excess)*(sample.Value-r.Watermark))
		}
	}
	slices.SortStableFunc(gaps, func(a, b *gap) int {
		return cmp.Compare(slices.Index(metrics, a.metric), slices.Index(metrics, b.metric))
	})

	isCrane := func(g *gap) bool { return g.metric.crane }
	cranes := filter(rules, func(r *rule) bool { return r.metric.crane })
	if first := slices.IndexFunc(gaps, isCrane); first >= 0 && slices.ContainsFunc(cranes, func(r *rule) bool { return !supports(r.metric) }) {
		all := &gap{metric: gaps[first].metric, rules: cranes, left: math.Inf(1), everyone: true}
		gaps = slices.Insert(slices.DeleteFunc(gaps, isCrane), first, all)
	}
	return gaps
}

func (g *gap) widen(r *rule, to float64) {
	if g.metric.scale == nil {
		to = math.Inf(1)
	}
	g.left = max(g.left, to)
	if !slices.Contains(g.rules, r) {
		g.rules = append(g.rules, r)
	}
}

// allowing returns the gap's rules under which a pod may be taken.
func (g *gap) allowing(pod int) []*rule {
	return filter(g.rules, func(r *rule) bool { return r.allows(pod) })
}

// concerns reports whether taking a pod would do the gap any good.
func (g *gap) concerns(pod *sdk.QosPod) bool {
	used := g.metric.usage.of(pod, g.cardID)
	return (g.podUID == "" || g.podUID == pod.Uid) && (g.everyone || used > 0 || used < 0 && g.metric.usage.optional)
}

// candidates returns the positions of the pods that may be taken for a gap, least important first.
func (c *cycle) candidates(g *gap) []int {
	var pods []int
	for i, pod := range c.Pods {
		if !pod.Leaving && !c.evicted[i] && g.concerns(pod) && slices.ContainsFunc(g.rules, func(r *rule) bool { return r.allows(i) }) {
			pods = append(pods, i)
		}
	}
	c.sort(pods, g.metric.usage, g.cardID)
	return pods
}

// relieve credits the gaps with a pod that is going. Where its part is unknown it may be all that was wanted, so
// the gap waits until it has gone.
func (c *cycle) relieve(gaps []*gap, position int) {
	pod := c.Pods[position]
	for _, g := range gaps {
		used := g.metric.usage.of(pod, g.cardID)
		switch {
		case used < 0 && g.podUID == "":
			g.left = 0
		case !g.concerns(pod):
		case g.everyone:
			if pod.Leaving {
				g.left = 0
			}
		case g.metric.scale != nil:
			g.left -= used * g.metric.scale(c.QosQuery)
		case !pod.Vanished:
			g.left = 0
		}
	}
}
