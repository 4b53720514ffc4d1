package audit

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAPartlyBoundGroupIsFound(t *testing.T) {
	const partly = "group default/g has had 1 of its 2 pods bound"
	// In a history a letter is bound, its capital deleted, and after a full stop the last one has succeeded.
	for history, want := range map[string][]string{
		"a": {partly}, "a.": {partly}, "aAb": {partly}, "abABc": {partly},
		"ab": nil, "abA": nil, "aA": nil, "a.b": nil, "abABcd": nil,
	} {
		a := auditor()
		var pod *corev1.Pod
		for _, step := range history {
			if step == '.' {
				pod.Status.Phase = corev1.PodSucceeded
			} else {
				pod = placed(string(step|' '), testkit.Want{}, "")
				pod.Annotations[podgroup.NameKey], pod.Annotations[podgroup.MinKey] = "g", "2"
			}
			a.Observe(pod, 'A' <= step && step <= 'Z')
		}
		a.CheckGroups()
		require.Equal(t, want, a.Violations, history)
	}
}
