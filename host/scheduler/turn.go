package scheduler

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"

	"github.com/inlay-scheduler/inlay/internal/explanation"
)

// A turn is a lock, granted in the order asked for. The scheduling loop holds it except while it waits for a pod.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

// between calls f while no pod is being scheduled.
func (t turn) between(ctx context.Context, f func()) error {
	if err := t.take(ctx); err != nil {
		return err
	}
	defer t.give()
	f()
	return nil
}

// explain tries a pod as its next attempt would, or as if it were Inlay's.
func (s *scheduler) explain(ctx context.Context, pod *corev1.Pod, report *explanation.Report) (err error) {
	name := pod.Spec.SchedulerName
	if !s.serves(pod) {
		for _, profile := range s.config.Profiles {
			if name = profile.SchedulerName; s.profiles.served.Has(name) {
				break
			}
		}
		report.Notes = append(report.Notes, fmt.Sprintf("its scheduler is %s; this is what %s would do", pod.Spec.SchedulerName, name))
	}
	for _, gate := range pod.Spec.SchedulingGates {
		report.Notes = append(report.Notes, "it is not tried until scheduling gate "+gate.Name+" is removed")
	}
	profile := s.upstream.Profiles[name]
	snapshot, ok := profile.SnapshotSharedLister().(*cache.Snapshot)
	if !ok {
		return errors.New("the scheduler's view of the nodes cannot be refreshed")
	}
	try := func() {
		if err = s.upstream.Cache.UpdateSnapshot(klog.FromContext(ctx), snapshot); err == nil {
			err = s.plugin.Explain(ctx, profile, pod, report)
		}
		if err == nil {
			err = s.groups.Explain(ctx, pod, report)
		}
	}
	stopped := s.turn.between(ctx, func() { s.roster.Excuse(try) })
	return errors.Join(stopped, err)
}
