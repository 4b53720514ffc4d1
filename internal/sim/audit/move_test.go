package audit

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestAWrongMoveIsFound(t *testing.T) {
	consenting := &unstructured.Unstructured{}
	consenting.SetName("consenting")
	consenting.SetLabels(map[string]string{elasticquota.MovableLabel: "true"})
	type pod = *corev1.Pod
	// Each case changes a move that is right only by the mover's lower priority.
	for _, test := range []struct {
		says string
		edit func(mover, waiting pod)
	}{
		{"", func(_, _ pod) {}},
		{"", func(m, w pod) { m.Spec.Priority, m.Labels[elasticquota.MovableLabel] = w.Spec.Priority, "true" }},
		{"", func(m, w pod) { inQuota("consenting", m).Spec.Priority = w.Spec.Priority }},
		{"has not consented", func(m, w pod) { m.Spec.Priority = w.Spec.Priority }},
		{"has not consented", func(m, _ pod) { inQuota("y", m) }},
		{"matters more", func(m, _ pod) { m.Spec.Priority, m.Labels[elasticquota.MovableLabel] = new(int32(2)), "true" }},
		{"is protected", func(m, _ pod) { m.Labels[elasticquota.PreemptibleLabel] = "false" }},
		{"is protected", func(m, _ pod) { m.Labels[elasticquota.MovableLabel] = "false" }},
		{"its group needs it", func(m, _ pod) { m.Annotations[podgroup.MinKey] = "2" }},
		{"nothing would recreate it", func(m, _ pod) { m.OwnerReferences = nil }},
		{"does not wait", func(_, w pod) { w.Spec.NodeName = "n" }},
	} {
		a, mover, waiting := quotaAuditor(t), inQuota("x", placed("mover", nil, "")), inQuota("x", testkit.Pod("waiting"))
		a.AddQuotas([]*unstructured.Unstructured{consenting})
		mover.OwnerReferences, waiting.Spec.Priority = []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}, new(int32(1))
		test.edit(mover, waiting)
		a.ObserveMove(mover, waiting)
		require.Equal(t, test.says == "", len(a.Violations) == 0, "%s: %v", test.says, a.Violations)
		require.Contains(t, strings.Join(a.Violations, ""), test.says)
	}
}
