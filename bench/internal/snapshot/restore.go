package snapshot

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// Objects is how often Restore calls its step.
func (s *Snapshot) Objects() int {
	return len(s.Namespaces) + len(s.PriorityClasses) + len(s.Nodes) + len(s.Pods) + len(s.ResourceQuotas) + len(s.Quotas) + len(s.DisruptionBudgets) +
		len(s.DeviceClasses) + len(s.DeviceTaintRules) + len(s.ResourceSlices) + len(s.ResourceClaims)
}

// Restore creates what With has returned in an empty cluster, and returns the quotas as stored. Pods are as
// old as they were when the snapshot was taken.
func (s *Snapshot) Restore(ctx context.Context, client kubernetes.Interface, custom dynamic.Interface, step func()) ([]*unstructured.Unstructured, error) {
	core, elapsed := client.CoreV1(), time.Duration(0)
	if !s.Taken.IsZero() {
		elapsed = time.Since(s.Taken.Time).Truncate(time.Second)
	}
	var uids sync.Map
	err := createAll(ctx, "namespace", s.Namespaces, step, core.Namespaces().Create)
	if err == nil {
		err = createAll(ctx, "priority class", s.PriorityClasses, step, client.SchedulingV1().PriorityClasses().Create)
	}
	if err == nil {
		err = createAll(ctx, "node", s.Nodes, step, core.Nodes().Create)
	}
	if err == nil {
		err = createAll(ctx, "pod", s.Pods, step, func(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
			pod = pod.DeepCopy()
			workload.Backdate(pod, elapsed)
			stored, err := core.Pods(pod.Namespace).Create(ctx, pod, options)
			if err == nil {
				uids.Store(key(pod), stored.UID)
			}
			return stored, err
		})
	}
	if err == nil {
		err = s.restoreDRA(ctx, client, step, func(namespace, pod string) types.UID {
			stored, _ := uids.Load(namespace + "/" + pod)
			uid, _ := stored.(types.UID)
			return uid
		})
	}
	if err == nil {
		err = createAll(ctx, "ResourceQuota", s.ResourceQuotas, step, func(ctx context.Context, q *corev1.ResourceQuota, options metav1.CreateOptions) (*corev1.ResourceQuota, error) {
			return core.ResourceQuotas(q.Namespace).Create(ctx, q, options)
		})
	}
	if err == nil {
		err = createAll(ctx, "disruption budget", s.DisruptionBudgets, step,
			func(ctx context.Context, budget *policyv1.PodDisruptionBudget, _ metav1.CreateOptions) (*policyv1.PodDisruptionBudget, error) {
				return createBudget(ctx, client, budget)
			})
	}
	if err != nil {
		return nil, err
	}
	return (&workload.Workload{Quotas: s.Quotas}).CreateQuotas(ctx, custom, step)
}

// createAll leaves alone what every cluster has, such as the default namespace.
func createAll[T metav1.Object](parent context.Context, what string, objects []T, step func(), create func(context.Context, T, metav1.CreateOptions) (T, error)) error {
	const writers = 32
	// Admission refuses a pod until it has seen its priority class and its namespace's service account.
	patience := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Steps: 10}
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(writers)
	for i := 0; i < len(objects) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			defer step()
			err := retry.OnError(patience, apierrors.IsForbidden, func() error {
				_, err := create(ctx, objects[i], metav1.CreateOptions{})
				return err
			})
			if err != nil && !apierrors.IsAlreadyExists(err) {
				return fmt.Errorf("creating the snapshot's %s %.80q: %w", what, key(objects[i]), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return parent.Err()
}
