package scheduler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// catchUp returns once the ledger has every pod that the last leader bound, or ctx ends. A standby's watch can be
// half a minute behind after the API server has been away, which is longer than a lease lasts.
func catchUp(ctx context.Context, pods typedcore.PodsGetter, l *ledger.Ledger) error {
	const poll, relist = 20 * time.Millisecond, 2 * time.Second
	var missing sets.Set[types.UID]
	var listed time.Time
	return wait.PollUntilContextCancel(ctx, poll, true, func(ctx context.Context) (bool, error) {
		// The ledger may never hear of a pod that has ended since.
		if time.Since(listed) > relist {
			bound, err := boundPods(ctx, pods)
			if listed = time.Now(); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot list the bound pods before leading; trying again")
			} else if missing == nil {
				missing = bound
			} else {
				missing = missing.Intersection(bound)
			}
		}
		for uid := range missing {
			if l.Holding(uid) != nil {
				missing.Delete(uid)
			}
		}
		return missing != nil && len(missing) == 0, nil
	})
}

func boundPods(ctx context.Context, pods typedcore.PodsGetter) (sets.Set[types.UID], error) {
	bound := sets.New[types.UID]()
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return pods.Pods(metav1.NamespaceAll).List(ctx, options)
	})
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	return bound, pages.EachListItem(ctx, unfinished, func(object runtime.Object) error {
		if pod := object.(*corev1.Pod); pod.Spec.NodeName != "" {
			bound.Insert(pod.UID)
		}
		return nil
	})
}
