package snapshot

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	k8stesting "k8s.io/client-go/testing"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAgesGroupsAndBudgetsAreSavedAndRestored(t *testing.T) {
	ctx, live, create, taken := t.Context(), memapi.New(), metav1.CreateOptions{}, time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	live.PassiveClock = clocktesting.NewFakePassiveClock(taken.Add(-3 * time.Hour))
	_, err := live.CoreV1().Nodes().Create(ctx, Node("n", "T4", 2), create)
	require.NoError(t, err)
	members := map[string]string{podgroup.Label: "g"}
	for _, name := range []string{"a", "b"} {
		pod := Pod(name, Want{})
		pod.Labels, pod.Spec.NodeName, pod.Status.StartTime = members, "n", &metav1.Time{Time: taken.Add(-time.Hour)}
		_, err = live.CoreV1().Pods("default").Create(ctx, pod, create)
		require.NoError(t, err)
	}
	group := &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": "g"}, "spec": map[string]any{"minMember": int64(2), "note": "hunter2"}}}
	_, err = live.Dynamic().Resource(groupKinds[0].api.WithResource("podgroups")).Namespace("default").Create(ctx, group, create)
	require.NoError(t, err)
	_, err = live.PolicyV1().PodDisruptionBudgets("default").Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "half", Annotations: map[string]string{"note": "hunter2"}},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: members}, MaxUnavailable: new(intstr.FromString("50%"))},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, CurrentHealthy: 2, DesiredHealthy: 1, ExpectedPods: 2},
	}, create)
	require.NoError(t, err)

	s, err := Take(ctx, live, live.Dynamic(), nil)
	require.NoError(t, err)
	s.Taken.Time = taken
	require.NotContains(t, text(t, s), "hunter2")
	s, err = load(t, text(t, s))
	require.NoError(t, err)
	start, err := s.With(ctx, &workload.Workload{}, "inlay", false)
	require.NoError(t, err)
	copied := memapi.New()
	copied.EnforceBudgets()
	copied.OnCreate = func(pod *corev1.Pod) { pod.Status.StartTime = workload.ApplyBackdating(&pod.ObjectMeta) }
	_, err = start.Restore(ctx, copied, copied.Dynamic(), func() {})
	require.NoError(t, err)
	require.NoError(t, start.MarkReady(ctx, copied))

	pods := copied.CoreV1().Pods("default")
	pod, err := pods.Get(ctx, "a", metav1.GetOptions{})
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(-3*time.Hour), pod.CreationTimestamp.Time, time.Minute)
	require.WithinDuration(t, time.Now().Add(-time.Hour), pod.Status.StartTime.Time, time.Minute)
	require.Equal(t, map[string]string{podgroup.MinKey: "2"}, pod.Annotations)
	require.NoError(t, pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "a"}}))
	require.True(t, apierrors.IsTooManyRequests(pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "b"}})))

	live.PrependReactor("list", "poddisruptionbudgets", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", nil)
	})
	s, err = Take(ctx, live, live.Dynamic(), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"You may not list PodDisruptionBudgets, so none protects a pod"}, s.Notes)
}
