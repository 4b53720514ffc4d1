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

func TestTheProfilesAfterSchedulerPerf(t *testing.T) {
	for name, want := range map[string][3]int{
		"topology-spreading": {5000, 5000, 1}, "pod-affinity": {5000, 5000, 1}, "pod-anti-affinity": {1000, 2000, 1}, "preemption": {4000, 1000, 4},
	} {
		w, onNode, most := builtIn(t, name), map[string]int{}, 0
		for _, pod := range w.Running {
			node := pod.Object("s").Spec.NodeName
			onNode[node]++
			most = max(most, onNode[node])
		}
		require.Equal(t, want, [3]int{len(w.Running), len(w.Pods), most}, name)
		require.NotContains(t, onNode, "")
	}
	first := func(name string) corev1.PodSpec { return builtIn(t, name).Pods[0].Object("s").Spec }
	constraint := first("topology-spreading").TopologySpreadConstraints[0]
	require.True(t, constraint.MaxSkew == 5 && constraint.WhenUnsatisfiable == corev1.DoNotSchedule)
	require.Equal(t, corev1.LabelTopologyZone, first("pod-affinity").Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey)
	apart := builtIn(t, "pod-anti-affinity")
	term := apart.Pods[0].Object("s").Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	require.Equal(t, apart.Running[0].Object("s").Labels, term.LabelSelector.MatchLabels)
	class := builtIn(t, "preemption").PriorityClasses()[0]
	require.True(t, class.Value == 10 && *first("preemption").Priority == 10 && first("preemption").PriorityClassName == class.Name)
}

func TestBadVarietyAndTrials(t *testing.T) {
	for text, want := range map[string]string{
		"pods:\n  spread: {replicas: 3}":                "p line 2: spread names no node label",
		"pods:\n  near: {over: a, maxSkew: 2}":          `"maxSkew"`,
		"pods:\n  near: {over: a}\n  apart: {over: b}":  "p line 3: these pods have both near and apart",
		"pods:\n  running: 2":                           "p line 2: running is 2, but the count is 1",
		"pods:\n  running: 1\n  vendor: nvidia":         "p line 2: pods that are running at the start can have no vendor",
		"nodes: {cpu: 2}\npods: {count: 3, running: 3}": "p line 2: the nodes have room for only 2 of these 3 running pods",
		"pods:\n  spread: {over: [a, a]}":               `p line 2: over has "a"`,
		"pods:\n  step: {cardMemoryMiB: 1}":             "p line 2: step has cardMemoryMiB, but these pods have none",
		"pods:\n  count: 9\n  step: {cpu: 500000}":      "p line 3: after 2 steps a pod asks for more",
		"chaos: {duration: 20}":                         `p line 1: duration is "20"; write a duration with its unit`,
		"chaos: {failedWrite: 1}":                       `did you mean "failedWrites"?`,
		"chaos: {}\npods: {name: web}":                  "p line 1: under chaos every pod must finish, but those named web",
		"chaos: {}\nbacklog: {}\npods: {runFor: 1s}":    "p line 1: a profile has either chaos or backlog",
	} {
		_, err := parseProfile("p", []byte(text))
		require.ErrorContains(t, err, want, text)
	}
}
