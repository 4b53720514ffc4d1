// Package bind writes Bindings: a bounded number at a time, each when its node is ready for it, and each
// followed up until its outcome is known. The status of a pod that must wait is written within the same bound.
package bind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	requestTimeout = 10 * time.Second
	// The API server gives up after settleTime, so only then is it certain that a request without an answer
	// will never land.
	settleTime = time.Minute
)

// polls returns the pauses between a write's tries.
func polls() *wait.Backoff {
	return &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: 3}
}

// A Loop is the scheduling loop.
type Loop interface {
	// Go calls f in the background.
	Go(f func())
	// Wake says that the writer may no longer be Full.
	Wake()
	// Sleep returns early if ctx ends.
	Sleep(ctx context.Context, d time.Duration)
}

// A Writer is safe for concurrent use.
type Writer struct {
	client kubernetes.Interface
	loop   Loop
	// mayAct returns an error while the scheduler must not write.
	mayAct func() error
	slots  chan struct{}
	queued atomic.Int64
	// awaited is set from when Full has said yes until the loop has been woken.
	awaited atomic.Bool

	mu      sync.Mutex
	reports map[types.UID]*report
}

// NewWriter returns a writer with at most limit requests in flight. More would only make the API server slower.
func NewWriter(client kubernetes.Interface, loop Loop, limit int, mayAct func() error) *Writer {
	return &Writer{client: client, loop: loop, mayAct: mayAct, slots: make(chan struct{}, limit), reports: map[types.UID]*report{}}
}

// Full reports whether as many writes wait for a slot as there are slots. The loop then decides nothing, so that it does
// not run far ahead of the API server.
func (w *Writer) Full() bool {
	if w.queued.Load() >= int64(cap(w.slots)) {
		w.awaited.Store(true)
	}
	return w.awaited.Load() && w.queued.Load() > int64(cap(w.slots))/2
}

// do makes one request in a slot.
func (w *Writer) do(ctx context.Context, request func(context.Context) error) error {
	w.queued.Add(1)
	var err error
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
		// The select chooses at random if both are ready.
		err = cmp.Or(ctx.Err(), w.mayAct())
	case <-ctx.Done():
		err = ctx.Err()
	}
	// Waking the scheduling loop for a batch costs less than waking it for each pod.
	if w.queued.Add(-1) <= int64(cap(w.slots))/2 && w.awaited.Swap(false) {
		w.loop.Wake()
	}
	if err != nil {
		return notSentError{err}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return request(ctx)
}

type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

// refused reports whether a request certainly changed nothing.
func refused(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusRequestTimeout
	}
	return errors.As(err, &notSentError{})
}

// Bind puts a pod on a node, with the annotations in the same write. It returns an error only when the Binding
// has not landed and no longer can, because the caller then gives the pod's cards to others.
func (w *Writer) Bind(ctx context.Context, pod *corev1.Pod, node string, annotations map[string]string) error {
	pods := w.client.CoreV1().Pods(pod.Namespace)
	send := func(ctx context.Context) error {
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Annotations: annotations},
			Target:     corev1.ObjectReference{Kind: "Node", Name: node},
		}, metav1.CreateOptions{})
	}
	first := w.do(ctx, send)
	if first == nil || refused(first) {
		return first
	}

	// Sending the same Binding again is harmless, and usually settles the matter at once. No resend is
	// wasted on a server that is away.
	const resends = 3
	sinceDoubt, resent, answers, pauses := time.Duration(0), 0, true, polls()
	for ctx.Err() == nil {
		spent := resent == resends
		if !spent && answers {
			resent++
			err := w.do(ctx, send)
			if err == nil {
				return nil
			}
			if !refused(err) {
				sinceDoubt = 0
			}
		}
		settled := spent && sinceDoubt > settleTime
		var current *corev1.Pod
		err := w.do(ctx, func(ctx context.Context) (err error) {
			current, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
			return err
		})
		switch answers = err == nil; {
		case apierrors.IsNotFound(err), err == nil && current.UID != pod.UID:
			return fmt.Errorf("the pod was deleted: %w", first)
		case err != nil:
		case current.Spec.NodeName == node:
			return nil
		case current.Spec.NodeName != "":
			return fmt.Errorf("the pod was bound to %s by someone else: %w", current.Spec.NodeName, first)
		case settled:
			return first
		}
		pause := pauses.Step()
		w.loop.Sleep(ctx, pause)
		sinceDoubt += pause
	}
	return errors.Join(first, ctx.Err())
}

// sleep returns early when ctx ends or signal fires.
func sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-signal:
	case <-timer.C:
	}
}
