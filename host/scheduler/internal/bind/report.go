package bind

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// A report is what a waiting pod's status should say.
type report struct {
	condition corev1.PodCondition
	// nominated is nil to leave the nominated node as it is.
	nominated *string
	// done is closed when no report for the pod is left.
	done chan struct{}
}

// Report writes why a pod waits, in the background. A later report takes the place of one that has yet to be written,
// and none lands on a pod that has been bound or replaced since.
func (w *Writer) Report(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition, nominated *string) (done <-chan struct{}) {
	r := &report{condition: condition, nominated: nominated}
	w.mu.Lock()
	earlier := w.reports[pod.UID]
	if earlier != nil {
		r.nominated, r.done = cmp.Or(nominated, earlier.nominated), earlier.done
	} else {
		r.done = make(chan struct{})
	}
	w.reports[pod.UID] = r
	w.mu.Unlock()
	if earlier == nil {
		w.loop.Go(func() { w.deliver(ctx, pod) })
	}
	return r.done
}

// Nominate is Report for a pod's nominated node alone.
func (w *Writer) Nominate(ctx context.Context, pod *corev1.Pod, node string) {
	w.Report(ctx, pod, corev1.PodCondition{}, &node)
}

// nextReport returns a pod's report, or nil if that is the one which has just been dealt with.
func (w *Writer) nextReport(pod types.UID, dealtWith *report) *report {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.reports[pod]; r != dealtWith {
		return r
	}
	delete(w.reports, pod)
	close(dealtWith.done)
	return nil
}

func (w *Writer) deliver(ctx context.Context, pod *corev1.Pod) {
	const tries = 4
	uid, pods := pod.UID, w.client.CoreV1().Pods(pod.Namespace)
	// After any failure it is unknown what the pod is like.
	stale := false
	write := func(ctx context.Context, r *report) error {
		if stale {
			current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			pod = current
		}
		patch := r.patch(pod)
		if patch == nil || pod.UID != uid || pod.Spec.NodeName != "" {
			return nil
		}
		patched, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		if err == nil {
			pod = patched
		}
		return err
	}
	for r := w.nextReport(uid, nil); r != nil; r = w.nextReport(uid, r) {
		for try, pauses := 1, polls(); ; try++ {
			err := w.do(ctx, func(ctx context.Context) error { return write(ctx, r) })
			if stale = err != nil; err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil {
				break
			}
			if try == tries || errors.As(err, &notSentError{}) {
				klog.FromContext(ctx).Error(err, "Cannot write why a pod waits", "pod", klog.KObj(pod))
				break
			}
			if !apierrors.IsConflict(err) {
				w.loop.Sleep(ctx, pauses.Step())
			}
		}
	}
}

// patch applies only to that version of the pod. It is nil if nothing would change.
func (r *report) patch(pod *corev1.Pod) []byte {
	status := corev1.PodStatus{Conditions: slices.Clone(pod.Status.Conditions)}
	condition := r.condition
	changed := condition.Type != "" && podutil.UpdatePodCondition(&status, &condition)
	if !changed && (r.nominated == nil || *r.nominated == pod.Status.NominatedNodeName) {
		return nil
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			Conditions []corev1.PodCondition `json:"conditions,omitempty"`
			Nominated  *string               `json:"nominatedNodeName,omitempty"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Status.Nominated = pod.ResourceVersion, r.nominated
	if changed {
		patch.Status.Conditions = []corev1.PodCondition{condition}
	}
	data, _ := json.Marshal(patch) // It has no field that can fail to encode.
	return data
}
