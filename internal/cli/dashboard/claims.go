package dashboard

import (
	"cmp"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A slice is a known driver's ResourceSlice for one node. Any other has no node.
type slice struct {
	name, node, driver string
	pool               resourcev1.ResourcePool
	cards              []card
	// counters holds the counter sets that each device draws on, whether or not it is a card.
	counters map[string][]string
}

func (d *Dashboard) readSlice(object *resourcev1.ResourceSlice) *slice {
	spec, driver := &object.Spec, d.Vendors.Drivers().Find(object.Spec.Driver)
	if driver == nil {
		return &slice{}
	}
	s := &slice{name: object.Name, node: ptr.Deref(spec.NodeName, ""), driver: spec.Driver, pool: spec.Pool, counters: map[string][]string{}}
	for i := range spec.Devices {
		device := &spec.Devices[i]
		id := dra.ID(spec.Driver, spec.Pool.Name, device.Name)
		for _, consumed := range device.ConsumesCounters {
			s.counters[id] = append(s.counters[id], dra.ID(spec.Driver, spec.Pool.Name, consumed.CounterSet))
		}
		read, isCard := driver.Card(spec.Pool.Name, device)
		vendor := d.Vendors.Find(read.Vendor)
		if !isCard || vendor == nil {
			continue
		}
		c := card{
			ID: cmp.Or(read.UUID, device.Name), Model: cmp.Or(read.Model, vendor.Word), Cores: int64(read.Cores), Slots: int64(read.Slots), vendor: vendor, device: id,
		}
		if read.MemoryName != "" {
			c.MemoryMiB = read.MemoryMiB
		}
		for _, taint := range device.Taints {
			if taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
				c.Closed = "tainted " + taint.Key
			}
		}
		s.cards = append(s.cards, c)
	}
	return s
}

// A claim holds its shares whether or not a pod still uses it.
type claim struct {
	name, namespace string
	// pods begins with the one whose quota it counts for.
	pods   []string
	shares []dra.Share
}

func (d *Dashboard) readClaim(object *resourcev1.ResourceClaim) *claim {
	c := &claim{name: object.Namespace + "/" + object.Name, namespace: object.Namespace, shares: d.Vendors.Drivers().Shares(object.Status.Allocation)}
	for _, user := range object.Status.ReservedFor {
		if user.APIGroup == "" && user.Resource == "pods" {
			c.pods = append(c.pods, object.Namespace+"/"+user.Name)
		}
	}
	return c
}

// devices is what the cluster's slices and claims say together.
type devices struct {
	// slices holds each node's current ones, by driver and name.
	slices     map[string][]*slice
	incomplete map[*slice]bool
	// shares is by device, and partitioned lists the counter sets of the devices that have any.
	shares      map[string][]claimed
	partitioned map[string][]string
	// unknown is set while the claims cannot be read.
	unknown bool
}

type claimed struct {
	dra.Share
	claim *claim
}

func gather(all []*slice, claims []*claim, unknown bool) *devices {
	ds := &devices{slices: map[string][]*slice{}, incomplete: map[*slice]bool{}, shares: map[string][]claimed{}, partitioned: map[string][]string{}, unknown: unknown}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.name, b.name) })
	for _, c := range claims {
		for _, share := range c.shares {
			ds.shares[share.ID] = append(ds.shares[share.ID], claimed{share, c})
		}
	}
	pools := map[[2]string][]*slice{}
	for _, s := range all {
		key := [2]string{s.driver, s.pool.Name}
		switch pool := pools[key]; {
		case s.node == "":
		case pool == nil || s.pool.Generation > pool[0].pool.Generation:
			pools[key] = []*slice{s}
		case s.pool.Generation == pool[0].pool.Generation:
			pools[key] = append(pool, s)
		}
	}
	for pool := range maps.Values(pools) {
		for _, s := range pool {
			ds.slices[s.node], ds.incomplete[s] = append(ds.slices[s.node], s), int64(len(pool)) != s.pool.ResourceSliceCount
			for id, sets := range s.counters {
				for _, set := range sets {
					if ds.shares[id] != nil {
						ds.partitioned[set] = append(ds.partitioned[set], id)
					}
				}
			}
		}
	}
	for own := range maps.Values(ds.slices) {
		slices.SortFunc(own, func(a, b *slice) int { return cmp.Or(cmp.Compare(a.driver, b.driver), cmp.Compare(a.name, b.name)) })
	}
	return ds
}

// cardsOf lists each of a node's cards once: as its vendor's device plugin has it while that runs, or else as the first
// driver by name does. It also returns the vendors whose cards are still held in the way that no longer counts.
func (ds *devices) cardsOf(n *node, pods []*pod) (all []card, switching []*hami.Vendor) {
	if len(ds.slices[n.name]) == 0 {
		return n.cards, nil
	}
	all, drivers := slices.Clone(n.cards), map[*hami.Vendor]string{}
	for _, s := range ds.slices[n.name] {
		for _, c := range s.cards {
			if slices.ContainsFunc(n.cards, func(other card) bool { return other.vendor == c.vendor && other.Closed != noDevicePlugin }) {
				if ds.shares[c.device] != nil {
					switching = append(switching, c.vendor)
				}
				continue
			}
			drivers[c.vendor] = cmp.Or(drivers[c.vendor], s.driver)
			if drivers[c.vendor] == s.driver {
				c.Closed = cmp.Or(c.Closed, ds.closed(s, c.device))
				all = append(all, c)
			}
		}
	}
	for _, p := range pods {
		for _, h := range p.holds {
			if drivers[h.vendor] != "" {
				switching = append(switching, h.vendor)
			}
		}
	}
	return slices.DeleteFunc(all, func(c card) bool { return c.device == "" && drivers[c.vendor] != "" }), switching
}

func (ds *devices) closed(s *slice, device string) string {
	switch {
	case ds.unknown:
		return "its claims cannot be read"
	case ds.incomplete[s]:
		return "its driver has not listed all its devices"
	}
	for _, set := range s.counters[device] {
		if slices.ContainsFunc(ds.partitioned[set], func(other string) bool { return other != device }) {
			return "a partition of it is in use"
		}
	}
	return ""
}
