package test

import (
	"context"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func groupedJobs(r *admissionRig) {
	podsOf := func(selector string) []corev1.Pod {
		return must(r.CoreV1().Pods(metav1.NamespaceDefault).List(r.Context(), metav1.ListOptions{LabelSelector: selector})).Items
	}
	// Each of the three nodes has CPU for one of the four.
	const reason = "group default/large needs 4 pods at once, and there is room for 3"
	large := r.warned("could hold only 3", r.ask(func(ctx context.Context) (*manifest, error) {
		m := edited(groupJob("large", "4", Want{}.CPU(40_000)), "/spec/suspend", "false")
		return r.api(m).Create(ctx, m, metav1.CreateOptions{})
	}))
	r.until("all four are refused", func() error {
		pods := podsOf("app=large")
		return unless(len(pods) == 4 && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			require.Empty(r, pod.Spec.NodeName)
			return len(pod.Status.Conditions) == 0 || !strings.Contains(pod.Status.Conditions[0].Message, reason)
		}), pods)
	})
	output, err := command(r, r.TempDir(), "inlayctl", "explain", "job/large", "--kubeconfig", r.kubeconfig).CombinedOutput()
	require.NoError(r, err, string(output))
	require.Contains(r, string(output), reason)
	r.quiet(r.remove(large))

	// Its last pod comes when the others may all have finished.
	job := r.create(edited(groupJob("train", "4", GPU(1, 1000, 10)), "/spec/completions", "5", "/spec/suspend", "false"))
	r.until("the Job completes", func() error {
		status := must(r.BatchV1().Jobs(metav1.NamespaceDefault).Get(r.Context(), "train", metav1.GetOptions{})).Status
		return unless(status.Succeeded == 5, status)
	})
	together := slices.DeleteFunc(podsOf("app=train"), func(pod corev1.Pod) bool { return pod.Annotations["inlay.dev/group-next"] == "" })
	require.GreaterOrEqual(r, len(together), 4)
	r.quiet(r.remove(job))

	for apiGroup, label := range map[string]string{"scheduling.x-k8s.io": "scheduling.x-k8s.io/pod-group", "scheduling.sigs.k8s.io": "pod-group.scheduling.sigs.k8s.io"} {
		r.create(parse("{apiVersion: " + apiGroup + "/v1alpha1, kind: PodGroup, metadata: {name: pair, namespace: default}, spec: {minMember: 2, scheduleTimeoutSeconds: 10}}"))
		var pods []*manifest
		for _, name := range []string{"a-", "b-"} {
			pod := podOf(name+strings.ReplaceAll(apiGroup, ".", "-"), GPU(1, 1000, 10))
			pod.SetLabels(map[string]string{label: "pair"})
			pods = append(pods, r.create(pod))
		}
		for _, pod := range r.runningPods(2, label) {
			require.Contains(r, pod.Annotations, "inlay.dev/group-next")
		}
		for _, pod := range pods {
			r.quiet(r.remove(pod))
		}
	}
}
