package scheduler

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func TestTheTenMinutesExampleSparesAPodForJustThatLong(t *testing.T) {
	preempt := func(plugins ...string) *rig {
		r := newRig(t, cardsNode("n", 1)).virtual().withQuotas()
		r.options.Plugins = plugins
		victim := card("", "victim", 1)
		victim.Spec.TerminationGracePeriodSeconds = new(int64(30))
		r.start().placed(victim)
		r.pass(time.Minute)
		r.submit(card("", "preemptor", 5))
		r.pass(time.Second)
		return r
	}
	require.Equal(t, []string{"victim"}, preempt().terminating(), "without the plugin")

	r := preempt(wasmtest.Build(t, "examples/tenminutes"))
	r.pass(9*time.Minute - 3*time.Second)
	require.Empty(t, r.terminating())
	r.pass(4 * time.Second)
	require.Equal(t, []string{"victim"}, r.terminating())
	r.remove("victim")
	r.bound("preemptor")
}

func TestTheLeastUsedExampleServesTheLighterTeamFirst(t *testing.T) {
	// The heavy team has the one card for 36 s, and the light team's pods then run for 21 s each.
	next := func(policy string, plugins ...string) (order []string) {
		r := newRig(t, cardsNode("n", 1)).virtual().withQuotas()
		r.options.QueuePolicy, r.options.Plugins = policy, plugins
		r.start()
		arrive := func(team, name string) {
			pod := card("", name, 0)
			pod.Namespace = team
			r.create(pod)
			r.pass(time.Second)
		}
		// finish ends the running pod after a time, and notes who gets the card.
		finish := func(after time.Duration) {
			r.pass(after)
			running := r.onlyPlacedPod()
			require.NoError(t, r.client.CoreV1().Pods(running.Namespace).Delete(t.Context(), running.Name, *metav1.NewDeleteOptions(0)))
			r.pass(time.Second)
			order = append(order, r.onlyPlacedPod().Name)
		}
		for _, name := range []string{"heavy-1", "heavy-2", "heavy-3"} {
			arrive("heavy", name)
		}
		for _, name := range []string{"light-1", "light-2", "light-3"} {
			arrive("light", name)
		}
		finish(30 * time.Second)
		finish(20 * time.Second)
		finish(20 * time.Second)
		return order
	}
	require.Equal(t, []string{"heavy-2", "heavy-3", "light-1"}, next("greedy"), "without the plugin")
	plugin := wasmtest.Build(t, "examples/leastused")
	for _, policy := range []string{"greedy", "fair"} {
		require.Equal(t, []string{"light-1", "light-2", "heavy-2"}, next(policy, plugin), "over %s", policy)
	}
}

// onlyPlacedPod looks in every namespace.
func (r *rig) onlyPlacedPod() corev1.Pod {
	r.t.Helper()
	list, err := r.client.CoreV1().Pods("").List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	placed := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
	require.Len(r.t, placed, 1)
	return placed[0]
}
