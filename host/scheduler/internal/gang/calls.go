package gang

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

const (
	requestTimeout = 10 * time.Second
	// reasonReleased is that of the condition and the event of a pod whose group stayed partly bound.
	reasonReleased = "GroupIncomplete"
)

// remove deletes pods as upstream's preemption does, and reports whether all went. The condition lets a Job's failure
// policy tell that from a fault of the pod's.
func (s *Groups) remove(ctx context.Context, pods []*corev1.Pod, reason, event, why string) bool {
	const writers = 16
	var all errgroup.Group
	all.SetLimit(writers)
	for _, pod := range pods {
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			status := pod.Status.DeepCopy()
			podutil.UpdatePodCondition(status, &corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: why})
			err := s.options.MayAct()
			if err == nil {
				err = schedutil.PatchPodStatus(ctx, s.options.Client, pod.Name, pod.Namespace, &pod.Status, status)
			}
			if err == nil {
				err = s.options.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
			}
			if err == nil {
				s.options.Recorder.Eventf(pod, nil, corev1.EventTypeNormal, event, "Evict", "%s", why)
			} else if !apierrors.IsNotFound(err) {
				return fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
			return nil
		})
	}
	err := all.Wait()
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot delete a pod for a group", "reason", reason)
	}
	return err == nil
}

// dissolve deletes what a launch has bound of a group that it did not complete. If any stays, that is done again.
func (s *Groups) dissolve(ctx context.Context, g *group, now time.Time) {
	pods := podsOf(slices.Collect(maps.Values(g.placed)))
	if t, err := s.termsOf(g.key, pods[0]); err != nil || len(pods) >= t.size {
		g.torn = time.Time{}
		return
	}
	g.torn, g.shrunk = now, now
	go s.remove(ctx, pods, reasonReleased, reasonReleased, fmt.Sprintf("Deleted because the rest of group %s was not bound within %v", g.key, s.options.Timeout))
}

// countFinished asks how many members of the same controller have succeeded, which the scheduler's cache leaves out.
// A Job's last pods would else wait for others that will never be made.
func (s *Groups) countFinished(ctx context.Context, g *group, now time.Time) {
	const doublings = 8
	g.counts++
	g.countAt = now.Add(settleTime << min(g.counts, doublings))
	pod, counts := g.others("")[0].pod, g.counts
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return
	}
	selector := labels.Set{}
	for _, label := range []string{sources[0].label, sources[1].label, batchv1.ControllerUidLabel} {
		if value := pod.Labels[label]; value != "" {
			selector[label] = value
		}
	}
	go func() {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		list, err := s.options.Client.CoreV1().Pods(pod.Namespace).List(ctx, metav1.ListOptions{
			FieldSelector: "status.phase=" + string(corev1.PodSucceeded), LabelSelector: selector.String(), ResourceVersion: "0",
		})
		if err != nil {
			klog.FromContext(ctx).V(1).Info("Cannot count a group's finished pods", "group", g.key.String(), "cause", err)
			return
		}
		finished := 0
		for i := range list.Items {
			other := &list.Items[i]
			if k, _ := s.keyOf(other); k == g.key && other.Status.Phase == corev1.PodSucceeded {
				if by := metav1.GetControllerOfNoCopy(other); by != nil && by.UID == owner.UID {
					finished++
				}
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if g.counts == counts && g.finished != finished {
			g.finished = finished
			s.disturb(g)
		}
	}()
}
