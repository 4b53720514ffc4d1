package dashboard

import (
	"cmp"
	"maps"
	"slices"
)

// closedLevel stands in the heat map for a card that takes no new pods.
const closedLevel = -1

// A load is a card with what is held of it.
type load struct {
	card
	UsedMiB   int64    `json:"usedMiB"`
	UsedCores int64    `json:"usedCores"`
	Pods      []string `json:"pods,omitempty"`
	// Share is the larger of the memory and core fractions of all its pods together.
	Share float64 `json:"share"`
}

// loads spreads a node's pods over its cards. Whole cards without names are drawn on the first idle ones.
func loads(n *node, pods []*pod) []load {
	all := make([]load, len(n.cards))
	for i, c := range n.cards {
		all[i].card = c
	}
	for _, p := range pods {
		for _, h := range p.holds {
			if i := slices.IndexFunc(n.cards, func(c card) bool { return h.id != "" && c.ID == h.id && c.vendor == h.vendor }); i >= 0 {
				l := &all[i]
				l.UsedMiB, l.UsedCores, l.Pods = l.UsedMiB+h.most.memoryMiB, l.UsedCores+h.most.cores, append(l.Pods, p.Name)
				l.Share = max(fraction(l.UsedMiB, l.MemoryMiB), fraction(l.UsedCores, l.Cores))
			}
		}
	}
	for _, p := range pods {
		for _, h := range p.holds {
			for i, left := 0, h.most.wholeCards; i < len(all) && left > 0; i++ {
				if l := &all[i]; l.vendor == h.vendor && l.Pods == nil {
					l.UsedMiB, l.UsedCores, l.Pods, l.Share = l.MemoryMiB, l.Cores, []string{p.Name}, 1
					left--
				}
			}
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
func (l load) level() int {
	switch {
	case l.Closed != "":
		return closedLevel
	case l.Pods == nil:
		return 0
	}
	return max(1, int(100*l.Share+0.5))
}

// A group is the nodes whose first card is of one model. Levels has a row for each node, with a level for each card.
type group struct {
	Model  string   `json:"model"`
	Nodes  []string `json:"nodes"`
	Levels [][]int  `json:"levels"`
}

type totals struct {
	Nodes  int `json:"nodes"`
	Cards  int `json:"cards"`
	Idle   int `json:"idle"`
	Closed int `json:"closed"`
	// Allocated is in cards.
	Allocated float64 `json:"allocated"`
	Placed    int     `json:"placed"`
	Waiting   int     `json:"waiting"`
}

// heatMap draws the nodes that match, and counts the cards of all.
func heatMap(nodes []*node, podsOn map[string][]*pod, matches func(string) bool, t *totals) []*group {
	groups := map[string]*group{}
	for _, n := range nodes {
		levels := make([]int, len(n.cards))
		for i, l := range loads(n, podsOn[n.name]) {
			t.Cards, t.Allocated = t.Cards+1, t.Allocated+l.Share
			switch levels[i] = l.level(); levels[i] {
			case closedLevel:
				t.Closed++
			case 0:
				t.Idle++
			}
		}
		if len(levels) == 0 || !matches(n.name) && !matches(n.cards[0].Model) {
			continue
		}
		model := n.cards[0].Model
		g := cmp.Or(groups[model], &group{Model: model})
		g.Nodes, g.Levels, groups[model] = append(g.Nodes, n.name), append(g.Levels, levels), g
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int { return cmp.Compare(a.Model, b.Model) })
}
