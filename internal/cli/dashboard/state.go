package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/cli/quotatree"
)

// The most that a page lists of each thing. Its filter finds the others.
const mostModels, mostQuotas, mostPods, mostReasons, mostPlugins, mostProblems = 50, 200, 100, 5, 50, 5

// A capped list holds the first of Total items.
type capped[T any] struct {
	Items []T `json:"items"`
	Total int `json:"total"`
}

func first[T any](most int, items []T) capped[T] {
	return capped[T]{append([]T{}, items[:min(most, len(items))]...), len(items)}
}

type status struct {
	Loading bool `json:"loading"`
	// Failing is set while some resource cannot be read.
	Failing  bool     `json:"failing"`
	Problems []string `json:"problems,omitempty"`
	// Unread names the failing resources that have never been read, which is not the same as having none.
	Unread []string `json:"unread,omitempty"`
}

// A state is all that the page shows. The types in static/dashboard.js mirror it.
type state struct {
	status
	Cluster string                `json:"cluster"`
	Totals  totals                `json:"totals"`
	Groups  capped[*group]        `json:"groups"`
	Quotas  capped[quotatree.Row] `json:"quotas"`
	Waiting capped[*pod]          `json:"waiting"`
	Reasons capped[reason]        `json:"reasons"`
	Plugins capped[plugin]        `json:"plugins"`
	// Cards are those of the node that the user has picked.
	Cards []load `json:"cards,omitempty"`
}

type reason struct {
	Text string `json:"text"`
	Pods int    `json:"pods"`
}

func (d *Dashboard) state(filter, picked string) *state {
	s := &state{Cluster: d.Name}
	filter = strings.ToLower(strings.TrimSpace(filter))
	matches := func(text string) bool { return filter == "" || strings.Contains(strings.ToLower(text), filter) }

	nodes, pods := d.nodes.read(&s.status), d.pods.read(&s.status)
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.name, b.name) })
	slices.SortFunc(pods, func(a, b *pod) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name)) })
	podsOn, decided, reasons := map[string][]*pod{}, map[string]int{}, map[string]int{}
	var waiting []*pod
	for _, p := range pods {
		if p.node != "" {
			s.Totals.Placed++
			podsOn[p.node] = append(podsOn[p.node], p)
			for _, weighted := range p.plugins {
				decided[clip(weighted.Name)]++
			}
		} else if p.Reason != "" {
			if s.Totals.Waiting++; matches(p.Name) || matches(p.Reason) {
				waiting = append(waiting, p)
				reasons[p.Reason]++
			}
		}
	}
	s.Totals.Nodes = len(nodes)
	s.Groups = first(mostModels, heatMap(nodes, podsOn, matches, &s.Totals))
	s.Waiting, s.Reasons = first(mostPods, waiting), first(mostReasons, commonest(reasons))
	s.Quotas = upperLevels(quotatree.Rows(d.quotas.read(&s.status), matches))
	s.Plugins = first(mostPlugins, d.allPlugins(d.plugins.read(&s.status), decided))
	for _, n := range nodes {
		if n.name == picked {
			s.Cards = loads(n, podsOn[picked])
		}
		if len(s.Problems) < mostProblems && matches(n.name) {
			s.Problems = append(s.Problems, n.problems...)
		}
	}
	return s
}

func commonest(counts map[string]int) (reasons []reason) {
	for text, pods := range counts {
		reasons = append(reasons, reason{text, pods})
	}
	slices.SortFunc(reasons, func(a, b reason) int { return cmp.Or(cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.Text, b.Text)) })
	return reasons
}

// upperLevels leaves out the deepest quotas first, so that a large tree keeps its shape.
func upperLevels(rows []quotatree.Row) capped[quotatree.Row] {
	total := len(rows)
	if total > mostQuotas {
		byDepth := slices.SortedFunc(slices.Values(rows), func(a, b quotatree.Row) int { return cmp.Compare(a.Depth, b.Depth) })
		tooDeep := max(1, byDepth[mostQuotas].Depth)
		rows = slices.DeleteFunc(rows, func(row quotatree.Row) bool { return row.Depth >= tooDeep })
	}
	return capped[quotatree.Row]{first(mostQuotas, rows).Items, total}
}

// allPlugins adds to the resources those that only pods' decisions, or the command line, tell of.
func (d *Dashboard) allPlugins(plugins []plugin, decided map[string]int) []plugin {
	slices.SortFunc(plugins, func(a, b plugin) int { return cmp.Compare(a.Source, b.Source) })
	unclaimed := maps.Clone(decided)
	for i, p := range plugins {
		plugins[i].Pods = decided[p.Name]
		delete(unclaimed, p.Name)
	}
	for _, given := range d.Plugins {
		plugins = append(plugins, plugin{Name: given, Source: "--plugin"})
	}
	for _, named := range commonest(unclaimed) {
		plugins = append(plugins, plugin{Name: named.Text, Source: "pods' decisions", Pods: named.Pods})
	}
	return plugins
}
