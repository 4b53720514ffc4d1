package qos

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEventsFollowTheThresholds(t *testing.T) {
	r := newRig(t, cpuRule("evict", "avoidanceThreshold: 2, restoreThreshold: 2"))
	var events [][]string
	for _, milli := range []float64{0, 7000, 7000, 7000, 100, 100, 100} {
		r.cycles(milli)
		events = append(events, r.events)
	}
	triggered := []string{"Warning AvoidanceTriggered: p/evict is triggered, with cpu_total_usage above 6000: action evict"}
	require.Equal(t, [][]string{nil, nil, triggered, triggered, nil, {"Normal RestoreTriggered: p/evict is restored: action evict"}, nil}, events)
}

func TestTheTaintGoesOnTheFirstCycleAfterTheCooldown(t *testing.T) {
	for _, restartAt := range []int{0, 30, 60} {
		r := newRig(t, cpuRule("evict", "restoreThreshold: 2"))
		r.cycles(0, 7000)
		for seconds := 10; seconds <= 70; seconds += 10 {
			require.True(t, r.tainted(), seconds)
			if seconds == restartAt {
				r.restart()
			}
			r.cycles(100)
		}
		require.False(t, r.tainted(), "with a restart at %d s", restartAt)
	}
}

func TestTheTaintIsWrittenOnlyOnChangeAndOverOthersChanges(t *testing.T) {
	r := newRig(t, cpuRule("evict", ""))
	r.cycles(0, 7000)
	require.Empty(t, r.cycles(7000).Steps)

	stale, edited := r.node(), r.node()
	edited.Spec.Taints = append(edited.Spec.Taints, corev1.Taint{Key: "later"})
	_, err := r.client.CoreV1().Nodes().Update(t.Context(), edited, metav1.UpdateOptions{})
	require.NoError(t, err)
	stale.Status.Conditions = nil
	r.setRules()
	require.NoError(t, r.Cycle(t.Context(), r.now, stale, nil, r.policies).Err)
	require.Equal(t, []corev1.Taint{{Key: "theirs"}, {Key: "later"}}, r.node().Spec.Taints)
}

// crowded needs two of its three pods gone at 7,500 millicores.
func crowded(t *testing.T, rules ...string) *rig {
	r := newRig(t, append(rules, cpuRule("evict", ""))...)
	r.add("a", 800)
	r.add("b", 900)
	r.add("c", 1200)
	return r
}

func TestAnEvictionCarriesTheActionsGraceAndThePodsUID(t *testing.T) {
	r := crowded(t)
	r.cycles(0, 7500)
	require.Equal(t, []string{"c", "b"}, r.asked())
	require.Equal(t, &metav1.DeleteOptions{GracePeriodSeconds: new(int64(7)), Preconditions: &metav1.Preconditions{UID: &r.pods()[2].UID}}, r.evictions[0].DeleteOptions)

	r = newRig(t, cpuRule("both", ""))
	r.add("a", 2000)
	r.cycles(0, 7500)
	require.Nil(t, r.evictions[0].DeleteOptions.GracePeriodSeconds)
}

func TestAFailedEviction(t *testing.T) {
	for name, test := range map[string]struct {
		err     error
		asked   []string
		evicted int
		fails   bool
	}{
		"a budget's refusal earns no credit": {apierrors.NewTooManyRequests("it would violate the pod's disruption budget", 0), []string{"c", "b", "a"}, 2, false},
		"nor does any other":                 {apierrors.NewInternalError(errors.New("more than one budget")), []string{"c", "b", "a"}, 2, true},
		"a pod that has gone does":           {apierrors.NewNotFound(corev1.Resource("pods"), "c"), []string{"c", "b"}, 1, false},
		"without an answer, no more go":      {context.DeadlineExceeded, []string{"c"}, 0, true},
	} {
		r := crowded(t)
		r.refuse["c"] = test.err
		r.cycles(0)
		report := r.try(7500)
		require.Equal(t, test.asked, r.asked(), name)
		require.Len(t, report.Evicted, test.evicted, name)
		require.Equal(t, test.fails, report.Err != nil, name)
	}
}

