package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

// feedBuffer is how far a feed's reader may fall behind. The API server drops a watcher that is slow, and may by then
// have forgotten what it missed.
const feedBuffer = 1 << 16

// A Feed is every change to a cluster's pods from the moment it was opened.
type Feed struct {
	changes chan Change
	// err is set before changes is closed.
	err error
}

// A Change is a version of a pod.
type Change struct {
	Pod     *corev1.Pod
	Deleted bool
}

// OpenFeed returns a feed that ends with ctx.
func OpenFeed(ctx context.Context, client kubernetes.Interface) (*Feed, error) {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	f := &Feed{changes: make(chan Change, feedBuffer)}
	run, err := follow(ctx, client.CoreV1().Pods("").Watch, list.ResourceVersion, func(pod *corev1.Pod, deleted bool) {
		select {
		case f.changes <- Change{pod, deleted}:
		case <-ctx.Done():
		}
	})
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(f.changes)
		f.err = run()
	}()
	return f, nil
}

// follow opens a watch. run passes on each change after a version, until ctx ends or one might be missed.
func follow[T metav1.Object](ctx context.Context, open func(context.Context, metav1.ListOptions) (watch.Interface, error), version string,
	take func(object T, deleted bool),
) (run func() error, err error) {
	watcher, err := open(ctx, metav1.ListOptions{ResourceVersion: version})
	// drain returns nil if the watch merely ends.
	drain := func() error {
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			object, isObject := event.Object.(T)
			if !isObject {
				return apierrors.FromObject(event.Object)
			}
			take(object, event.Type == watch.Deleted)
			version = object.GetResourceVersion()
		}
		return ctx.Err()
	}
	return func() (err error) {
		for err == nil {
			if err = drain(); err == nil {
				watcher, err = open(ctx, metav1.ListOptions{ResourceVersion: version})
			}
		}
		return err
	}, err
}

// ErrQuiet is Next's error when nothing changes in time.
var ErrQuiet = errors.New("no pod changed")

// Next waits for the next change.
func (f *Feed) Next(ctx context.Context, patience time.Duration) (Change, error) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
		return Change{}, fmt.Errorf("%w for %v", ErrQuiet, patience)
	case change, open := <-f.changes:
		if open {
			return change, nil
		} else if ctx.Err() == nil {
			return Change{}, fmt.Errorf("watching pods: %w", f.err)
		}
	}
	return Change{}, context.Cause(ctx)
}
