package workload

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func builtIn(t *testing.T, name string) *Workload {
	t.Helper()
	w, err := LoadProfile(name)
	require.NoError(t, err)
	return w
}

func shapeOf(p Pod) string {
	return fmt.Sprint(p.CPUMilli, p.MemoryMiB, p.Cards, p.CardMemoryMiB, p.CardCores)
}

func TestNoTwoPodsOfUniqueShapesAreAlike(t *testing.T) {
	shapes := map[string]bool{}
	for _, pod := range builtIn(t, "unique-shapes").Pods {
		shapes[shapeOf(pod)] = true
	}
	require.Len(t, shapes, 10_000)
}

func TestSpreadHasDeploymentsOfLikePodsWithSoftConstraints(t *testing.T) {
	replicas, shapes := map[string]int{}, map[string]bool{}
	for _, pod := range builtIn(t, "spread").WholeCards().Pods {
		object := pod.Object("s")
		require.Len(t, object.Spec.TopologySpreadConstraints, 2)
		for _, constraint := range object.Spec.TopologySpreadConstraints {
			require.Equal(t, corev1.ScheduleAnyway, constraint.WhenUnsatisfiable)
			require.Equal(t, object.Labels, constraint.LabelSelector.MatchLabels)
		}
		replicas[object.Labels[deploymentLabel]]++
		shapes[object.Labels[deploymentLabel]+shapeOf(pod)] = true
	}
	require.Len(t, shapes, 100)
	for name, count := range replicas {
		require.Equal(t, 20, count, name)
	}
}

func TestTheOtherProfilesAreWhatTheySay(t *testing.T) {
	small, large := builtIn(t, "scale-5k"), builtIn(t, "scale-50k")
	require.Len(t, large.Nodes, 10*len(small.Nodes))
	for i, pod := range small.Pods {
		require.Equal(t, shapeOf(pod), shapeOf(large.Pods[i]))
	}
	churn := builtIn(t, "churn")
	require.True(t, churn.Events && churn.Finishes() && churn.HandOver == hami.HandOverAgent)
	require.Equal(t, &Backlog{Duration: 10 * time.Second, Refills: 20}, builtIn(t, "backlog").Backlog)
	require.Positive(t, builtIn(t, "chaos").Chaos.FailedWrites)
}

func TestBadVarietyAndTrials(t *testing.T) {
	for text, want := range map[string]string{
		"pods:\n  spread: {replicas: 3}":             "p line 2: spread names no node label",
		"pods:\n  spread: {over: [a, a]}":            `p line 2: over has "a"`,
		"pods:\n  step: {cardMemoryMiB: 1}":          "p line 2: step has cardMemoryMiB, but these pods have none",
		"pods:\n  count: 9\n  step: {cpu: 500000}":   "p line 3: after 2 steps a pod asks for more",
		"chaos: {duration: 20}":                      `p line 1: duration is "20"; write a duration with its unit`,
		"chaos: {failedWrite: 1}":                    `did you mean "failedWrites"?`,
		"chaos: {}\npods: {name: web}":               "p line 1: under chaos every pod must finish, but those named web",
		"chaos: {}\nbacklog: {}\npods: {runFor: 1s}": "p line 1: a profile has either chaos or backlog",
	} {
		_, err := parseProfile("p", []byte(text))
		require.ErrorContains(t, err, want, text)
	}
}
