package watches

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"
)

// A lag has a test for each object that the API server knows more of than the scheduler. It passes once that is mended.
type lag map[types.UID]func() bool

// catchUp returns once all of the first lag is mended, or ctx ends.
func catchUp(ctx context.Context, measure func(context.Context) (lag, error)) error {
	const relist = 2 * time.Second
	var behind lag
	var listed time.Time
	return wait.PollUntilContextCancel(ctx, poll, true, func(ctx context.Context) (bool, error) {
		// The scheduler may never hear of an object that has gone since.
		if time.Since(listed) > relist {
			now, err := measure(ctx)
			if listed = time.Now(); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot list what the scheduler may have missed; trying again")
			} else if behind == nil {
				behind = now
			} else {
				maps.DeleteFunc(behind, func(uid types.UID, _ func() bool) bool { return now[uid] == nil })
			}
		}
		maps.DeleteFunc(behind, func(_ types.UID, mended func() bool) bool { return mended() })
		return behind != nil && len(behind) == 0, nil
	})
}

// AwaitBoundPods returns once every pod that is bound now has been handled or has ended, or ctx ends.
func (w *Watches) AwaitBoundPods(ctx context.Context, handled func(pod types.UID) bool) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return w.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	return catchUp(ctx, func(ctx context.Context) (lag, error) {
		behind, unfinished := lag{}, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
		return behind, pages.EachListItem(ctx, unfinished, func(object runtime.Object) error {
			if pod := object.(*corev1.Pod); pod.Spec.NodeName != "" {
				uid := pod.UID
				behind[uid] = func() bool { return handled(uid) }
			}
			return nil
		})
	})
}

// Handled returns a handler that notes each change once the handlers before it have applied it.
func (w *Watches) Handled(r Resource) cache.ResourceEventHandler {
	note := func(old, updated any) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.versions[r] == nil {
			w.versions[r] = map[types.UID]string{}
		}
		if missed, ok := old.(cache.DeletedFinalStateUnknown); ok {
			old = missed.Obj
		}
		if object, ok := old.(metav1.Object); ok {
			delete(w.versions[r], object.GetUID())
		}
		if object, ok := updated.(metav1.Object); ok {
			w.versions[r][object.GetUID()] = object.GetResourceVersion()
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: func(object any) { note(nil, object) }, UpdateFunc: note, DeleteFunc: func(object any) { note(object, nil) }}
}

func (w *Watches) handledVersion(r Resource, uid types.UID) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.versions[r][uid]
}

// AwaitAll returns once every object of some resources has been handled as it is now, or ctx ends.
func (w *Watches) AwaitAll(ctx context.Context, all ...Resource) error {
	for _, r := range all {
		if err := catchUp(ctx, func(ctx context.Context) (lag, error) { return w.behind(ctx, r) }); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watches) behind(ctx context.Context, r Resource) (lag, error) {
	// An object that was known before the list, and is not in it, has been deleted.
	behind := lag{}
	w.mu.Lock()
	watched := w.versions[r] != nil
	for uid := range w.versions[r] {
		behind[uid] = func() bool { return w.handledVersion(r, uid) == "" }
	}
	w.mu.Unlock()
	if !watched {
		return behind, nil
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		switch r {
		case Claims:
			return w.client.ResourceV1().ResourceClaims(metav1.NamespaceAll).List(ctx, options)
		case Slices:
			return w.client.ResourceV1().ResourceSlices().List(ctx, options)
		default:
			return w.client.CoreV1().Nodes().List(ctx, options)
		}
	})
	return behind, pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		uid, listed := object.(metav1.Object).GetUID(), object.(metav1.Object).GetResourceVersion()
		behind[uid] = func() bool {
			handled := w.handledVersion(r, uid)
			order, unordered := resourceversion.CompareResourceVersion(handled, listed)
			return handled == listed || unordered == nil && order > 0
		}
		return nil
	})
}
