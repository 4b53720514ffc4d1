package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// takeDRA is for after the pods. It takes all of DRA's objects or none.
func (s *Snapshot) takeDRA(ctx context.Context, client kubernetes.Interface, gaps map[string]int) (err error) {
	api := client.ResourceV1()
	each(ctx, &err, "DeviceClasses", api.DeviceClasses().List, into(&s.DeviceClasses, deviceClass))
	each(ctx, &err, "ResourceSlices", api.ResourceSlices().List, into(&s.ResourceSlices, resourceSlice))
	each(ctx, &err, "ResourceClaims", api.ResourceClaims("").List, into(&s.ResourceClaims, resourceClaim))
	if apierrors.IsForbidden(err) {
		s.Notes = append(s.Notes, "You may not list DeviceClasses, ResourceSlices and ResourceClaims, so any cards of DRA drivers are left out")
	}
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		s.DeviceClasses, s.ResourceSlices, s.ResourceClaims, err = nil, nil, nil, nil
	}
	if len(s.ResourceSlices) > 0 {
		each(ctx, &err, "DeviceTaintRules", api.DeviceTaintRules().List, into(&s.DeviceTaintRules, deviceTaintRule))
		if apierrors.IsForbidden(err) {
			s.Notes = append(s.Notes, "You may not list DeviceTaintRules, so none taints a device")
		}
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			err = nil
		}
	}
	s.releaseClaims()
	saved := sets.New[string]()
	for _, claim := range s.ResourceClaims {
		saved.Insert(key(claim))
	}
	for _, pod := range s.Pods {
		if dropClaims(pod, func(name string) bool { return !saved.Has(pod.Namespace + "/" + name) }) {
			gaps["name resource claims that were not found, which are left out and so do not limit where they go"]++
		}
	}
	return err
}

// claimsOf returns the names of a saved pod's claims.
func claimsOf(pod *corev1.Pod) (names []string) {
	for name := range resourceclaim.PodClaims(pod) {
		names = append(names, name)
	}
	return names
}

// dropClaims reports whether a pod had any of those claims.
func dropClaims(pod *corev1.Pod, drop func(name string) bool) (had bool) {
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil && drop(extended.ResourceClaimName) {
		pod.Status.ExtendedResourceClaimStatus, had = nil, true
	}
	dropped := sets.New[string]()
	pod.Spec.ResourceClaims = slices.DeleteFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		if drop(ptr.Deref(c.ResourceClaimName, "")) {
			dropped.Insert(c.Name)
		}
		return dropped.Has(c.Name)
	})
	for row := range hami.Rows(pod) {
		asked := &hami.ContainerAt(pod, row).Resources
		asked.Claims = slices.DeleteFunc(slices.Clone(asked.Claims), func(c corev1.ResourceClaim) bool { return dropped.Has(c.Name) })
	}
	return had || len(dropped) > 0
}

// releaseClaims does to the claims what their controller would, once the pods that are left out or have no node had gone.
func (s *Snapshot) releaseClaims() {
	uses := sets.New[[3]string]()
	for _, pod := range s.Pods {
		for _, name := range claimsOf(pod) {
			if pod.Spec.NodeName != "" {
				uses.Insert([3]string{pod.Namespace, pod.Name, name})
			}
		}
	}
	var kept []*resourcev1.ResourceClaim
	for _, claim := range s.ResourceClaims {
		claim := *claim
		reserved := len(claim.Status.ReservedFor) > 0
		claim.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor), func(r resourcev1.ResourceClaimConsumerReference) bool {
			return !uses.Has([3]string{claim.Namespace, r.Name, claim.Name})
		})
		if reserved && len(claim.Status.ReservedFor) == 0 {
			claim.Status = resourcev1.ResourceClaimStatus{}
		}
		if !isExtended(&claim) || len(claim.Status.ReservedFor) > 0 {
			kept = append(kept, &claim)
		}
	}
	s.ResourceClaims = kept
}

