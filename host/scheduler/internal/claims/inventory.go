package claims

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An inventory has the devices of all drivers, cards or not.
type inventory struct {
	pools map[poolKey]*pool
	// onNode has the keys of the pools with a device on each node.
	onNode   map[string]sets.Set[poolKey]
	devices  map[string]*device
	variants map[string]*variant
	rules    map[string]*resourcev1.DeviceTaintRule
	// identifying has the attributes that are no part of a variant.
	identifying sets.Set[string]
	lastVariant uint32
}

type poolKey struct{ driver, name string }

func (k poolKey) compare(other poolKey) int {
	return cmp.Or(strings.Compare(k.driver, other.driver), strings.Compare(k.name, other.name))
}

type pool struct {
	slices  map[string]*resourcev1.ResourceSlice
	devices []*device
	// complete is unset while the driver is publishing a generation. The devices are then those that it had before.
	complete bool
}

type device struct {
	// Card has only an ID unless the variant is one of cards.
	dra.Card
	pool poolKey
	// node is "" for a device that is not tied to one.
	node string
	// object has the taints of the rules too.
	object  *resourcev1.Device
	variant *variant
}

// A variant is the devices that differ only in their identifying attributes.
type variant struct {
	key     string
	example *device
	// idle is what they have in common as cards, or nil.
	idle *abi.Card
	// intricate is set for cards whose allocation involves more than the ledger knows of.
	intricate bool
	devices   sets.Set[*device]

	verdicts map[string]verdict
	grants   map[string]*grant
}

func newInventory(drivers dra.Drivers) inventory {
	return inventory{
		pools: map[poolKey]*pool{}, onNode: map[string]sets.Set[poolKey]{}, devices: map[string]*device{}, variants: map[string]*variant{},
		rules: map[string]*resourcev1.DeviceTaintRule{}, identifying: sets.New(drivers.Identifying()...),
	}
}

// SetSlice records a change, and returns the nodes whose devices it may have changed. One of the two versions may be nil.
func (s *Store) SetSlice(old, slice *resourcev1.ResourceSlice) (nodes sets.Set[string]) {
	changed := sets.New[poolKey]()
	if old != nil {
		if key := (poolKey{old.Spec.Driver, old.Spec.Pool.Name}); s.pools[key] != nil {
			delete(s.pools[key].slices, old.Name)
			changed.Insert(key)
		}
	}
	if slice != nil {
		key := poolKey{slice.Spec.Driver, slice.Spec.Pool.Name}
		if s.pools[key] == nil {
			s.pools[key] = &pool{slices: map[string]*resourcev1.ResourceSlice{}}
		}
		s.pools[key].slices[slice.Name] = slice
		changed.Insert(key)
	}
	return s.reread(changed)
}

// SetTaintRule is SetSlice for a rule.
func (s *Store) SetTaintRule(old, rule *resourcev1.DeviceTaintRule) (nodes sets.Set[string]) {
	if old != nil {
		delete(s.rules, old.Name)
	}
	if rule != nil {
		s.rules[rule.Name] = rule
	}
	changed := sets.New[poolKey]()
	for key := range s.pools {
		if coversPool(old, key) || coversPool(rule, key) {
			changed.Insert(key)
		}
	}
	return s.reread(changed)
}

func coversPool(rule *resourcev1.DeviceTaintRule, key poolKey) bool {
	if rule == nil || rule.Spec.DeviceSelector == nil {
		return false
	}
	selector := rule.Spec.DeviceSelector
	return ptr.Deref(selector.Driver, key.driver) == key.driver && ptr.Deref(selector.Pool, key.name) == key.name
}

// reread makes the devices of some pools anew.
func (s *Store) reread(keys sets.Set[poolKey]) (nodes sets.Set[string]) {
	nodes = sets.New[string]()
	for _, key := range slices.SortedFunc(maps.Keys(keys), poolKey.compare) {
		p := s.pools[key]
		current, complete := p.current()
		p.complete = complete
		before := p.devices
		for _, d := range before {
			nodes.Insert(d.node)
		}
		if !complete && len(before) > 0 && len(current) > 0 {
			continue
		}
		for _, d := range before {
			delete(s.devices, d.ID)
			if len(s.onNode[d.node].Delete(key)) == 0 {
				delete(s.onNode, d.node)
			}
		}
		// The old ones leave last, so that a variant which stays keeps its number.
		p.devices = s.read(key, current)
		for _, d := range before {
			if len(d.variant.devices.Delete(d)) == 0 {
				delete(s.variants, d.variant.key)
				s.outdate()
			}
		}
		for _, d := range p.devices {
			if s.onNode[d.node] == nil {
				s.onNode[d.node] = sets.New[poolKey]()
			}
			s.onNode[d.node].Insert(key)
			nodes.Insert(d.node)
		}
		if len(p.slices) == 0 {
			delete(s.pools, key)
		}
	}
	if s.namesDevices {
		s.outdate()
	}
	return nodes.Delete("")
}

