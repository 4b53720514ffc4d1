package qos

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// throttled has taken a pod with a limit of 4 cores down to 2, and one without a limit down to 1.
func throttled(t *testing.T) *rig {
	r := newRig(t, cpuRule("throttle", ""))
	r.add("limited", 2100, limitOf4)
	r.add("free", 2000)
	r.cycles(0, 7000)
	require.Equal(t, []string{"limited=200000", "free=100000"}, r.writes)
	return r
}

// calm returns what is written while the node is idle for long.
func (r *rig) calm() (writes []string) {
	for range 20 {
		r.cycles(100)
		writes = append(writes, r.writes...)
	}
	return writes
}

func TestQuotasComeBackByStepsAcrossARestart(t *testing.T) {
	r := throttled(t)
	r.restart()
	require.Equal(t, []string{
		"free=150000", "limited=300000", "free=225000", "limited=400000", "free=337500", "free=506250", "free=759375", "free=-1",
	}, r.calm())
	require.NotContains(t, string(r.disk), "lowered")
}

func TestQuotasComeBackAtOnceWhenNoRuleCouldLowerThem(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"the rule is deleted":           func(r *rig) { r.setRules() },
		"while the agent is down":       func(r *rig) { r.setRules(); r.restart() },
		"the rule becomes a preview":    func(r *rig) { r.setRules(cpuRule("throttle", "strategy: Preview")) },
		"the rule has another action":   func(r *rig) { r.setRules(cpuRule("evict", "")) },
		"the pods are no longer chosen": func(r *rig) { r.unlabel("free"); r.unlabel("limited") },
	} {
		r := throttled(t)
		change(r)
		r.cycles(100)
		require.Equal(t, []string{"free=-1", "limited=400000"}, r.writes, name)
		require.Empty(t, r.calm(), name)
		require.False(t, r.tainted(), name)
	}
}

func (r *rig) unlabel(name string) {
	pods := r.client.CoreV1().Pods("default")
	pod, err := pods.Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	pod.Labels = nil
	_, err = pods.Update(r.t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}

func TestAContainerThatInlayDidNotLowerIsNeverRaised(t *testing.T) {
	r := throttled(t)
	r.add("theirs", 500, limitOf4)
	r.groups["theirs"].Quota = 50_000
	r.groups["limited"].Quota = 250_000                             // It was resized.
	r.groups["free"].ID, r.groups["free"].Quota = "free#2", 100_000 // It restarted, and someone else set the same quota.
	require.Empty(t, r.calm())
	require.Empty(t, r.State.Lowered)
}

func TestAQuotaThatSystemdRoundedIsStillOurs(t *testing.T) {
	r := throttled(t)
	r.groups["free"].Quota += 900
	r.setRules()
	require.Contains(t, r.calm(), "free=-1")
}

func TestNoQuotaUnder1000IsWritten(t *testing.T) {
	r := newRig(t, cpuRule("throttle", ""))
	r.add("a", 60)
	r.cycles(0)
	var writes []string
	for range 5 {
		r.cycles(7000)
		writes = append(writes, r.writes...)
	}
	require.Equal(t, []string{"a=3000", "a=1500", "a=1000"}, writes)
}

func TestAFailedWriteEarnsNoCredit(t *testing.T) {
	r := newRig(t, cpuRule("throttle", ""))
	r.add("stuck", 3000)
	r.add("next", 2000)
	r.add("spared", 1000)
	r.stuck = "stuck"
	r.cycles(0)
	require.ErrorContains(t, r.try(6500).Err, "container main of pod default/stuck: the runtime is busy")
	require.Equal(t, []string{"next=100000"}, r.writes)

	r.stuck = "next"
	r.setRules()
	require.Error(t, r.try(100).Err)
	r.stuck = ""
	require.Equal(t, []string{"next=-1"}, r.calm(), "a failed restore is tried again")
}

func TestNothingIsLoweredUnlessItIsSaved(t *testing.T) {
	r := newRig(t, cpuRule("throttle", ""))
	r.add("a", 3000)
	r.cycles(0)
	r.Save = func(State) error { return errors.New("the disk is full") }
	require.ErrorContains(t, r.try(7000).Err, "the disk is full")
	require.Empty(t, r.writes)
	require.True(t, r.tainted())
}

func TestRecordsOfDeletedPodsAreDropped(t *testing.T) {
	r := throttled(t)
	for _, pod := range r.pods() {
		require.NoError(t, r.client.CoreV1().Pods(corev1.NamespaceDefault).Delete(t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	}
	r.cycles(100)
	require.NotContains(t, string(r.disk), "lowered")
}
