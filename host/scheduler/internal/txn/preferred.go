package txn

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// preferredTries bounds the sets of nodes that a preference adds to a plan.
const preferredTries = 4

// planPreferred places all members within one value of the group's preferred label, or else within few, and reports
// whether it could. A preference never evicts, and never keeps a group waiting.
func (t *Txn) planPreferred(required []domain) bool {
	if t.Group == nil || t.Group.Preferred() == "" {
		return false
	}
	var single, several []sets.Set[string]
	for _, d := range required {
		if d.mayHold && len(single) < preferredTries {
			one, few := t.preferredWithin(d.nodes)
			single, several = append(single, one...), append(several, few...)
		}
	}
	candidates := slices.Concat(single[:min(len(single), preferredTries)], several[:min(len(several), preferredTries)])
	return slices.ContainsFunc(candidates, func(nodes sets.Set[string]) bool { return t.planWithin(nodes, true, false) == nil })
}

// preferredWithin divides some nodes by the preferred label. It returns the values that may hold the members, the one with
// the least room first, and then the fewest values that may do so together. Values that have placed members come before others.
func (t *Txn) preferredWithin(within sets.Set[string]) (single, several []sets.Set[string]) {
	largest, used, placed := t.shapes()[0], map[string]int{}, t.Group.Nodes()
	nodes, room := divide(t.each(within), t.Group.Preferred(), largest)
	for value, names := range nodes {
		if names.HasAny(placed...) {
			used[value] = 1
		}
	}
	byRoom := func(sign int) []string {
		return slices.SortedFunc(maps.Keys(nodes), func(a, b string) int {
			return cmp.Or(used[b]-used[a], sign*cmp.Compare(room[a], room[b]), cmp.Compare(a, b))
		})
	}
	for _, value := range byRoom(+1) {
		if room[value] >= largest.count {
			single = append(single, nodes[value])
		}
	}
	together, missing := sets.New[string](), largest.count
	for _, value := range byRoom(-1) {
		maps.Copy(together, nodes[value])
		if missing -= room[value]; missing <= 0 {
			return single, []sets.Set[string]{together}
		}
	}
	return single, nil
}
