package gang

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/podgroup"
)

// nearAnchors returns the nodes that share the topology of a group's placed members, or nil if any will do.
func (s *Groups) nearAnchors(c census) sets.Set[string] {
	if c.topology == "" {
		return nil
	}
	nodes := s.options.Plugin.Ledger
	for _, name := range c.anchors {
		anchor := nodes.Node(name)
		if anchor == nil {
			continue
		}
		if value, labelled := anchor.Object.Labels[c.topology]; labelled {
			near := sets.New(name)
			for _, node := range nodes.Nodes() {
				if other, labelled := node.Object.Labels[c.topology]; labelled && other == value {
					near.Insert(node.Object.Name)
				}
			}
			return near
		}
	}
	return nil
}

// domains returns the sets of nodes to try the group in. The one with the least room that may do comes first, which
// leaves the others to larger groups. If none may do, the roomiest is there to say why.
func (p *planner) domains() []sets.Set[string] {
	if near := p.nearAnchors(p.census); near != nil || p.topology == "" {
		return []sets.Set[string]{near}
	}
	largest, alike := p.orders[0][0], int64(0)
	for _, pod := range p.orders[0] {
		if same(pod, largest) {
			alike++
		}
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(largest.Object)
	nodes, room := map[string]sets.Set[string]{}, map[string]int64{}
	for _, node := range p.Ranker.Nodes() {
		value, labelled := node.Object.Labels[p.topology]
		if !labelled {
			continue
		}
		if nodes[value] == nil {
			nodes[value] = sets.New[string]()
		}
		nodes[value].Insert(node.Object.Name)
		_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Object.Spec.Taints, largest.Object.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
		if matches, _ := affinity.Match(node.Object); matches && !tainted { // A malformed affinity matches nothing.
			room[value] += node.MayHold(largest, podgroup.MaxSize)
		}
	}
	values := slices.SortedFunc(maps.Keys(nodes), func(a, b string) int { return cmp.Or(cmp.Compare(room[a], room[b]), cmp.Compare(a, b)) })
	var domains []sets.Set[string]
	for i, value := range values {
		if room[value] >= alike || i == len(values)-1 {
			domains = append(domains, nodes[value])
		}
	}
	return domains
}

// same reports whether two pods take the same room on the same nodes.
func same(a, b *ledger.Pod) bool {
	x, y := &a.Object.Spec, &b.Object.Spec
	return reflect.DeepEqual(a.Shape(), b.Shape()) && maps.Equal(x.NodeSelector, y.NodeSelector) &&
		apiequality.Semantic.DeepEqual(x.Affinity, y.Affinity) && apiequality.Semantic.DeepEqual(x.Tolerations, y.Tolerations)
}
