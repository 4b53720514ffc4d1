package dashboard

import (
	"cmp"
	"maps"
	"slices"
)

// closedLevel stands in the map for a card that takes no new pods.
const closedLevel = -1

// A load is a card with what is held of it.
type load struct {
	card
	UsedMiB   int64    `json:"usedMiB"`
	UsedCores int64    `json:"usedCores"`
	UsedSlots int64    `json:"usedSlots"`
	Tenants   []tenant `json:"tenants,omitempty"`
	// Share is the larger of the memory and core fractions of all its tenants together.
	Share float64 `json:"share"`
}

// A tenant is a pod, or a claim with any number of them.
type tenant struct {
	Pods  []string `json:"pods,omitempty"`
	Claim string   `json:"claim,omitempty"`

	use
	namespace string
}

func (l *load) add(t tenant) {
	l.UsedMiB, l.UsedCores, l.UsedSlots, l.Tenants = l.UsedMiB+t.memoryMiB, l.UsedCores+t.cores, l.UsedSlots+t.slots, append(l.Tenants, t)
	l.Share = max(fraction(l.UsedMiB, l.MemoryMiB), fraction(l.UsedCores, l.Cores))
	if l.MemoryMiB == 0 && l.Cores == 0 {
		l.Share = 1
	}
}

// milli is what a tenant counts for in a quota: the larger of its two fractions, rounded up.
func (c *card) milli(u use) int64 {
	part := func(used, all int64) int64 { return (min(used, all)*1000 + all - 1) / max(all, 1) }
	return cmp.Or(max(part(u.memoryMiB, c.MemoryMiB), part(u.cores, c.Cores), 0), 1000)
}

// loads spreads a node's pods and claims over its cards. Whole cards without names are drawn on the first idle ones.
func loads(n *node, pods []*pod, ds *devices) []load {
	cards, switching := ds.cardsOf(n, pods)
	all := make([]load, len(cards))
	for i, c := range cards {
		all[i].card = c
		for _, share := range ds.shares[c.device] {
			memory, cores := share.On(c.MemoryMiB, int32(c.Cores))
			all[i].add(tenant{share.claim.pods, share.claim.name, use{memory, int64(cores), 1}, share.claim.namespace})
		}
	}
	for _, p := range pods {
		for _, h := range p.holds {
			if i := slices.IndexFunc(cards, func(c card) bool { return h.id != "" && c.ID == h.id && c.vendor == h.vendor }); i >= 0 {
				all[i].add(tenant{Pods: []string{p.name}, use: h.most, namespace: p.namespace})
			}
		}
	}
	for _, p := range pods {
		for _, h := range p.holds {
			for i, left := 0, h.most.slots; h.id == "" && i < len(all) && left > 0; i++ {
				if l := &all[i]; l.vendor == h.vendor && l.Tenants == nil {
					l.add(tenant{Pods: []string{p.name}, use: use{l.MemoryMiB, l.Cores, 1}, namespace: p.namespace})
					left--
				}
			}
		}
	}
	for i := range all {
		switch l := &all[i]; {
		case l.Closed != "":
		case n.closed != "":
			l.Closed = n.closed
		case slices.Contains(switching, l.vendor):
			l.Closed = "changing between a device plugin and DRA"
		case l.UsedSlots >= l.Slots && l.Share < 1:
			l.Closed = "no slot left"
		}
	}
	return all
}

func fraction(used, size int64) float64 {
	if size <= 0 {
		return 0
	}
	return min(1, max(0, float64(used)/float64(size)))
}

// level is in percent, and 0 only for an idle card.
func (l *load) level() int {
	switch {
	case l.Closed != "":
		return closedLevel
	case l.Tenants == nil:
		return 0
	}
	return max(1, int(100*l.Share+0.5))
}

// A stock counts cards.
type stock struct {
	Cards int `json:"cards"`
	// Idle cards are open to any pod. Tainted ones have no pod either, but take only those that tolerate their node.
	Idle      int     `json:"idle"`
	Tainted   int     `json:"tainted"`
	Closed    int     `json:"closed"`
	Allocated float64 `json:"allocated"`
	MemoryMiB int64   `json:"memoryMiB"`
	UsedMiB   int64   `json:"usedMiB"`
}

func (s *stock) add(n *node, l *load) {
	s.Cards, s.Allocated, s.MemoryMiB, s.UsedMiB = s.Cards+1, s.Allocated+l.Share, s.MemoryMiB+l.MemoryMiB, s.UsedMiB+min(l.UsedMiB, l.MemoryMiB)
	switch level := l.level(); {
	case level == closedLevel:
		s.Closed++
	case level == 0 && n.taints != "":
		s.Tainted++
	case level == 0:
		s.Idle++
	}
}

// A model counts all its cards, and has a tile for each node that matches the filter.
type model struct {
	Name string `json:"name"`
	stock
	Nodes int    `json:"nodes"`
	Tiles []tile `json:"tiles"`
}

// A tile is a node's cards of one model.
type tile struct {
	Node    string `json:"node"`
	Levels  []int  `json:"levels"`
	Tainted bool   `json:"tainted,omitempty"`
}

// models leaves out those with no tile, and adds the cards of all to the total.
func (c *cluster) models(matches func(string) bool, total *stock) []*model {
	models := map[string]*model{}
	for _, n := range c.nodes {
		wanted := matches(n.name) || slices.ContainsFunc(c.podsOn[n.name], func(p *pod) bool { return matches(p.name) || matches(c.quotaOf(p)) })
		var seen []*model
		for i := range c.loads[n.name] {
			l := &c.loads[n.name][i]
			if models[l.Model] == nil {
				models[l.Model] = &model{Name: l.Model}
			}
			m := models[l.Model]
			m.add(n, l)
			total.add(n, l)
			if !slices.Contains(seen, m) {
				seen, m.Nodes = append(seen, m), m.Nodes+1
				if wanted || matches(m.Name) {
					m.Tiles = append(m.Tiles, tile{Node: n.name, Tainted: n.taints != ""})
				}
			}
			if last := len(m.Tiles) - 1; last >= 0 && m.Tiles[last].Node == n.name {
				m.Tiles[last].Levels = append(m.Tiles[last].Levels, l.level())
			}
		}
	}
	maps.DeleteFunc(models, func(_ string, m *model) bool { return m.Tiles == nil })
	return slices.SortedFunc(maps.Values(models), func(a, b *model) int { return cmp.Compare(a.Name, b.Name) })
}