// current returns the slices of the latest generation, and whether they are all there and name no device twice.
func (p *pool) current() (current []*resourcev1.ResourceSlice, complete bool) {
	for _, name := range slices.Sorted(maps.Keys(p.slices)) {
		switch slice := p.slices[name]; {
		case len(current) == 0 || slice.Spec.Pool.Generation == current[0].Spec.Pool.Generation:
			current = append(current, slice)
		case slice.Spec.Pool.Generation > current[0].Spec.Pool.Generation:
			current = append(current[:0], slice)
		}
	}
	names, listed := sets.New[string](), 0
	for _, slice := range current {
		for i := range slice.Spec.Devices {
			names.Insert(slice.Spec.Devices[i].Name)
			listed++
		}
	}
	return current, len(current) > 0 && int64(len(current)) == current[0].Spec.Pool.ResourceSliceCount && len(names) == listed
}

func (s *Store) read(key poolKey, current []*resourcev1.ResourceSlice) (devices []*device) {
	var from []*resourcev1.ResourceSlice
	cards, cardsOnCounters := sets.New[*device](), map[string]int{}
	for _, slice := range current {
		for i := range slice.Spec.Devices {
			d := &device{pool: key, node: ptr.Deref(slice.Spec.NodeName, ""), object: s.tainted(key, &slice.Spec.Devices[i])}
			card, isCard := s.drivers.Find(key.driver).Card(key.name, d.object)
			if d.ID = dra.ID(key.driver, key.name, d.object.Name); s.devices[d.ID] != nil {
				continue
			}
			if isCard && d.node != "" && s.Vendors.Find(card.Vendor) != nil {
				d.Card = card
				cards.Insert(d)
				for _, counters := range d.object.ConsumesCounters {
					cardsOnCounters[counters.CounterSet]++
				}
			}
			s.devices[d.ID], devices, from = d, append(devices, d), append(from, slice)
		}
	}
	for i, d := range devices {
		overlaps := slices.ContainsFunc(d.object.ConsumesCounters, func(c resourcev1.DeviceCounterConsumption) bool { return cardsOnCounters[c.CounterSet] > 1 })
		s.classify(d, cards.Has(d), overlaps || len(from[i].Spec.SkipNodeOperations) > 0 || d.intricate())
	}
	return devices
}

func (s *Store) tainted(key poolKey, object *resourcev1.Device) *resourcev1.Device {
	for _, name := range slices.Sorted(maps.Keys(s.rules)) {
		if rule := s.rules[name]; coversPool(rule, key) && ptr.Deref(rule.Spec.DeviceSelector.Device, object.Name) == object.Name {
			own := *object
			own.Taints, object = append(slices.Clip(own.Taints), rule.Spec.Taint), &own
		}
	}
	return object
}

func (d *device) intricate() bool {
	counted := sets.New(d.MemoryName, d.CoresName, d.SlotsName).Delete("")
	return len(d.object.BindingConditions)+len(d.object.NodeAllocatableResources) > 0 || d.Shared && len(d.object.Capacity) > len(counted)
}

// classify puts a device among those of its variant.
func (s *Store) classify(d *device, isCard, intricate bool) {
	common := resourcev1.Device{Attributes: maps.Clone(d.object.Attributes), Capacity: d.object.Capacity, AllowMultipleAllocations: d.object.AllowMultipleAllocations}
	for name := range common.Attributes {
		if s.identifying.Has(dra.Unqualified(name)) {
			common.Attributes[name] = resourcev1.DeviceAttribute{}
		}
	}
	for _, taint := range d.object.Taints {
		common.Taints = append(common.Taints, resourcev1.DeviceTaint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	encoded, _ := common.Marshal() // It has no field that can fail to encode.
	key := fmt.Sprintf("%s %t %t %s", d.pool.driver, isCard, intricate, encoded)
	v := s.variants[key]
	if v == nil {
		v = &variant{key: key, example: d, intricate: intricate, devices: sets.New[*device]()}
		if isCard {
			s.lastVariant++
			v.idle = &abi.Card{
				Variant: s.lastVariant, Vendor: d.Vendor, Model: d.Model, Mode: s.Vendors.Find(d.Vendor).Mode, WholeOnly: !d.Shared,
				MemoryMib: d.MemoryMiB, Cores: d.Cores, FullCores: d.Cores, Slots: d.Slots,
				ShareAlone: d.pool.driver == dra.Name && d.Vendor == string(hal.DCU),
			}
		}
		s.variants[key] = v
		s.outdate()
	}
	d.variant = v
	v.devices.Insert(d)
}

// Devices returns those that the cards' drivers have on a node, by driver.
func (s *Store) Devices(node string) (devices []ledger.Device) {
	for _, key := range slices.SortedFunc(maps.Keys(s.onNode[node]), poolKey.compare) {
		p := s.pools[key]
		for _, d := range p.devices {
			if d.node != node || s.drivers.Find(key.driver) == nil {
				continue
			}
			seen := ledger.Device{ID: d.ID, UUID: d.UUID, Pending: !p.complete}
			for _, counters := range d.object.ConsumesCounters {
				seen.Counters = append(seen.Counters, dra.ID(key.driver, key.name, counters.CounterSet))
			}
			if d.variant.idle != nil {
				seen.Card = d.variant.idle.CloneVT()
				seen.Card.Id, seen.Card.Numa = d.ID, d.NUMA
			}
			devices = append(devices, seen)
		}
	}
	return devices
}
