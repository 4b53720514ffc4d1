package abi

import "slices"

func listed(pairs []*Pair, keys []string) (kept []*Pair) {
	for _, key := range keys {
		if i := slices.IndexFunc(pairs, func(pair *Pair) bool { return pair.Key == key }); i >= 0 {
			kept = append(kept, pairs[i])
		}
	}
	return kept
}

// PodView returns what a plugin with this manifest is sent of a pod.
func (x *Manifest) PodView(pod *Pod) *Pod {
	view := pod.CloneVT()
	view.Labels, view.Annotations = listed(view.Labels, x.PodLabels), listed(view.Annotations, x.PodAnnotations)
	if !x.Uncacheable {
		view.Name = ""
	}
	if !x.PodNamespace {
		view.Namespace = ""
	}
	return view
}

// NodeView returns what a plugin with this manifest is sent of a node, in a question about a pod.
func (x *Manifest) NodeView(node *Node, pod *Pod) *Node {
	view := node.CloneVT()
	view.Labels, view.Annotations = listed(view.Labels, x.NodeLabels), listed(view.Annotations, x.NodeAnnotations)
	if x.IgnoresUse {
		view.UsedCpuMilli, view.UsedMemoryBytes = 0, 0
		for _, card := range view.Cards {
			card.UsedSlots, card.UsedMemoryMib, card.UsedCores = 0, 0, 0
		}
	}
	for _, card := range view.Cards {
		card.Unavailable = x.Unavailable(card)
	}
	if x.NodeIdentity {
		return view
	}
	view.Name = ""
	for _, card := range view.Cards {
		names := func(r *Request) bool {
			return slices.Contains(r.UseIds, card.Id) || slices.Contains(r.AvoidIds, card.Id)
		}
		if !slices.ContainsFunc(pod.GetRequests(), names) {
			card.Id = ""
		}
	}
	return view
}

// PlacedView returns what a plugin with this manifest is told of a placed pod.
func (x *Manifest) PlacedView(placed *PlacedPod) *PlacedPod {
	view := &PlacedPod{Id: placed.Id, Pod: &Pod{}, GpuMilli: placed.GpuMilli}
	if placed.Pod != nil {
		view.Pod = x.PodView(placed.Pod)
	}
	if x.NodeIdentity {
		view.Node = placed.Node
	}
	return view
}

// Unavailable returns why a plugin with this manifest is told that a card takes no new container, or "".
func (x *Manifest) Unavailable(card *Card) string {
	if card.Variant != 0 && card.Unavailable == "" && !x.Claims && slices.Contains(x.Roles, Role_ROLE_DEVICE) {
		return "CardServedByDRA"
	}
	return card.Unavailable
}
