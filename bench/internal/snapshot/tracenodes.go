package snapshot

import (
	"strings"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// TraceNodes returns the sizes of the nodes that are not cordoned. Each has the model of its first card.
func (s *Snapshot) TraceNodes() (nodes []workload.TraceNode) {
	vendors, plain := hami.DefaultVendors(), strings.NewReplacer(",", " ", "|", " ", "[", "", "]", "")
	for _, node := range s.RegisteredNodes() {
		if node.Spec.Unschedulable {
			continue
		}
		n := workload.TraceNode{Name: node.Name, CPUMilli: node.Status.Allocatable.Cpu().MilliValue(), MemoryMiB: node.Status.Allocatable.Memory().Value() >> 20}
		for _, v := range vendors {
			registration := node.Annotations[v.RegisterKey]
			if registration == "" || v.Allocatable(node) <= 0 {
				n.Cards += max(v.Allocatable(node), 0)
				continue
			}
			cards, _ := hami.DecodeCards(registration) // The scheduler too takes a bad one for no cards.
			n.Cards += int64(len(cards))
			if n.Model == "" && len(cards) > 0 {
				n.Model = plain.Replace(cards[0].Type)
			}
		}
		nodes = append(nodes, n)
	}
	return nodes
}
