package core

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// unusableModels returns the models with an idle card of which a pod could get none, on any node.
func (c *Core) unusableModels(pod *ledger.Pod) []string {
	idle, usable, mayFit := sets.New[string](), sets.New[string](), pod.MayEverFit()
	if len(pod.Requests) == 0 {
		return nil
	}
	for _, node := range c.Ranker.Nodes() {
		fits := mayFit(node)
		for _, card := range node.Cards {
			if card.UsedSlots == 0 && card.Unavailable == "" {
				idle.Insert(card.Model)
			}
			if fits && slices.ContainsFunc(pod.Requests, func(r hami.Request) bool { return r.Vendor == card.Vendor && r.AllowsModel(card.Model) }) {
				usable.Insert(card.Model)
			}
		}
	}
	return sets.List(idle.Difference(usable).Delete(""))
}
