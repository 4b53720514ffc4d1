package framework

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// A sharedQueue is upstream's queue without Inlay's pods. It passes the cluster's events on to the host too.
type sharedQueue struct {
	queue.SchedulingQueue
	f *Framework
}

func (q sharedQueue) keeps(pod *corev1.Pod) bool { return !q.f.Owns(pod) || pod.Spec.NodeName != "" }

func (q sharedQueue) Add(ctx context.Context, pod *corev1.Pod) {
	if q.keeps(pod) {
		q.SchedulingQueue.Add(ctx, pod)
	}
}

func (q sharedQueue) Update(ctx context.Context, old, pod *corev1.Pod) {
	if q.keeps(pod) {
		q.SchedulingQueue.Update(ctx, old, pod)
	}
}

func (q sharedQueue) Delete(logger klog.Logger, pod *corev1.Pod) {
	if q.keeps(pod) {
		q.SchedulingQueue.Delete(logger, pod)
	}
}

// MoveAllToActiveOrBackoffQueue may be called from any goroutine.
func (q sharedQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, old, updated any, check queue.PreEnqueueCheck) {
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, old, updated, check)
	q.f.Loop.Post(func() { q.f.hint(logger, event, old, updated) })
}

// A hint is a plugin's test of whether an event may end its refusal of a pod.
type hint struct {
	plugin string
	fwk.ClusterEventWithHint
}

func (p *profile) readHints(ctx context.Context) error {
	followed := []fwk.EventResource{fwk.Node, fwk.Pod, fwk.AssignedPod, fwk.TargetPod}
	for _, plugin := range p.EnqueueExtensions() {
		events, err := plugin.EventsToRegister(ctx)
		if err != nil {
			return err
		}
		for _, event := range events {
			if !plain.Has(plugin.Name()) || !slices.Contains(followed, event.Event.Resource) {
				p.hints = append(p.hints, hint{plugin.Name(), event})
			}
		}
	}
	return nil
}

func (f *Framework) hint(logger klog.Logger, event fwk.ClusterEvent, old, updated any) {
	for name, p := range f.profiles {
		for i := range p.hints {
			h := &p.hints[i]
			if !framework.MatchClusterEvents(h.Event, event) {
				continue
			}
			f.host.Hint(h.plugin, func(pod *corev1.Pod) bool {
				if pod.Spec.SchedulerName != name || h.QueueingHintFn == nil {
					return pod.Spec.SchedulerName == name
				}
				answer, err := h.QueueingHintFn(logger, pod, old, updated)
				return err != nil || answer == fwk.Queue
			})
		}
	}
}

// Abandon is Forget for a pod that others may have been refused for since.
func (f *Framework) Abandon(ctx context.Context, a *Attempt) {
	f.Forget(ctx, a)
	f.hint(klog.FromContext(ctx), framework.EventAssignedPodDelete, a.assumed, nil)
}

// RetryUpstream has upstream try its refused groups again, after their back-off.
func (f *Framework) RetryUpstream(ctx context.Context) {
	if f.ownGroups {
		f.upstream.SchedulingQueue.(sharedQueue).SchedulingQueue.MoveAllToActiveOrBackoffQueue(klog.FromContext(ctx), framework.EventForceActivate, nil, nil, nil)
	}
}
