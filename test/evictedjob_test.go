package test

import (
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAnEvictedJobGoesBackToTheQueue(t *testing.T) {
	s := startSim(t, "--profile", write(t, "p.yaml", "nodes: {name: gpu, card: T4, cards: 2}\nquotas: [{name: owner, min: {inlay.dev/gpu-milli: 1000}, max: {inlay.dev/gpu-milli: 2000}}, {name: borrower, max: {inlay.dev/gpu-milli: 2000}}]"))
	ctx, create := t.Context(), metav1.CreateOptions{}
	_, err := s.SchedulingV1().PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 100}, create)
	require.NoError(t, err)
	template := PodOfQuota("borrower", "", GPU(1, 0, -1))
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	template.Annotations[podgroup.NameKey], template.Annotations[podgroup.MinKey] = "train", "2"
	template.Annotations["inlay.dev/run-for"] = "1h"
	jobs := s.BatchV1().Jobs(metav1.NamespaceDefault)
	_, err = jobs.Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "train"}, Spec: batchv1.JobSpec{
		Parallelism: new(int32(2)), Completions: new(int32(2)), BackoffLimit: new(int32(0)),
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: template.Labels, Annotations: template.Annotations}, Spec: template.Spec},
	}}, create)
	require.NoError(t, err)
	members := func(keep func(corev1.Pod) bool) func() bool {
		return func() bool { return len(s.pods("", batchv1.JobNameLabel+"=train", keep)) == 2 }
	}
	s.eventually("the Job runs", members(running))

	preemptor := PodOfQuota("borrower", "preemptor", GPU(1, 0, -1))
	preemptor.Spec.PriorityClassName = "high"
	for _, pod := range []*corev1.Pod{preemptor, PodOfQuota("owner", "reclaimer", GPU(1, 0, -1))} {
		pod.Labels["name"] = pod.Name
		_, err = s.CoreV1().Pods(pod.Namespace).Create(ctx, pod, create)
		require.NoError(t, err)
		s.eventually(pod.Name+" runs", func() bool { return len(s.pods("", "name="+pod.Name, running)) == 1 })
		s.eventually("the Job waits", members(func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }))
		require.NoError(t, s.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		s.eventually("the Job runs again", members(running))
	}
	job, err := jobs.Get(ctx, "train", metav1.GetOptions{})
	require.NoError(t, err)
	require.Zero(t, job.Status.Failed)
}
