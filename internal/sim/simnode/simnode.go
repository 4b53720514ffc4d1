// Package simnode makes simulated GPU nodes, and stands in for their device plugins.
package simnode

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/fake"
	"github.com/inlay-scheduler/inlay/internal/apis/cardlabels"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Spec describes a node.
type Spec struct {
	Name                string
	CPUMilli, MemoryMiB int64
	MaxPods             int64
	Labels              map[string]string

	Card hal.Card
	// Cards may be 0. NUMANodes and Slots are the usual ones if 0.
	Cards, NUMANodes int
	Slots            int32
	HandOver         hami.HandOver
	// DRA puts the cards in a ResourceSlice, in place of the registration.
	DRA bool
}

// Node returns the node, ready, with the fake backend's cards registered as a real node's would be.
func (s Spec) Node(ctx context.Context) (*corev1.Node, error) {
	resources := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(s.CPUMilli, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(s.MemoryMiB<<20, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(s.MaxPods, resource.DecimalSI),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        s.Name,
			Labels:      map[string]string{corev1.LabelHostname: s.Name, corev1.LabelOSStable: "linux"},
			Annotations: map[string]string{hami.KWOKKey: hami.KWOKValue, hami.HandOverKey: string(s.HandOver)},
		},
		Status: corev1.NodeStatus{
			Capacity: resources, Allocatable: resources, Phase: corev1.NodeRunning,
			// KWOK would make the node ready, but at the price of a write.
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}},
		},
	}
	maps.Copy(node.Labels, s.Labels)
	if s.Cards == 0 {
		return node, nil
	}
	devices, err := s.devices(ctx)
	if err != nil {
		return nil, err
	}
	registration, err := hami.DefaultVendors().Register(devices, s.Slots)
	if err != nil {
		return nil, err
	}
	if s.DRA {
		maps.DeleteFunc(registration.Annotations, func(key, _ string) bool { return key != hami.TopologyKey })
		registration.Slots = nil
	}
	maps.Copy(node.Annotations, registration.Annotations)
	maps.Copy(node.Labels, cardlabels.Usual(devices))
	maps.Copy(node.Labels, s.Labels)
	for vendor, slots := range registration.Slots {
		resources[vendor.Count] = *resource.NewQuantity(slots, resource.DecimalSI)
	}
	return node, nil
}

func (s Spec) devices(ctx context.Context) ([]hal.Device, error) {
	backend := fake.New(fake.Options{Card: s.Card, Count: s.Cards, NUMANodes: s.NUMANodes, Machine: s.Name})
	defer backend.Close()
	return backend.Devices(ctx)
}
