package evict

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	requestTimeout = 10 * time.Second
	writers        = 16
)

var errInVain = errors.New("another victim could not be evicted")

// removeAll returns why each pod stays, or nil. Evicting only some would be in vain, so each step is taken for all of
// them before the next begins.
//
// A Job counts a deleted pod as a failure, and a group has more of those than any backoffLimit allows. Its controller
// counts only the pods that have its finalizer, so that is taken off first. This also covers members that crash
// because a peer went before them, which a podFailurePolicy would not.
func (e *Evictor) removeAll(ctx context.Context, purpose Purpose, pods []*corev1.Pod, why string) []error {
	errs := make([]error, len(pods))
	each := func(request func(context.Context, *corev1.Pod) error) (ok bool) {
		e.Loop.Each(len(pods), writers, func(i int) { errs[i] = e.send(ctx, pods[i], request) })
		return errors.Join(errs...) == nil
	}
	dryRun := func(ctx context.Context, pod *corev1.Pod) error { return e.evict(ctx, purpose, pod, metav1.DryRunAll) }
	untrack := func(ctx context.Context, pod *corev1.Pod) error {
		return e.patchFinalizer(ctx, pod, "$deleteFromPrimitiveList/finalizers")
	}
	checked := purpose.metric == "" || len(pods) == 1 && !tracked(pods[0]) || each(dryRun)
	if checked && each(untrack) {
		each(func(ctx context.Context, pod *corev1.Pod) error { return e.remove(ctx, purpose, pod, why) })
	} else {
		for i := range errs {
			errs[i] = cmp.Or(errs[i], errInVain)
		}
	}
	for i, pod := range pods {
		if checked && errs[i] != nil {
			// If this fails too, the Job runs the pod's work again once it has ended.
			_ = e.send(ctx, pod, func(ctx context.Context, pod *corev1.Pod) error { return e.patchFinalizer(ctx, pod, "finalizers") })
		}
	}
	return errs
}

// send takes a pod that is gone for a success.
func (e *Evictor) send(ctx context.Context, pod *corev1.Pod, request func(context.Context, *corev1.Pod) error) error {
	if err := e.MayAct(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := request(ctx, pod); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func (e *Evictor) patchFinalizer(ctx context.Context, pod *corev1.Pod, field string) error {
	if !tracked(pod) {
		return nil
	}
	return e.patch(ctx, pod, fmt.Sprintf(`{"metadata":{"uid":%q,%q:[%q]}}`, pod.UID, field, batchv1.JobTrackingFinalizer))
}

func (e *Evictor) patch(ctx context.Context, pod *corev1.Pod, patch string, subresources ...string) error {
	_, err := e.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	return err
}

func (e *Evictor) remove(ctx context.Context, purpose Purpose, pod *corev1.Pod, why string) (err error) {
	if purpose.metric != "" {
		err = e.evict(ctx, purpose, pod)
	} else {
		err = e.delete(ctx, pod, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: purpose.condition, Message: why, LastTransitionTime: metav1.NewTime(e.Loop.Now()),
		})
	}
	if err == nil {
		e.count(purpose, "evicted")
		e.Recorder.Eventf(pod, nil, corev1.EventTypeNormal, purpose.event, "Evict", "%s", why)
	}
	return err
}

func (e *Evictor) evict(ctx context.Context, purpose Purpose, pod *corev1.Pod, dryRun ...string) error {
	meta := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}
	if purpose.movedFor != "" {
		meta.Annotations = map[string]string{MovedForKey: purpose.movedFor}
	}
	return e.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta:    meta,
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	})
}

func (e *Evictor) delete(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	encoded, err := json.Marshal(condition)
	if err == nil {
		err = e.patch(ctx, pod, fmt.Sprintf(`{"metadata":{"uid":%q},"status":{"conditions":[%s]}}`, pod.UID, encoded), "status")
	}
	if err != nil {
		return err
	}
	return e.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
}
