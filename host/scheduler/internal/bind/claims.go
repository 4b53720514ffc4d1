package bind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// A Claim is an allocation that a pod is to have.
type Claim struct {
	// Object is the latest version known.
	Object     *resourcev1.ResourceClaim
	Allocation *resourcev1.AllocationResult
	// Status is set if the claim is to be created, for the pod's extended resources.
	Status *corev1.PodExtendedResourceClaimStatus
}

// A claimWrite changes one claim. Each of its writes names the version that it builds on.
type claimWrite struct {
	*Writer
	pod   *corev1.Pod
	name  string
	claim *resourcev1.ResourceClaim
}

func (w *claimWrite) send(ctx context.Context, request func(context.Context) (*resourcev1.ResourceClaim, error)) error {
	return w.do(ctx, func(ctx context.Context) error {
		claim, err := request(ctx)
		if err == nil {
			w.claim = claim
		}
		return err
	})
}

func (w *claimWrite) read(ctx context.Context) error {
	return w.send(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return w.client.ResourceV1().ResourceClaims(w.pod.Namespace).Get(ctx, w.name, metav1.GetOptions{})
	})
}

func (w *claimWrite) setFinalizers(ctx context.Context, finalizers []string) error {
	changed := *w.claim
	changed.Finalizers = finalizers
	return w.send(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return w.client.ResourceV1().ResourceClaims(w.pod.Namespace).Update(ctx, &changed, metav1.UpdateOptions{})
	})
}

func (w *claimWrite) setStatus(ctx context.Context, status resourcev1.ResourceClaimStatus) error {
	changed := *w.claim
	changed.Status = status
	return w.send(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
		return w.client.ResourceV1().ResourceClaims(w.pod.Namespace).UpdateStatus(ctx, &changed, metav1.UpdateOptions{})
	})
}

// Allocate reserves a claim for a pod, gives it the allocation unless it has that, and returns it as written. After an error
// it must be released.
func (w *Writer) Allocate(ctx context.Context, pod *corev1.Pod, c Claim) (*resourcev1.ResourceClaim, error) {
	write := &claimWrite{Writer: w, pod: pod, name: c.Object.Name, claim: c.Object}
	var err error
	if c.Status != nil {
		err = write.send(ctx, func(ctx context.Context) (*resourcev1.ResourceClaim, error) {
			return w.client.ResourceV1().ResourceClaims(pod.Namespace).Create(ctx, c.Object, metav1.CreateOptions{})
		})
	}
	// All pods that share the claim may be writing to it, and each conflict is another's success.
	for uid, tries := write.claim.UID, 0; err == nil; tries++ {
		err = write.reserve(ctx, uid, c.Allocation)
		if !apierrors.IsConflict(err) || tries == resourcev1.ResourceClaimReservedForMaxSize {
			break
		}
		err = write.read(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("allocating claim %s: %w", write.name, err)
	}
	return write.claim, nil
}

func (w *claimWrite) reserve(ctx context.Context, uid types.UID, allocation *resourcev1.AllocationResult) error {
	switch present := w.claim.Status.Allocation; {
	case w.claim.UID != uid || w.claim.DeletionTimestamp != nil:
		return errors.New("it has been deleted")
	case present != nil && !apiequality.Semantic.DeepEqual(present.Devices.Results, allocation.Devices.Results):
		return errors.New("someone else has allocated it")
	case present != nil && resourceclaim.IsReservedForPod(w.pod, w.claim, false):
		return nil
	// Without this the claim controller never clears the allocation.
	case present == nil && !slices.Contains(w.claim.Finalizers, resourcev1.Finalizer):
		if err := w.setFinalizers(ctx, append(slices.Clip(w.claim.Finalizers), resourcev1.Finalizer)); err != nil {
			return err
		}
	}
	status := w.claim.Status
	if status.Allocation == nil {
		status.Allocation = allocation
	}
	status.ReservedFor = append(slices.Clip(status.ReservedFor), resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: w.pod.Name, UID: w.pod.UID})
	return w.setStatus(ctx, status)
}

// SetExtendedClaim tells the kubelet which claim serves a pod's extended resources.
func (w *Writer) SetExtendedClaim(ctx context.Context, pod *corev1.Pod, status *corev1.PodExtendedResourceClaimStatus) error {
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"extendedResourceClaimStatus":%s}}`, pod.UID, encoded)
	return w.do(ctx, func(ctx context.Context) error {
		_, err := w.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// Release takes a pod that is not bound off a claim, and the allocation with it if no other pod has the claim. It deletes one
// that was made for the pod's extended resources. It tries for as long as an earlier write may still land, and returns the claim
// as it was left, or nil.
func (w *Writer) Release(ctx context.Context, pod *corev1.Pod, name string) (*resourcev1.ResourceClaim, error) {
	write, pauses := &claimWrite{Writer: w, pod: pod, name: name}, polls()
	for waited := time.Duration(0); ; {
		err := write.release(ctx)
		switch {
		case apierrors.IsNotFound(err):
			return nil, nil
		case err == nil:
			return write.claim, nil
		case waited > settleTime || ctx.Err() != nil:
			return nil, fmt.Errorf("releasing claim %s: %w", name, err)
		}
		pause := pauses.Step()
		w.loop.Sleep(ctx, pause)
		waited += pause
	}
}

func (w *claimWrite) release(ctx context.Context) error {
	if err := w.read(ctx); err != nil {
		return err
	}
	// An earlier scheduler's Binding may have landed since this one last heard of the pod.
	bound := false
	err := w.do(ctx, func(ctx context.Context) error {
		pod, err := w.client.CoreV1().Pods(w.pod.Namespace).Get(ctx, w.pod.Name, metav1.GetOptions{})
		bound = err == nil && pod.UID == w.pod.UID && pod.Spec.NodeName != ""
		return err
	})
	if bound || err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	status, finalized := w.claim.Status, slices.Contains(w.claim.Finalizers, resourcev1.Finalizer)
	status.ReservedFor = slices.DeleteFunc(slices.Clone(status.ReservedFor), func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == w.pod.UID })
	// An allocation without the finalizer is not a scheduler's.
	last := len(status.ReservedFor) == 0 && finalized
	if last {
		status = resourcev1.ResourceClaimStatus{}
	}
	if !apiequality.Semantic.DeepEqual(status, w.claim.Status) {
		if err := w.setStatus(ctx, status); err != nil {
			return err
		}
	}
	// This changes the version too, so that no status that is still on its way can land.
	if last {
		if err := w.setFinalizers(ctx, slices.DeleteFunc(slices.Clone(w.claim.Finalizers), func(f string) bool { return f == resourcev1.Finalizer })); err != nil {
			return err
		}
	}
	if w.claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] != "true" || !metav1.IsControlledBy(w.claim, w.pod) {
		return nil
	}
	return w.do(ctx, func(ctx context.Context) error {
		return w.client.ResourceV1().ResourceClaims(w.pod.Namespace).Delete(ctx, w.name, *metav1.NewPreconditionDeleteOptions(string(w.claim.UID)))
	})
}
