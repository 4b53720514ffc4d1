package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/wake"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// AfterFailure wraps upstream's failure handler, to hand the pods that Inlay refused to the waker and the quota
// books. That must follow upstream's work, because only a pod that is back in the queue can be activated.
// Its writes outlast a pod's cycle, and end with lifetime.
func (p *Plugin) AfterFailure(lifetime context.Context, original scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		pod := info.Pod
		var a *attempt
		var failure *framework.FitError
		// A refusal before Permit is always handled in the scheduling goroutine, before the next attempt begins.
		// The attempt is taken away, since the pod's next one may end before it gets to this plugin.
		latest := p.latest.Load()
		own := latest != nil && latest.pod.Object.UID == pod.UID && p.latest.CompareAndSwap(latest, nil)
		if errors.As(status.AsError(), &failure) && own && latest.held == nil {
			a = latest
		}
		byInlay := failure != nil && failure.Diagnosis.UnschedulablePlugins.Has(Name)
		if failure != nil && !byInlay {
			p.standInForFit(failure)
		}
		_, over := profile.(overLimit)
		r := reporter{
			Framework: profile, ctx: lifetime, writer: p.HandOver.Writer,
			overLimit: over || a != nil && a.standing.Refused() && a.standing.Refusal == abi.Refusal_REFUSAL_LIMIT,
			quiet:     status.IsRejected() && reportedLately(info.QueueingParams, time.Now()),
		}
		original(ctx, r, info, status, nominating, start)
		if nominating.Mode() == fwk.ModeOverride && nominating.NominatedNodeName != pod.Status.NominatedNodeName {
			p.nominationEnded(pod)
		}
		// The books would wake a pod of upstream's groups at once, since it fits its quota without the others.
		if a != nil && a.standing != nil && pod.Spec.SchedulingGroup == nil {
			p.Books.Wait(a.standing, nominating)
		} else {
			p.Books.Unkeep(pod.UID)
		}
		if a == nil || a.standing.Refused() || !byInlay {
			p.Waker.Done(pod.UID)
			return
		}
		if !r.quiet {
			p.Events.refused(a)
		}
		p.Waker.Wait(a.waiter())
		// Its deletion may have been handled just before it was added.
		cached, err := profile.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
		if err != nil || cached.UID != pod.UID {
			p.Waker.Done(pod.UID)
		}
	}
}

func (a *attempt) waiter() *wake.Waiter {
	w := &wake.Waiter{Pod: a.pod, Limited: a.limited, Seen: a.seen}
	shape, _ := a.pod.Shape().MarshalVT() // It has no field that can fail to encode.
	if w.Group = string(shape); a.refused != nil {
		a.ranking.Decided("", nil)
		refused := 0
		for _, nodes := range a.reasons() {
			refused += nodes
		}
		w.Vetoed = a.ranking.Vetoed()
		w.Group, w.Conclusive = fmt.Sprint(w.Vetoed, a.query.Key()), refused == a.ranking.Len() && w.Vetoed
	}
	if a.limited {
		w.Group = fmt.Sprintf("%s/%v/%s", a.pod.Object.Namespace, a.pod.Scope(), w.Group)
	}
	return w
}

// MayFit is the waker's test of a place.
func (p *Plugin) MayFit(place wake.Place) func(*wake.Waiter) bool {
	withinQuota := func(w *wake.Waiter) bool {
		_, refusal := p.Quotas.Check(w.Pod)
		return refusal == ""
	}
	if place.Node == "" {
		return func(w *wake.Waiter) bool {
			return place.Swapped || place.Told && w.Vetoed || w.Limited && w.Pod.Object.Namespace == place.Namespace && withinQuota(w)
		}
	}
	node := p.Ledger.Node(place.Node)
	return func(w *wake.Waiter) bool {
		return node != nil && node.MayFit(w.Pod) && (!w.Limited || withinQuota(w))
	}
}

// EventsToRegister leaves out most changes to nodes and placed pods: the framework could retry a pod before the
// ledger has seen them, so the waker handles those.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: afterOwnUpdate},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, QueueingHintFn: afterDeletion},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeAllocatable}, QueueingHintFn: p.afterAllocatableChange},
	}, nil
}

func afterOwnUpdate(_ klog.Logger, _ *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
	old, updated, err := schedutil.As[*corev1.Pod](before, after)
	if err != nil || !maps.Equal(old.Annotations, updated.Annotations) || !maps.Equal(old.Labels, updated.Labels) ||
		!apiequality.Semantic.DeepEqual(old.Spec, updated.Spec) {
		return fwk.Queue, err
	}
	return fwk.QueueSkip, nil
}

// afterDeletion reacts only to a pod that was nominated, which the ledger never held, except for upstream's groups.
func afterDeletion(_ klog.Logger, pod *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
	deleted, _, err := schedutil.As[*corev1.Pod](before, after)
	if err != nil || deleted.Spec.NodeName == "" || pod.Spec.SchedulingGroup != nil {
		return fwk.Queue, err
	}
	return fwk.QueueSkip, nil
}
