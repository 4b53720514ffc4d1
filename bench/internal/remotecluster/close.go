package remotecluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

const closeTimeout = 30 * time.Minute

// Close removes what has been made, even if ctx has ended. The cluster finishes deleting the empty namespace later.
func (l *Lodging) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	core, quotas := l.whole.CoreV1(), l.Dynamic.Resource(elasticquota.Resource).Namespace(l.Name)
	err := errors.Join(
		removeAll(ctx, "pods", core.Pods(l.Name), l.Selector()),
		removeQuotas(ctx, quotas, l.Selector()),
		removeAll(ctx, "nodes", core.Nodes(), l.Selector()),
	)
	if failed := core.Namespaces().Delete(ctx, l.Name, metav1.DeleteOptions{}); failed != nil && !apierrors.IsNotFound(failed) {
		err = errors.Join(err, fmt.Errorf("removing namespace %s: %w", l.Name, failed))
	}
	return err
}

type collection[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
}

// removeAll asks again, because a large collection outlasts the API server's time limit. It leaves an object that
// only another's finalizer holds.
func removeAll[L runtime.Object](ctx context.Context, what string, objects collection[L], selector string) error {
	const mostFailures = 5
	failures := 0
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		list, err := objects.List(ctx, metav1.ListOptions{LabelSelector: selector, Limit: 1})
		if apierrors.IsNotFound(err) || err == nil && meta.LenList(list) == 0 {
			return true, nil
		}
		if err == nil {
			err = objects.DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{LabelSelector: selector})
		}
		if err != nil && !apierrors.IsTimeout(err) {
			if failures++; failures == mostFailures {
				return false, err
			}
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("removing %s: %w", what, err)
	}
	return nil
}

// removeQuotas takes the tree down from its leaves, since a cluster's webhook refuses to delete a parent.
func removeQuotas(ctx context.Context, quotas dynamic.ResourceInterface, selector string) error {
	const writers = 16
	for {
		list, err := quotas.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) { // Then none was made either.
			return nil
		} else if err != nil {
			return fmt.Errorf("removing quotas: %w", err)
		}
		leaves, parents := sets.New[string](), sets.New[string]()
		for _, q := range list.Items {
			if q.GetDeletionTimestamp() == nil {
				leaves.Insert(q.GetName())
				parents.Insert(q.GetLabels()[elasticquota.ParentLabel])
			}
		}
		if leaves = leaves.Difference(parents); len(leaves) == 0 {
			return nil
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(writers)
		for name := range leaves {
			group.Go(func() error {
				return pastWebhook(ctx, func() error {
					if err := quotas.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
						return err
					}
					return nil
				})
			})
		}
		if err := group.Wait(); err != nil {
			return fmt.Errorf("removing quotas: %w", err)
		}
	}
}
