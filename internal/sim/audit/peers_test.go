package audit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestPeersThatLieAgainstTheirRuleAreFound(t *testing.T) {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	terms := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}}
	specs := map[string]corev1.PodSpec{
		"affinity":      {Affinity: &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}},
		"anti-affinity": {Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}},
		"spread": {TopologySpreadConstraints: []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector},
		}},
	}
	// Each letter is a pod's node. One in capitals ran before.
	for _, test := range []struct {
		rule, nodes string
		violations  int
	}{
		{"affinity", "aaa", 0}, {"affinity", "ABab", 0}, {"affinity", "ab", 2}, {"affinity", "Ab", 1},
		{"anti-affinity", "ab", 0}, {"anti-affinity", "AAb", 0}, {"anti-affinity", "aba", 1}, {"anti-affinity", "Aa", 1},
		{"spread", "aab", 0}, {"spread", "AAAb", 0}, {"spread", "aa", 1}, {"spread", "Aaab", 1},
	} {
		a := New([]*corev1.Node{testkit.Node("a", "T4", 1), testkit.Node("b", "T4", 1)}, true)
		for i, node := range test.nodes {
			pod := placed(fmt.Sprint("p", i), testkit.Want{}, "")
			pod.Labels, pod.Spec = selector.MatchLabels, specs[test.rule]
			if pod.Spec.NodeName = string(node | ' '); node < 'a' {
				a.Adopt(pod)
			} else {
				a.Observe(pod, false)
			}
		}
		a.CheckPeers()
		require.Len(t, a.Violations, test.violations, test)
	}
}
