package scheduler

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// explain tries a pod as its next attempt would, or as if it were Inlay's.
func (s *scheduler) explain(ctx context.Context, pod *corev1.Pod, report *explanation.Report) (err error) {
	if own := pod.Spec.SchedulerName; !s.serves(pod) {
		pod = pod.DeepCopy()
		for i := 0; i < len(s.config.Profiles) && !s.serves(pod); i++ {
			pod.Spec.SchedulerName = s.config.Profiles[i].SchedulerName
		}
		if !s.serves(pod) {
			return errors.New("no profile of this scheduler has Inlay")
		}
		report.Notes = append(report.Notes, fmt.Sprintf("its scheduler is %s; this is what %s would do", own, pod.Spec.SchedulerName))
	}
	for _, gate := range pod.Spec.SchedulingGates {
		report.Notes = append(report.Notes, "it is not tried until scheduling gate "+gate.Name+" is removed")
	}
	stopped := s.dryRun(ctx, func() { err = s.core.Explain(ctx, pod, report) })
	return errors.Join(stopped, err)
}

// dryRun calls f between two attempts. A fault of a plugin's during it does not count towards a rollback.
func (s *scheduler) dryRun(ctx context.Context, f func()) error {
	return s.loop.Between(ctx, func() { s.pluginSet.Excuse(f) })
}
