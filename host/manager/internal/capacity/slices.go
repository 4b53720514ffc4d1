package capacity

import (
	"context"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func (n *Nodes) followSlices(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &resourcev1.ResourceSlice{})
	if meta.IsNoMatchError(err) { // Kubernetes has them from 1.34 on.
		return nil
	} else if err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { n.SetSlice(object.(*resourcev1.ResourceSlice), true) },
		UpdateFunc: func(_, object any) { n.SetSlice(object.(*resourcev1.ResourceSlice), true) },
		DeleteFunc: func(object any) {
			if last, missed := object.(toolscache.DeletedFinalStateUnknown); missed {
				object = last.Obj
			}
			n.SetSlice(object.(*resourcev1.ResourceSlice), false)
		},
	})
	if err == nil {
		nodesSynced := n.synced
		n.synced = func() bool { return nodesSynced() && registration.HasSynced() }
	}
	return err
}

// SetSlice adds, replaces or removes a slice, which must not be changed afterwards.
func (n *Nodes) SetSlice(slice *resourcev1.ResourceSlice, exists bool) {
	if slice.Spec.NodeName == nil || n.vendors.Drivers().Find(slice.Spec.Driver) == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	name := *slice.Spec.NodeName
	if n.slices[name] == nil {
		n.slices[name] = map[string]resourcev1.ResourceSlice{}
	}
	n.slices[name][slice.Name] = *slice
	if !exists {
		delete(n.slices[name], slice.Name)
	}
	if len(n.slices[name]) == 0 {
		delete(n.slices, name)
	}
	if known := n.byName[name]; known != nil {
		n.read(known.object)
	}
}

// slicedCards returns a vendor's cards as a pod that asks in its limits would find them.
func slicedCards(vendor *hami.Vendor, sliced []dra.Card) (cards []*abi.Card) {
	for _, c := range sliced {
		if c.Vendor == vendor.Word {
			cards = append(cards, &abi.Card{
				Id: c.UUID, Vendor: c.Vendor, Model: c.Model, Mode: vendor.Mode, WholeOnly: !c.Shared,
				Slots: c.Slots, MemoryMib: c.MemoryMiB, Cores: c.Cores, FullCores: c.Cores,
			})
		}
	}
	return cards
}
