package testkit

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// AgentSlice returns what an agent publishes for NVIDIA cards with four slots each.
func AgentSlice(node string, cards int, memory hal.MiB) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       resourcev1.ResourceSliceSpec{Driver: dra.Name, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1}},
	}
	for i := range cards {
		card := hal.Device{ID: fmt.Sprint(node, "-", i), Vendor: hal.NVIDIA, Model: "NVIDIA A10", Memory: hal.Known(memory)}
		slice.Spec.Devices = append(slice.Spec.Devices, dra.Device(card, &dra.Sharing{Slots: 4}))
	}
	return slice
}
