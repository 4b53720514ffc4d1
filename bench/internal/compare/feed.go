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
	// These belong to the goroutine that fills changes, until it closes that.
	version string
	err     error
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
	f := &Feed{changes: make(chan Change, feedBuffer), version: list.ResourceVersion}
	connect := func() (watch.Interface, error) {
		return client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{ResourceVersion: f.version})
	}
	watcher, err := connect()
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(f.changes)
		for f.err == nil {
			if f.err = f.drain(ctx, watcher); f.err == nil {
				watcher, f.err = connect()
			}
		}
	}()
	return f, nil
}

// drain returns nil if the watch merely ends.
func (f *Feed) drain(ctx context.Context, watcher watch.Interface) error {
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		pod, isPod := event.Object.(*corev1.Pod)
		if !isPod {
			return apierrors.FromObject(event.Object)
		}
		select {
		case f.changes <- Change{pod, event.Type == watch.Deleted}:
			f.version = pod.ResourceVersion
		case <-ctx.Done():
		}
	}
	return ctx.Err()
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
