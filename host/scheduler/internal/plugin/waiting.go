package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/wake"
)

// AfterFailure wraps upstream's failure handler, to hand the pods that Inlay refused to the waker. That must
// follow upstream's work, because only a pod that is back in the queue can be activated.
func (p *Plugin) AfterFailure(original scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		pod := info.Pod
		var a *attempt
		var failure *framework.FitError
		// A refusal by Inlay is always handled in the scheduling goroutine, before the next attempt begins.
		if errors.As(status.AsError(), &failure) && failure.Diagnosis.UnschedulablePlugins.Has(Name) {
			a = p.latest.Load()
		} else if failure != nil {
			p.standInForFit(failure)
		}
		original(ctx, profile, info, status, nominating, start)
		if nominating.Mode() == fwk.ModeOverride && nominating.NominatedNodeName != pod.Status.NominatedNodeName {
			p.nominationEnded(pod)
		}
		if a == nil || a.pod.Object.UID != pod.UID {
			p.Waker.Done(pod.UID)
			return
		}
		p.Events.refused(a)
		p.Waker.Wait(&wake.Waiter{Pod: a.pod, Group: a.group(), Limited: a.limited, Seen: a.seen})
		// Its deletion may have been handled just before it was added.
		cached, err := profile.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
		if err != nil || cached.UID != pod.UID {
			p.Waker.Done(pod.UID)
		}
	}
}

func (a *attempt) group() string {
	shape, _ := a.pod.Shape().MarshalVT() // It has no field that can fail to encode.
	if a.limited {
		return fmt.Sprintf("%s/%v/%s", a.pod.Object.Namespace, a.pod.Scope(), shape)
	}
	return string(shape)
}

// MayFit is the waker's test of a place.
func (p *Plugin) MayFit(place wake.Place) func(*wake.Waiter) bool {
	withinQuota := func(w *wake.Waiter) bool {
		_, refusal := p.Quotas.Check(w.Pod)
		return refusal == ""
	}
	if place.Node == "" {
		return func(w *wake.Waiter) bool {
			return w.Limited && w.Pod.Object.Namespace == place.Namespace && withinQuota(w)
		}
	}
	node := p.Ledger.Node(place.Node)
	return func(w *wake.Waiter) bool {
		return node != nil && node.MayFit(w.Pod) && (!w.Limited || withinQuota(w))
	}
}
