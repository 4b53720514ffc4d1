package audit

import (
	"cmp"
	"context"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"
)

// A device is one of a ResourceSlice.
type device struct {
	*resourcev1.Device
	// node is empty for a device that several nodes reach.
	id, driver, pool, node string
	// vendor is nil unless it is a card.
	vendor *vendor
}

// cardKinds has positions in vendors, by a device's driver and its attribute "type", or else "vendor".
var cardKinds = map[[2]string]int{
	{"gpu.inlay.dev", "NVIDIA"}: 0, {"gpu.nvidia.com", "gpu"}: 0, {"hami-core-gpu.project-hami.io", "hami-gpu"}: 0,
	{"gpu.inlay.dev", "DCU"}: 1, {"dra.hygon.com", "hcu"}: 1,
	{"gpu.inlay.dev", "AMD"}: 2, {"gpu.amd.com", "amdgpu"}: 2,
}

// AddSlices tells the auditor of the devices that claims may have. Of a device that is listed twice, the later entry counts.
func (a *Auditor) AddSlices(slices []*resourcev1.ResourceSlice) {
	for _, slice := range slices {
		spec := &slice.Spec
		pool := spec.Driver + "/" + spec.Pool.Name
		for _, set := range spec.SharedCounters {
			for name, counter := range set.Counters {
				a.claims.limits[counterName(pool, set.Name, name)] = counter.Value.Value()
			}
		}
		for i := range spec.Devices {
			d := &device{Device: &spec.Devices[i], driver: spec.Driver, pool: pool}
			d.id, d.node = pool+"/"+d.Name, ptr.Deref(cmp.Or(spec.NodeName, d.NodeName), "")
			kind := ptr.Deref(cmp.Or(d.Attributes["type"].StringValue, d.Attributes["vendor"].StringValue), "")
			if at, isCard := cardKinds[[2]string{d.driver, kind}]; isCard {
				d.vendor = &vendors[at]
			}
			for name, capacity := range d.Capacity {
				a.claims.limits[d.part(name)] = capacity.Value.Value()
			}
			a.claims.limits[d.turns()], a.claims.devices[d.id] = allTurns, d
		}
	}
}

// A share takes one of a device's turns, and any other result all of them.
const allTurns = 1 << 30

func (d *device) turns() string { return "device " + d.id }

func (d *device) part(capacity resourcev1.QualifiedName) string {
	return strings.TrimPrefix(string(capacity), d.driver+"/") + " of device " + d.id
}

func counterName(pool, set, counter string) string {
	return "counter " + counter + " of " + pool + "/" + set
}

// held returns what a result takes of the device and of its pool.
func (d *device) held(result *resourcev1.DeviceRequestAllocationResult) amounts {
	holds := amounts{d.turns(): 1}
	if result.ShareID != nil && ptr.Deref(d.AllowMultipleAllocations, false) {
		for name, amount := range result.ConsumedCapacity {
			holds[d.part(name)] = amount.Value()
		}
		return holds
	}
	holds[d.turns()] = allTurns
	for name, capacity := range d.Capacity {
		holds[d.part(name)] = capacity.Value.Value()
	}
	for _, drawn := range d.ConsumesCounters {
		for name, counter := range drawn.Counters {
			holds[counterName(d.pool, drawn.CounterSet, name)] = counter.Value.Value()
		}
	}
	return holds
}

// cost returns what a result comes to in a quota's resources, rounded down.
func (d *device) cost(holds, limits amounts) amounts {
	if d.vendor == nil {
		return nil
	}
	fraction := func(name resourcev1.QualifiedName) int64 {
		return 1000 * holds[d.part(name)] / max(1, limits[d.part(name)])
	}
	cores := max(fraction("cores"), fraction("shares"))
	milli := max(fraction("memory"), cores)
	if holds[d.turns()] == allTurns {
		milli = 1000
	}
	cost := amounts{string(d.vendor.count): 1, string(d.vendor.memory): holds[d.part("memory")] >> 20, string(d.vendor.cores): cores / 10}
	cost.addCards(ptr.Deref(d.Attributes["productName"].StringValue, ""), milli)
	return cost
}

var expressions = cel.NewCache(100, cel.Features{EnableConsumableCapacity: true})

func (d *device) matches(selectors []resourcev1.DeviceSelector) bool {
	for _, selector := range selectors {
		if selector.CEL == nil {
			return false
		}
		compiled := expressions.GetOrCompile(selector.CEL.Expression)
		if compiled.Error != nil {
			return false
		}
		// A device on which the expression fails does not match.
		matches, _, _ := compiled.DeviceMatches(context.Background(), cel.Device{
			Driver: d.driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity,
		})
		if !matches {
			return false
		}
	}
	return true
}
