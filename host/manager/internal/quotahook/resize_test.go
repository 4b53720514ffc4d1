package quotahook

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func running(namespace, quota, name string, cpus int64) *corev1.Pod {
	pod := PodOfQuota(quota, name, Want{}.CPU(1000*cpus))
	pod.Namespace, pod.UID, pod.Spec.NodeName = namespace, types.UID(name), "n"
	return pod
}

func TestAResizeIsHeldToItsQuota(t *testing.T) {
	protected, waiting, finished := running("cv", "", "protected", 1), running("cv", "", "waiting", 9), running("cv", "", "finished", 9)
	protected.Labels[elasticquota.PreemptibleLabel], waiting.Spec.NodeName, finished.Status.Phase = "false", "", corev1.PodSucceeded
	byLabel, sibling, over := running("default", "vision", "by-label", 2), running("nlp", "speech", "sibling", 4), running("a", "small", "over", 3)
	intruder := running("other", "vision", "intruder", 9)
	stored := &cluster{
		quotas: []*quota{
			eq("org", "cpu=2", "cpu=10", isParent), eq("vision", "cpu=2", "cpu=6", "parent=org", `namespaces: ["cv"]`), eq("speech", "", "cpu=9", "parent=org"),
			eq("small", "", "cpu=1"), eq("cards", "", "inlay.dev/gpu-milli=1k"),
		},
		pods: []*corev1.Pod{protected, waiting, finished, byLabel, sibling, over, intruder},
	}
	for _, test := range []struct {
		name    string
		pod     *corev1.Pod
		cpus    int64
		refusal string
	}{
		{"up to the max, beside placed pods alone", byLabel, 5, ""},
		{"past the max", byLabel, 6, "would take quota vision to 7, but its max is 6"},
		{"up to a parent's max", sibling, 7, ""},
		{"past a parent's max", sibling, 8, "would take quota org to 11, but its max is 10"},
		{"not preemptible, within the min", protected, 2, ""},
		{"not preemptible, past the min", protected, 3, "would take quota vision to 3, but its min"},
		{"smaller, in a quota that is over", over, 2, ""},
		{"in a quota that counts no CPU", running("a", "cards", "p", 1), 99, ""},
		{"in no quota", intruder, 99, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			resized := test.pod.DeepCopy()
			resized.Spec.Containers[0] = Want{}.CPU(1000 * test.cpus).Container("a")
			requireVerdict(t, test.refusal, call(t, stored, "/validate-pod-resize", test.pod, resized))
		})
	}
}
