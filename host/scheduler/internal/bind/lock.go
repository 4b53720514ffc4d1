package bind

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/retry"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// underLock takes HAMi's node lock for a pod and calls write. After a good write the node's device plugin
// releases the lock.
func (h *HandOver) underLock(ctx context.Context, q *queue, pod *corev1.Pod, name string, write func() error) error {
	tried := false
	err := h.await(ctx, q, pod, name, func(node *corev1.Node) (bool, error) {
		if !h.available(ctx, node, pod) {
			return false, nil
		}
		tried = true
		value := hami.Lock{Time: h.Now(), Namespace: pod.Namespace, Pod: pod.Name}.String()
		err := h.setLock(ctx, node, &value)
		if apierrors.IsConflict(err) {
			return false, nil // The cache is behind, and will say when it has caught up.
		}
		return true, err
	})
	// Older API servers drop a Binding's labels. Not every node's name is a valid value.
	if err == nil && len(validation.IsValidLabelValue(name)) == 0 {
		err = h.Writer.do(ctx, func(ctx context.Context) error {
			patch := hami.MetadataPatch{Labels: map[string]string{hami.NodeKey: name}}
			_, err := h.Writer.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
			return err
		})
	}
	if err == nil {
		err = write()
	}
	if err != nil && tried {
		return errors.Join(err, h.unlock(ctx, name, pod))
	}
	return err
}

// available reports whether a pod whose turn it is may take the node's lock.
func (h *HandOver) available(ctx context.Context, node *corev1.Node, pod *corev1.Pod) bool {
	lock, err := hami.ParseLock(node.Annotations[hami.LockKey])
	if err != nil || lock.Names(pod) || h.Now().Sub(lock.Time).Abs() > h.Timeout {
		return true
	}
	if lock.Pod == "" {
		return false
	}
	// One of our pods that is still unbound was left by an earlier run, since no other pod has the turn.
	abandoned := func(holder *corev1.Pod) bool {
		finished := holder.Status.Phase == corev1.PodSucceeded || holder.Status.Phase == corev1.PodFailed
		return finished || holder.Spec.NodeName != node.Name && (holder.Spec.NodeName != "" || h.Serves(holder))
	}
	holder, err := h.Pods.Pods(lock.Namespace).Get(lock.Pod)
	if err == nil && !abandoned(holder) {
		return false
	}
	// The cache may be behind, and taking a live lock would give one pod another's cards.
	err = h.Writer.do(ctx, func(ctx context.Context) (err error) {
		holder, err = h.Writer.client.CoreV1().Pods(lock.Namespace).Get(ctx, lock.Pod, metav1.GetOptions{})
		return err
	})
	return apierrors.IsNotFound(err) || err == nil && abandoned(holder)
}

func (h *HandOver) setLock(ctx context.Context, node *corev1.Node, value *string) error {
	patch := hami.MetadataPatch{ResourceVersion: node.ResourceVersion, Annotations: map[string]*string{hami.LockKey: value}}
	return h.Writer.do(ctx, func(ctx context.Context) error {
		_, err := h.Writer.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
		return err
	})
}

// unlock removes the lock if it is the pod's.
func (h *HandOver) unlock(ctx context.Context, name string, pod *corev1.Pod) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var node *corev1.Node
		err := h.Writer.do(ctx, func(ctx context.Context) (err error) {
			node, err = h.Writer.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			return err
		})
		if err != nil {
			return err
		}
		if lock, _ := hami.ParseLock(node.Annotations[hami.LockKey]); !lock.Names(pod) {
			return nil
		}
		return h.setLock(ctx, node, nil)
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("releasing the node lock: %w", err)
	}
	return nil
}