// carryDRA is the part of With for DRA's objects. The profile's pods are the last of s.
func (s *Snapshot) carryDRA(ctx context.Context, saved *Snapshot, profile *workload.Workload, replaced sets.Set[string]) error {
	added, err := profile.Slices(ctx)
	if err != nil {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(saved.ResourceSlices), func(slice *resourcev1.ResourceSlice) bool { return replaced.Has(ptr.Deref(slice.Spec.NodeName, "")) })
	s.ResourceSlices, s.DeviceTaintRules, s.ResourceClaims = append(kept, added...), saved.DeviceTaintRules, slices.Clone(saved.ResourceClaims)
	for i, spec := range profile.Pods {
		if pod := s.Pods[len(saved.Pods)+i]; spec.Claim {
			wanted := &pod.Spec.ResourceClaims[0]
			wanted.ResourceClaimName, wanted.ResourceClaimTemplateName = new(pod.Name+"-"+wanted.Name), nil
			s.ResourceClaims = append(s.ResourceClaims, &resourcev1.ResourceClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: *wanted.ResourceClaimName}, Spec: spec.ClaimSpec(),
			})
		}
	}
	s.releaseClaims()

	// Restored classes are all equally new, so only the one that served a resource may still name it.
	classes := slices.SortedFunc(slices.Values(saved.DeviceClasses), func(a, b *resourcev1.DeviceClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if profile.UsesDRA() {
		classes = append(classes, simnode.Classes()...)
	}
	names, served := sets.New[string](), sets.New[string]()
	for _, class := range classes {
		if names.Has(class.Name) {
			continue
		}
		class = class.DeepCopy()
		resource := ptr.Deref(class.Spec.ExtendedResourceName, "")
		if served.Has(resource) {
			class.Spec.ExtendedResourceName = nil
		}
		names.Insert(class.Name)
		served.Insert(resource)
		s.DeviceClasses = append(s.DeviceClasses, class)
	}
	return nil
}

// restoreDRA is for after the pods, since claims name them by their UIDs.
func (s *Snapshot) restoreDRA(ctx context.Context, client kubernetes.Interface, step func(), uidOf func(namespace, pod string) types.UID) error {
	api := client.ResourceV1()
	err := createAll(ctx, "device class", s.DeviceClasses, step, api.DeviceClasses().Create)
	if err == nil {
		err = createAll(ctx, "device taint rule", s.DeviceTaintRules, step, api.DeviceTaintRules().Create)
	}
	if err == nil {
		err = createAll(ctx, "resource slice", s.ResourceSlices, step, api.ResourceSlices().Create)
	}
	if err == nil {
		err = createAll(ctx, "resource claim", s.ResourceClaims, step, func(ctx context.Context, claim *resourcev1.ResourceClaim, _ metav1.CreateOptions) (*resourcev1.ResourceClaim, error) {
			return createClaim(ctx, client, claim.DeepCopy(), uidOf)
		})
	}
	if err != nil {
		return err
	}
	return createAll(ctx, "pod", s.Pods, func() {}, func(ctx context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
		if pod.Status.ExtendedResourceClaimStatus == nil {
			return pod, nil
		}
		patch, _ := json.Marshal(map[string]corev1.PodStatus{"status": {ExtendedResourceClaimStatus: pod.Status.ExtendedResourceClaimStatus}}) // A status always encodes.
		return client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	})
}

func createClaim(ctx context.Context, client kubernetes.Interface, claim *resourcev1.ResourceClaim, uidOf func(namespace, pod string) types.UID) (*resourcev1.ResourceClaim, error) {
	claims, status := client.ResourceV1().ResourceClaims(claim.Namespace), claim.Status
	for i, consumer := range status.ReservedFor {
		status.ReservedFor[i].UID = uidOf(claim.Namespace, consumer.Name)
	}
	if status.Allocation != nil {
		claim.Finalizers = []string{resourcev1.Finalizer}
	}
	if isExtended(claim) {
		owner := status.ReservedFor[0]
		claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	}
	if stored, err := claims.Create(ctx, claim, metav1.CreateOptions{}); err != nil || status.Allocation == nil {
		return stored, err
	}
	return claim, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
		if err == nil {
			stored.Status = status
			_, err = claims.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
}
