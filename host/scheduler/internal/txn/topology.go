package txn

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A shape stands for the members that take the same room on the same nodes.
type shape struct {
	*Member
	count  int64
	admits func(*corev1.Node) bool
}

// shapes has the largest first. Beyond a few, the smaller ones are left out, which makes any test of them err by saying yes.
func (t *Txn) shapes() (shapes []shape) {
	const most = 8
	positions := map[string]int{}
	for _, m := range t.orders()[0] {
		key := t.shapeOf(m)
		if i, known := positions[key]; known {
			shapes[i].count++
		} else if len(shapes) < most {
			positions[key], shapes = len(shapes), append(shapes, shape{m, 1, t.Framework.Admits(m.Object())})
		}
	}
	return shapes
}

func (t *Txn) shapeOf(m *Member) string {
	if len(t.Members) == 1 {
		return ""
	}
	seen := *m.Rest()
	seen.UID, seen.Labels, seen.Spec.Volumes = "", nil, nil
	return m.RequestsKey() + t.Framework.Fingerprint(&seen, true)
}

// MayUse returns a quick test that a node has room for one of the members, once the pods for which gone is true have gone.
// It errs only by saying yes, and outlives the transaction.
func (t *Txn) MayUse(gone func(*ledger.Pod) bool) func(*ledger.Node) bool {
	shapes := t.shapes()
	for i := range shapes {
		shapes[i].Member = &Member{Pod: shapes[i].Pod}
	}
	return func(node *ledger.Node) bool {
		return slices.ContainsFunc(shapes, func(s shape) bool {
			return (node.MayFit(s.Pod) || gone != nil && slices.ContainsFunc(node.Pods, gone) && node.Without(gone).MayFit(s.Pod)) && s.admits(node.Object)
		})
	}
}

// Uniform reports whether the members are alike and need nothing but room, wherever it is.
func (t *Txn) Uniform() bool {
	if t.Group != nil && (t.Group.Topology() != "" || t.Group.AnyPlaced() != nil) {
		return false
	}
	return len(t.shapes()) == 1 && !t.interacts()
}

// interacts reports whether a member's place may depend on others' by more than the room that they take.
func (t *Txn) interacts() bool {
	return len(t.sharers) > 0 || slices.ContainsFunc(t.Members, func(m *Member) bool { return framework.Interacts(m.Rest()) })
}

// RoomFor returns how many members of a uniform workload a node could hold at most, once the pods for which gone is true have
// gone. It outlives the transaction.
func (t *Txn) RoomFor(gone func(*ledger.Pod) bool) func(*ledger.Node) int64 {
	pod, all := t.Members[0].Pod, int64(len(t.Members))
	return func(node *ledger.Node) int64 {
		if gone != nil && slices.ContainsFunc(node.Pods, gone) {
			node = node.Without(gone)
		}
		return node.MayHold(pod, all)
	}
}

// CouldRun reports whether the nodes may have room for all members when they are empty.
func (t *Txn) CouldRun() bool {
	return t.mayHold(t.shapes(), nil, func(*ledger.Pod) bool { return true })
}

// LacksRoom reports whether a node that a member may go to is too full for it.
func (t *Txn) LacksRoom() bool {
	shapes := t.shapes()
	return slices.ContainsFunc(t.each(nil), func(node *ledger.Node) bool {
		return slices.ContainsFunc(shapes, func(s shape) bool { return !node.MayFit(s.Pod) && node.MayFitEmpty(s.Pod) && s.admits(node.Object) })
	})
}

// each returns some nodes as the transaction has left them, or for nil all, in the order of their names. The result
// holds until the next change.
func (t *Txn) each(names sets.Set[string]) []*ledger.Node {
	t.sync()
	if names == nil {
		return t.Ranker.Nodes()
	}
	var nodes []*ledger.Node
	for _, name := range sets.List(names) {
		nodes = append(nodes, t.Ranker.Node(name))
	}
	return nodes
}

// mayHold reports whether some nodes may have room for all members of each shape, once the pods for which gone is true
// have gone.
func (t *Txn) mayHold(shapes []shape, names sets.Set[string], gone func(*ledger.Pod) bool) bool {
	missing := make([]int64, len(shapes))
	for i, s := range shapes {
		missing[i] = s.count
	}
	for _, node := range t.each(names) {
		for i, s := range shapes {
			if missing[i] <= 0 || !node.MayFitEmpty(s.Pod) || !s.admits(node.Object) {
				continue
			}
			if gone != nil && slices.ContainsFunc(node.Pods, gone) {
				node = node.Without(gone)
			}
			missing[i] -= node.MayHold(s.Pod, missing[i])
		}
		if slices.Max(missing) <= 0 {
			return true
		}
	}
	return false
}

// A domain is the nodes with one value of a group's topology label. Its nodes are nil if any will do.
type domain struct {
	value   string
	nodes   sets.Set[string]
	mayHold bool
}

// divide returns the nodes that have each value of a label, and how many members of a shape they could hold at most.
func divide(all []*ledger.Node, label string, s shape) (nodes map[string]sets.Set[string], room map[string]int64) {
	nodes, room = map[string]sets.Set[string]{}, map[string]int64{}
	for _, node := range all {
		value, labelled := node.Object.Labels[label]
		if !labelled {
			continue
		}
		if nodes[value] == nil {
			nodes[value] = sets.New[string]()
		}
		nodes[value].Insert(node.Object.Name)
		if s.admits(node.Object) {
			room[value] += node.MayHold(s.Pod, podgroup.MaxSize)
		}
	}
	return nodes, room
}

// domains returns those to try the workload in. The one with the least room comes first, which leaves the others to
// larger groups. A group with placed members has only theirs.
func (t *Txn) domains() (domains []domain) {
	if t.Group == nil || t.Group.Topology() == "" {
		return []domain{{mayHold: true}}
	}
	label, largest := t.Group.Topology(), t.shapes()[0]
	nodes, room := divide(t.each(nil), label, largest)
	for _, name := range t.Group.Nodes() {
		if anchor := t.Ranker.Node(name); anchor != nil && nodes[anchor.Object.Labels[label]].Has(name) {
			return []domain{{nodes: nodes[anchor.Object.Labels[label]], mayHold: true}}
		}
	}
	for _, value := range slices.SortedFunc(maps.Keys(nodes), func(a, b string) int { return cmp.Or(cmp.Compare(room[a], room[b]), cmp.Compare(a, b)) }) {
		domains = append(domains, domain{value, nodes[value], room[value] >= largest.count})
	}
	return domains
}

// Within returns the nodes that a further member of a running group must stay on, or nil.
func (t *Txn) Within() sets.Set[string] {
	if domains := t.domains(); len(domains) == 1 {
		return domains[0].nodes
	}
	return nil
}
