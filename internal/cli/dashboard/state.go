package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// The most that a page lists of each thing. Its filter finds the others.
const mostModels, mostQuotas, mostWaiting, mostRunning, mostReasons, mostPlugins, mostProblems = 50, 200, 100, 50, 5, 50, 5

const claimsFeed = "resource claims"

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

type totals struct {
	stock
	Nodes   int `json:"nodes"`
	Running int `json:"running"`
	Waiting int `json:"waiting"`
}

// A view is what the user has typed and picked.
type view struct{ filter, node, pod string }

// A state is all that the page shows. static/types.js mirrors it.
type state struct {
	status
	Cluster   string            `json:"cluster"`
	Totals    totals            `json:"totals"`
	Models    capped[*model]    `json:"models"`
	Queue     capped[*workload] `json:"queue"`
	QueueNote string            `json:"queueNote,omitempty"`
	Reasons   capped[counted]   `json:"reasons"`
	Teams     capped[team]      `json:"teams"`
	UsageNote string            `json:"usageNote,omitempty"`
	Running   capped[running]   `json:"running"`
	Plugins   capped[plugin]    `json:"plugins"`
	// These are nil unless the view names one that exists.
	Node *nodePanel `json:"node,omitempty"`
	Pod  *podPanel  `json:"pod,omitempty"`
}

// A cluster is the feeds' records at one moment.
type cluster struct {
	vendors hami.Vendors
	// nodes is by name, and pods by age.
	nodes  []*node
	pods   []*pod
	byName map[string]*pod
	podsOn map[string][]*pod
	loads  map[string][]load
	quotas []*elasticquota.ElasticQuota
	index  *elasticquota.Index
}

func (c *cluster) quotaOf(p *pod) string { return c.index.Find(p.namespace, p.quotaLabel) }

func (d *Dashboard) cluster(s *status) *cluster {
	c := &cluster{
		vendors: d.Vendors, nodes: d.nodes.read(s), pods: d.pods.read(s), quotas: d.quotas.read(s),
		byName: map[string]*pod{}, podsOn: map[string][]*pod{}, loads: map[string][]load{},
	}
	c.index = elasticquota.NewIndex(c.quotas, elasticquota.Gates{})
	slices.SortFunc(c.nodes, func(a, b *node) int { return cmp.Compare(a.name, b.name) })
	slices.SortFunc(c.pods, func(a, b *pod) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.name, b.name)) })
	for _, p := range c.pods {
		c.byName[p.name] = p
		if p.node != "" {
			c.podsOn[p.node] = append(c.podsOn[p.node], p)
		}
	}
	published, claims := d.slices.read(s), d.claims.read(s)
	devices := gather(published, claims, slices.Contains(s.Unread, claimsFeed))
	for _, n := range c.nodes {
		c.loads[n.name] = loads(n, c.podsOn[n.name], devices)
	}
	return c
}

func (d *Dashboard) state(v view) *state {
	s := &state{Cluster: d.Name}
	filter := strings.ToLower(strings.TrimSpace(v.filter))
	matches := func(text string) bool { return filter == "" || strings.Contains(strings.ToLower(text), filter) }
	c, queue, usage := d.cluster(&s.status), d.queue.read(), d.usage.read()

	s.Totals.Nodes = len(c.nodes)
	for _, pods := range c.podsOn {
		s.Totals.Running += len(pods)
	}
	s.Models = first(mostModels, c.models(matches, &s.Totals.stock))
	workloads, reasons := c.workloads(queue.value), map[string]int{}
	var matching []*workload
	for _, w := range workloads {
		s.Totals.Waiting += w.Pods
		if w.matches(matches) {
			matching = append(matching, w)
			reasons[w.Summary] += w.Pods
		}
	}
	s.Queue, s.Reasons, s.QueueNote = first(mostWaiting, matching), first(mostReasons, commonest(reasons)), queueNote(queue)
	s.Teams, s.UsageNote = c.teams(matches, usage.value, s.Totals.Cards, !queue.overdue), usageNote(usage)
	s.Running, s.Plugins = c.runningPods(matches), first(mostPlugins, d.allPlugins(d.plugins.read(&s.status), c.pods))
	s.Node, s.Pod = c.nodePanel(v.node, workloads), c.podPanel(v.pod, workloads)

	if pulse := d.pulse.read(); pulse.overdue || pulse.err != nil {
		s.Failing, s.Problems = true, []string{"The API server does not answer, so this page may be out of date. It will catch up by itself."}
	}
	for _, n := range c.nodes {
		if len(s.Problems) < mostProblems && matches(n.name) {
			s.Problems = append(s.Problems, n.problems...)
		}
	}
	return s
}

type counted struct {
	Text string `json:"text"`
	Pods int    `json:"pods"`
}

func commonest(counts map[string]int) (all []counted) {
	for text, pods := range counts {
		all = append(all, counted{text, pods})
	}
	slices.SortFunc(all, func(a, b counted) int { return cmp.Or(cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.Text, b.Text)) })
	return all
}
