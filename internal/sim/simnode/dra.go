package simnode

import (
	"context"
	"fmt"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// SliceName names a node's one slice.
func SliceName(node string) string { return node + "-" + dra.Name }

// Slice returns what the agent would publish for the node, or nil if it has no cards to serve through DRA.
func (s Spec) Slice(ctx context.Context) (*resourcev1.ResourceSlice, error) {
	if !s.DRA || s.Cards == 0 {
		return nil, nil
	}
	devices, err := s.devices(ctx)
	if err != nil {
		return nil, err
	}
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: SliceName(s.Name)},
		Spec:       resourcev1.ResourceSliceSpec{Driver: dra.Name, NodeName: &s.Name, Pool: resourcev1.ResourcePool{Name: s.Name, Generation: 1, ResourceSliceCount: 1}},
	}
	vendor := hami.DefaultVendors().Find(string(s.Card.Vendor))
	for _, device := range devices {
		slice.Spec.Devices = append(slice.Spec.Devices, dra.Device(device, vendor.Sharing(vendor.Card(device, s.Slots))))
	}
	return slice, nil
}

// ClassOf names the class that has one vendor's cards.
func ClassOf(vendor *hami.Vendor) string { return strings.ToLower(vendor.Word) + "." + dra.Name }

// Classes returns those of the chart: one with all cards, and one for each vendor, which also serves its count resource.
func Classes() []*resourcev1.DeviceClass {
	class := func(name, expression string) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.DeviceClassSpec{
			Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}},
		}}
	}
	ours := fmt.Sprintf("device.driver == %q", dra.Name)
	classes := []*resourcev1.DeviceClass{class(dra.Name, ours)}
	for _, vendor := range hami.DefaultVendors() {
		c := class(ClassOf(vendor), fmt.Sprintf("%s && device.attributes[%q].%s == %q", ours, dra.Name, dra.VendorAttribute, vendor.Word))
		c.Spec.ExtendedResourceName = new(string(vendor.Count))
		classes = append(classes, c)
	}
	return classes
}
