package framework

import (
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// This file writes the events and metrics that kube-scheduler's cycle would. All of it is safe for concurrent use.

// A History is how a workload's attempts have gone.
type History struct {
	Attempts    int
	First, Last time.Time
}

// Decided counts the time that an attempt took.
func (f *Framework) Decided(h History) {
	metrics.SchedulingAlgorithmLatency.Observe(f.Loop.Since(h.Last).Seconds())
}

// Bound records the outcome of a Binding.
func (f *Framework) Bound(pod *ledger.Pod, node string, h History, err error) {
	const manyAttempts = 15
	object, e := pod.Object(), f.Events
	switch {
	case !e.wanted(pod):
	case err != nil:
		e.Recorder.Eventf(object, nil, corev1.EventTypeWarning, "BindingFailed", "Binding", "%v", err)
	case e.Successes:
		e.Recorder.Eventf(object, nil, corev1.EventTypeNormal, "BindingSucceed", "Binding", "bound to node %s", node)
	}
	// Upstream's cycle does the rest itself.
	if err != nil || h.Attempts == 0 {
		return
	}
	f.profiles[object.Spec.SchedulerName].EventRecorder().Eventf(object, nil, corev1.EventTypeNormal, "Scheduled", "Binding",
		"Successfully assigned %v/%v to %v", object.Namespace, object.Name, node)
	attempts := strconv.Itoa(h.Attempts)
	if h.Attempts >= manyAttempts {
		attempts = fmt.Sprint(manyAttempts, "+")
	}
	metrics.PodScheduled(object.Spec.SchedulerName, f.Loop.Since(h.Last).Seconds())
	metrics.PodSchedulingAttempts.Observe(float64(h.Attempts))
	metrics.PodSchedulingSLIDuration.WithLabelValues(attempts).Observe(f.Loop.Since(h.First).Seconds())
}

// Failed counts an attempt that ended in a refusal or an error.
func (f *Framework) Failed(pod *corev1.Pod, h History, isError bool) {
	count := metrics.PodUnschedulable
	if isError {
		count = metrics.PodScheduleError
	}
	count(pod.Spec.SchedulerName, f.Loop.Since(h.Last).Seconds())
}

// FailedEvent tells a pod's owner why it waits.
func (f *Framework) FailedEvent(pod *corev1.Pod, message string) {
	f.profiles[pod.Spec.SchedulerName].EventRecorder().Eventf(pod, nil, corev1.EventTypeWarning, "FailedScheduling", "Scheduling", "%s", message)
}

// Preempted counts a search for victims, with those that it found.
func Preempted(victims int) {
	metrics.PreemptionAttempts.Inc()
	if victims > 0 {
		metrics.PreemptionVictims.Observe(float64(victims))
	}
}

// Pending counts pods by where kube-scheduler's queue would have them.
type Pending struct{ Active, Backoff, Unschedulable, Gated int }

// Publish replaces the counts that were published before. Upstream's queue adds its own to the same gauges.
func (p Pending) Publish(before Pending) {
	metrics.ActivePods().Add(float64(p.Active - before.Active))
	metrics.BackoffPods().Add(float64(p.Backoff - before.Backoff))
	metrics.UnschedulablePods().Add(float64(p.Unschedulable - before.Unschedulable))
	metrics.GatedPods().Add(float64(p.Gated - before.Gated))
}
