package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// AddSlices takes the slices as they were created, one for each node that serves its cards through DRA.
func (f *Fleet) AddSlices(all []*resourcev1.ResourceSlice) {
	for _, slice := range all {
		f.slices[*slice.Spec.NodeName] = slice
	}
}

// publish lists all of a node's cards but the named one, as the agent leaves out a card that is unhealthy.
func (f *Fleet) publish(ctx context.Context, slice *resourcev1.ResourceSlice, without string) error {
	stored, err := f.client.ResourceV1().ResourceSlices().Get(ctx, slice.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	stored.Spec.Pool.Generation++
	stored.Spec.Devices = slices.DeleteFunc(slices.Clone(slice.Spec.Devices), func(d resourcev1.Device) bool { return d.Name == without })
	_, err = f.client.ResourceV1().ResourceSlices().Update(ctx, stored, metav1.UpdateOptions{})
	return err
}

// ClaimViolation is Violation for the cards in a pod's claims. It misses a claim that has been cleared already.
func (f *Fleet) ClaimViolation(ctx context.Context, pod *corev1.Pod, created time.Time) string {
	at := slices.IndexFunc(f.down, func(o outage) bool { return o.node.Name == pod.Spec.NodeName && created.Sub(o.since) >= notice })
	if at < 0 {
		return ""
	}
	for name := range resourceclaim.PodClaims(pod) {
		claim, err := f.client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Device == f.down[at].id {
				return fmt.Sprintf("pod %s has card %s, which had failed", pod.Name, result.Device)
			}
		}
	}
	return ""
}
