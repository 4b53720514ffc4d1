package dra

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
)

// CardsByNode returns the cards in each pool's newest slices. Where two drivers describe one vendor's cards on a node,
// the first by name counts.
func (ds Drivers) CardsByNode(all []resourcev1.ResourceSlice) map[string][]Card {
	type pool struct{ driver, name string }
	type vendorOnNode struct{ vendor, node string }
	newest := map[pool]int64{}
	var specs []*resourcev1.ResourceSliceSpec
	for i := range all {
		if spec := &all[i].Spec; spec.NodeName != nil && ds.Find(spec.Driver) != nil {
			key := pool{spec.Driver, spec.Pool.Name}
			newest[key], specs = max(newest[key], spec.Pool.Generation), append(specs, spec)
		}
	}
	slices.SortStableFunc(specs, func(a, b *resourcev1.ResourceSliceSpec) int { return cmp.Compare(a.Driver, b.Driver) })
	cards, sources := map[string][]Card{}, map[vendorOnNode]string{}
	for _, spec := range specs {
		if spec.Pool.Generation < newest[pool{spec.Driver, spec.Pool.Name}] {
			continue
		}
		for i := range spec.Devices {
			card, isCard := ds.Find(spec.Driver).Card(spec.Pool.Name, &spec.Devices[i])
			if key := (vendorOnNode{card.Vendor, *spec.NodeName}); isCard && cmp.Or(sources[key], spec.Driver) == spec.Driver {
				sources[key], cards[key.node] = spec.Driver, append(cards[key.node], card)
			}
		}
	}
	return cards
}