func TestAskingAgainDoesNotCountASampleTwice(t *testing.T) {
	r := crowded(t, `{name: slow, actionName: evict, avoidanceThreshold: 2, metricRule: {name: cpu_total_usage, value: 1}}`)
	r.refuse["c"] = apierrors.NewTooManyRequests("no", 0)
	report := r.cycles(0, 7500)
	require.Equal(t, 2, report.Plans)
	require.Len(t, report.Evicted, 2, "the slow rule's gap would have taken all")
	require.Equal(t, []string{"p/evict"}, r.State.Triggered)
}

func TestATerminatingPodIsNotEvictedTwiceNorOthersOnItsAccount(t *testing.T) {
	r := crowded(t)
	unaware := r.pods()
	require.Len(t, r.cycles(0, 7500).Evicted, 2)
	require.Empty(t, r.Cycle(t.Context(), r.now, r.node(), unaware, r.policies).Steps, "the pods do not look terminating yet")
	r.restart()
	r.cycles(0, 7500)
	require.Empty(t, r.asked())
}

func TestMissingDataEvictsNobody(t *testing.T) {
	const memoryRule = `{name: memory, actionName: evict, metricRule: {name: memory_total_usage, value: 59Gi}}`
	r := crowded(t, memoryRule)
	require.True(t, r.cycles(7500).First)
	require.Empty(t, r.asked(), "a first sample")

	r = crowded(t)
	r.cycles(0, 100)
	require.ErrorContains(t, r.try(-1).Err, "stat cannot be read")
	require.Empty(t, r.asked(), "a failed collector")

	delete(r.groups, "c")
	r.cycles(7500)
	require.Empty(t, r.asked(), "a vanished group")

	r.add("new", 5000)
	r.cycles(6500)
	require.Equal(t, []string{"b"}, r.asked(), "then only pods whose use is known")
}

func TestEvictionsAreCapped(t *testing.T) {
	r := newRig(t, cpuRule("evict", ""))
	for i := range 8 {
		r.add(fmt.Sprint(i), 10)
	}
	require.Len(t, r.cycles(0, 8000).Evicted, DefaultMaxEvictions)
	require.Len(t, r.cycles(8000).Evicted, 3)
}

func TestAPreviewChangesNothing(t *testing.T) {
	r := newRig(t, cpuRule("both", "strategy: Preview"))
	r.add("a", 4000)
	require.Empty(t, r.cycles(0, 7500).Steps)
	require.Equal(t, []string{"Warning AvoidanceTriggered: p/both is triggered, with cpu_total_usage above 6000: action both, as a preview"}, r.events)
}

func TestARuleWithAnUnknownActionIsIgnoredAndSaysSoOnce(t *testing.T) {
	r := newRig(t, cpuRule("gone", ""))
	require.True(t, r.cycles(7500).Idle)
	require.Equal(t, []string{"Warning InvalidQOS: Rule p/gone is ignored: there is no valid AvoidanceAction named gone"}, r.events)
	r.cycles(7500)
	require.Empty(t, r.events)
	require.False(t, r.tainted())
}

func TestElasticCPUAskedFor(t *testing.T) {
	r := newRig(t, `{name: elastic, actionName: evict, metricRule: {name: ext_cpu_total_distribute, value: 110}}`)
	elastic := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{elasticCPU: resource.MustParse("11")}
	}
	r.add("a", 1, elastic)
	require.True(t, r.cycles(0, 0).Rules[0].Blind, "the node offers none")

	node := r.node()
	node.Status.Allocatable = corev1.ResourceList{elasticCPU: resource.MustParse("10")}
	_, err := r.client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
	require.NoError(t, err)
	r.add("done", 1, elastic, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	require.False(t, r.cycles(0).UnderPressure)
	r.add("b", 1, elastic)
	require.True(t, r.cycles(0).UnderPressure)
	require.Empty(t, r.asked())
}
