package snapshot

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// These make DRA's objects as an allowList does. All leave out the drivers' configuration, which may hold anything.

// keepClaimNames names each claim directly, so that no template is needed. One that has yet to be made gets no name.
func keepClaimNames(pod, live *corev1.Pod) {
	for _, wanted := range live.Spec.ResourceClaims {
		name, _, _ := resourceclaim.Name(live, &wanted)
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: wanted.Name, ResourceClaimName: name})
	}
	if extended := live.Status.ExtendedResourceClaimStatus; extended != nil && live.Spec.NodeName != "" {
		pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: extended.ResourceClaimName, RequestMappings: extended.RequestMappings}
	}
}

// deviceClass keeps the time, since the newest class serves a resource.
func deviceClass(live *resourcev1.DeviceClass) *resourcev1.DeviceClass {
	class := &resourcev1.DeviceClass{
		ObjectMeta: meta(live, nil), Spec: resourcev1.DeviceClassSpec{Selectors: live.Spec.Selectors, ExtendedResourceName: live.Spec.ExtendedResourceName},
	}
	class.CreationTimestamp = live.CreationTimestamp
	return class
}

func deviceTaintRule(live *resourcev1.DeviceTaintRule) *resourcev1.DeviceTaintRule {
	return &resourcev1.DeviceTaintRule{ObjectMeta: meta(live, nil), Spec: resourcev1.DeviceTaintRuleSpec{DeviceSelector: live.Spec.DeviceSelector, Taint: live.Spec.Taint}}
}

// resourceSlice leaves out binding conditions, since no simulated driver would meet them.
func resourceSlice(live *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	spec := &live.Spec
	slice := &resourcev1.ResourceSlice{ObjectMeta: meta(live, nil), Spec: resourcev1.ResourceSliceSpec{
		Driver: spec.Driver, Pool: spec.Pool, SharedCounters: spec.SharedCounters,
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, AllNodes: spec.AllNodes, PerDeviceNodeSelection: spec.PerDeviceNodeSelection,
	}}
	for _, d := range spec.Devices {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{
			Name: d.Name, Attributes: d.Attributes, Capacity: d.Capacity, ConsumesCounters: d.ConsumesCounters, Taints: d.Taints,
			NodeName: d.NodeName, NodeSelector: d.NodeSelector, AllNodes: d.AllNodes, BindsToNode: d.BindsToNode, AllowMultipleAllocations: d.AllowMultipleAllocations,
		})
	}
	return slice
}

func resourceClaim(live *resourcev1.ResourceClaim) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: meta(live, []string{resourcev1.ExtendedResourceClaimAnnotation})}
	devices := &claim.Spec.Devices
	for _, c := range live.Spec.Devices.Constraints {
		devices.Constraints = append(devices.Constraints, resourcev1.DeviceConstraint{Requests: c.Requests, MatchAttribute: c.MatchAttribute, DistinctAttribute: c.DistinctAttribute})
	}
	for _, asked := range live.Spec.Devices.Requests {
		request := resourcev1.DeviceRequest{Name: asked.Name}
		if r := asked.Exactly; r != nil {
			request.Exactly = &resourcev1.ExactDeviceRequest{
				DeviceClassName: r.DeviceClassName, Selectors: r.Selectors, AllocationMode: r.AllocationMode, Count: r.Count,
				Tolerations: r.Tolerations, Capacity: r.Capacity, AdminAccess: r.AdminAccess,
			}
		}
		for _, r := range asked.FirstAvailable {
			request.FirstAvailable = append(request.FirstAvailable, resourcev1.DeviceSubRequest{
				Name: r.Name, DeviceClassName: r.DeviceClassName, Selectors: r.Selectors, AllocationMode: r.AllocationMode, Count: r.Count,
				Tolerations: r.Tolerations, Capacity: r.Capacity,
			})
		}
		devices.Requests = append(devices.Requests, request)
	}
	if allocation := live.Status.Allocation; allocation != nil {
		kept := &resourcev1.AllocationResult{NodeSelector: allocation.NodeSelector}
		for _, r := range allocation.Devices.Results {
			kept.Devices.Results = append(kept.Devices.Results, resourcev1.DeviceRequestAllocationResult{
				Request: r.Request, Driver: r.Driver, Pool: r.Pool, Device: r.Device,
				AdminAccess: r.AdminAccess, Tolerations: r.Tolerations, ShareID: r.ShareID, ConsumedCapacity: r.ConsumedCapacity,
			})
		}
		claim.Status.Allocation = kept
	}
	for _, consumer := range live.Status.ReservedFor {
		if consumer.APIGroup == "" && consumer.Resource == "pods" {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: consumer.Name})
		}
	}
	return claim
}

func isExtended(claim metav1.Object) bool {
	return claim.GetAnnotations()[resourcev1.ExtendedResourceClaimAnnotation] == "true"
}
