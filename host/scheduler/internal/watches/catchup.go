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

// HandledNode is told of each change that the scheduler has applied. Old is nil for an addition, and node for a deletion.
func (w *Watches) HandledNode(old, node *corev1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old != nil {
		delete(w.nodes, old.UID)
	}
	if node != nil {
		w.nodes[node.UID] = node.ResourceVersion
	}
}

func (w *Watches) handledVersion(node types.UID) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[node]
}

func (w *Watches) nodesBehind(ctx context.Context) (lag, error) {
	// A node that was known before the list, and is not in it, has been deleted.
	behind := lag{}
	w.mu.Lock()
	for uid := range w.nodes {
		behind[uid] = func() bool { return w.handledVersion(uid) == "" }
	}
	w.mu.Unlock()
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return w.client.CoreV1().Nodes().List(ctx, options)
	})
	return behind, pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		uid, listed := object.(*corev1.Node).UID, object.(*corev1.Node).ResourceVersion
		behind[uid] = func() bool {
			handled := w.handledVersion(uid)
			order, unordered := resourceversion.CompareResourceVersion(handled, listed)
			return handled == listed || unordered == nil && order > 0
		}
		return nil
	})
}
