package scheduler

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAShareThatOnlyAllocatableKeptOutIsWoken(t *testing.T) {
	r := newRig(t, Node("n", "A10", 1)).start()
	preferring := Pod("preferring", GPU(1, 1000, 5).CPU(200_000))
	preferring.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: "zone", WhenUnsatisfiable: corev1.ScheduleAnyway}}
	r.refused(preferring, "Insufficient cpu")
	node := r.node("n").DeepCopy()
	node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("256")
	_, err := r.client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
	require.NoError(t, err)
	r.bound("preferring")
}

func TestQueuedPodsAreNotSentToADeadAgentOrAFailedCard(t *testing.T) {
	node := Registered("n", hal.NVIDIA, a10)
	node.Annotations[hami.HandOverKey] = string(hami.HandOverAgent)
	r := newRig(t, node)
	for _, name := range []string{"a", "b", "c"} {
		r.create(Pod(name, GPU(1, 1000, 5)))
	}
	r.start()
	first := r.allocating("n")
	r.eventually("all have cards", func() bool { return len(r.core.Ledger.Node("n").Pods) == 3 })

	// The kubelet fails a pod, and no agent is there to mark it.
	r.update(first, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
	r.eventually("the failure is seen", func() bool { return len(r.core.Ledger.Node("n").Pods) == 2 })
	r.placed(Pod("no-cards", Want{}))
	require.Equal(t, first, r.allocating("n"))
	r.update(first, func(pod *corev1.Pod) { pod.Annotations[hami.BindPhaseKey] = hami.PhaseFailed })
	second := r.allocating("n")

	r.annotate("n", "hami.io/node-nvidia-register", strings.Replace(a10, "true", "false", 1))
	last := strings.NewReplacer(first, "", second, "").Replace("abc")
	r.eventually("the last pod gives the card up", func() bool { return message(r.pod(last)) != "" })
	require.Empty(t, r.pod(last).Spec.NodeName)
}
