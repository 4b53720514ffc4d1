package memapi

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestPatchingConditionsIsAStrategicMerge(t *testing.T) {
	for patch, short := range map[string]bool{
		`{"status":{"conditions":[{"type":"PodScheduled","status":"False","message":"new","lastProbeTime":null}],"nominatedNodeName":""}}`: true,
		`{"metadata":{"resourceVersion":"7"},"status":{"conditions":[{"type":"DisruptionTarget","status":"True"}]}}`:                       true,
		`{"status":{"nominatedNodeName":null}}`:                             false,
		`{"status":{"phase":"Failed"}}`:                                     false,
		`{"status":{"conditions":[{"type":"Ready","$patch":"delete"}]}}`:    false,
		`{"status":{"conditions":[{"type":"PodScheduled","reason":null}]}}`: false,
	} {
		stored := corev1.Pod{Status: corev1.PodStatus{
			NominatedNodeName: "n", Conditions: []corev1.PodCondition{{Type: corev1.PodReady}, {Type: corev1.PodScheduled, Reason: "old", Message: "old"}},
		}}
		before, got, want := stored.DeepCopy(), stored, stored.DeepCopy()
		require.Equal(t, short, patchConditions(&got, []byte(patch)), patch)
		if short {
			require.NoError(t, applyPatch(want, []byte(patch)))
		}
		require.Equal(t, *before, stored, "a stored pod is never changed")
		require.ElementsMatch(t, want.Status.Conditions, got.Status.Conditions, patch)
		require.Equal(t, [2]string{want.ResourceVersion, want.Status.NominatedNodeName}, [2]string{got.ResourceVersion, got.Status.NominatedNodeName})
	}
}
