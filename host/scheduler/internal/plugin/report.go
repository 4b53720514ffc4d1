package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/internal/recorder"
)

// ReasonOverLimit takes the place of Unschedulable in the condition of a pod that no new node would help.
// Autoscalers act on Unschedulable alone.
const ReasonOverLimit = "QuotaExceeded"

type overLimit struct{ framework.Framework }

// OverLimit returns a profile with which AfterFailure's handler writes ReasonOverLimit.
func OverLimit(profile framework.Framework) framework.Framework { return overLimit{profile} }

// A reporter is the profile that upstream's failure handler is given, which is the only way to change what it writes.
type reporter struct {
	framework.Framework
	ctx              context.Context
	writer           *bind.Writer
	overLimit, quiet bool
}

func (r reporter) EventRecorder() events.EventRecorderLogger {
	if r.quiet {
		return recorder.Silent("")
	}
	return r.Framework.EventRecorder()
}

func (r reporter) APICacher() fwk.APICacher { return statusWriter{r.Framework.APICacher(), r} }

// A statusWriter's APICacher is nil unless upstream makes its calls asynchronously.
type statusWriter struct {
	fwk.APICacher
	reporter reporter
}

// PatchPodStatus is given one condition. Upstream would wait for the write, so that one slow call held up all pods.
func (s statusWriter) PatchPodStatus(pod *corev1.Pod, conditions []*corev1.PodCondition, nominating *fwk.NominatingInfo) (<-chan error, error) {
	r := s.reporter
	if r.overLimit {
		conditions[0].Reason = ReasonOverLimit
	}
	if s.APICacher != nil {
		return s.APICacher.PatchPodStatus(pod, conditions, nominating)
	}
	if nominating.Mode() != fwk.ModeOverride || nominating.NominatedNodeName == pod.Status.NominatedNodeName {
		r.writer.Report(r.ctx, pod, *conditions[0], nil)
		return nil, nil
	}
	// The pod's next attempt reads its nomination from its status.
	<-r.writer.Report(r.ctx, pod, *conditions[0], &nominating.NominatedNodeName)
	return nil, nil
}
