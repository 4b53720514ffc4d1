package claims

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// classes is a structured.DeviceClassLister.
type classes map[string]*resourcev1.DeviceClass

func (c classes) List() ([]*resourcev1.DeviceClass, error) {
	return slices.Collect(maps.Values(c)), nil
}

func (c classes) Get(name string) (*resourcev1.DeviceClass, error) {
	if c[name] == nil {
		return nil, apierrors.NewNotFound(resourcev1.Resource("deviceclasses"), name)
	}
	return c[name], nil
}

// An offer is the few devices that the allocator is shown, in a slice for each pool.
type offer map[poolKey]*resourcev1.ResourceSlice

// add shows a device as the object has it. The ledger has seen to its counters.
func (o offer) add(d *device, object *resourcev1.Device) {
	if o[d.pool] == nil {
		o[d.pool] = &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
			Driver: d.pool.driver, NodeName: &d.node, Pool: resourcev1.ResourcePool{Name: d.pool.name, ResourceSliceCount: 1},
		}}
	}
	shown := *object
	shown.ConsumesCounters = nil
	o[d.pool].Spec.Devices = append(o[d.pool].Spec.Devices, shown)
}

// allocate returns nothing if the claims cannot all be met.
func (s *Store) allocate(node *corev1.Node, o offer, used structured.AllocatedState, classes classes, claims ...*resourcev1.ResourceClaim) ([]resourcev1.AllocationResult, error) {
	allocator, err := structured.NewAllocator(s.ctx, s.Features, used, classes, slices.Collect(maps.Values(o)), s.cel)
	if err != nil {
		return nil, err
	}
	return allocator.Allocate(s.ctx, node, claims)
}

func nothingUsed() structured.AllocatedState {
	return structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
}

func (d *device) allocatorID() structured.DeviceID {
	return structured.MakeDeviceID(d.pool.driver, d.pool.name, d.object.Name)
}

// use raises what the allocator is told of a card to what the ledger has given out of it.
func (d *device) use(card *abi.Card, used *structured.AllocatedState) {
	id := d.allocatorID()
	switch {
	case card.Unavailable != "", card.UsedSlots > 0 && (!d.Shared || card.UsedCores >= card.Cores):
		used.AllocatedDevices.Insert(id)
	case card.UsedSlots > 0:
		used.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, new(types.UID("ledger"))))
		consumed := structured.ConsumedCapacity{}
		maps.Copy(consumed, used.AggregatedCapacity[id])
		for name, amount := range map[resourcev1.QualifiedName]resource.Quantity{
			d.MemoryName: dra.MiB(card.UsedMemoryMib), d.CoresName: dra.Count(card.UsedCores), d.SlotsName: dra.Count(card.UsedSlots),
		} {
			if name != "" && (consumed[name] == nil || consumed[name].Cmp(amount) < 0) {
				consumed[name] = &amount
			}
		}
		used.AggregatedCapacity[id] = consumed
	}
}

// Use adds to the fallback's picture of the cluster the cards that are taken, kept or withheld on a node.
func (s *Store) Use(node *ledger.Node, used *structured.AllocatedState) {
	for key := range s.onNode[node.Object.Name] {
		for _, d := range s.pools[key].devices {
			if d.variant.idle == nil || d.node != node.Object.Name {
				continue
			}
			if i := node.Find(d.Vendor, d.ID); i < 0 {
				used.AllocatedDevices.Insert(d.allocatorID())
			} else if card := node.Cards[i]; card.UsedSlots > 0 || card.Unavailable != "" {
				d.use(card, used)
			}
		}
	}
}
