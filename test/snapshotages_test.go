package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each case has a node of two cards to itself. Names sort against the ages, so that their order would give another result.
func TestASnapshotsAgesGroupsAndBudgetsCount(t *testing.T) {
	var nodes, pods []string
	for _, name := range []string{"queue", "victims", "group", "budget"} {
		nodes = append(nodes, fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"case":%[1]q}},"status":{"capacity":%s,"allocatable":%[2]s}}`,
			name, `{"amd.com/gpu":"2","cpu":"8","memory":"8Gi","pods":"10"}`))
	}
	// The hour is that of its creation, and for a running pod of its start.
	add := func(node, name string, hour, cards, priority int, runs bool, labels string) {
		at, placed, status := fmt.Sprintf("2026-01-01T%02d:00:00Z", hour), "", ""
		if runs {
			placed, status = node, fmt.Sprintf(`"startTime":%q`, at)
		}
		pods = append(pods, fmt.Sprintf(`{"metadata":{"name":"%s-%s","namespace":"ml","creationTimestamp":%q,"labels":{%s}},"status":{%s},
"spec":{"nodeName":%q,"nodeSelector":{"case":%[1]q},"priority":%[7]d,"containers":[{"name":"main","resources":{"limits":{"amd.com/gpu":"%[8]d"},"requests":{"amd.com/gpu":"%[8]d"}}}]}}`,
			node, name, at, labels, status, placed, priority, cards))
	}
	add("queue", "a-young", 9, 2, 0, false, "")
	add("queue", "b-old", 1, 2, 0, false, "")
	add("queue", "c-young", 8, 2, 0, false, "")
	add("victims", "a-old", 1, 1, 0, true, "")
	add("victims", "b-young", 9, 1, 0, true, "")
	add("victims", "urgent", 9, 1, 10, false, "")
	for _, name := range []string{"a", "b", "c"} {
		add("group", name, 1, 1, 0, false, `"scheduling.x-k8s.io/pod-group":"three"`)
	}
	add("budget", "old", 1, 1, 0, true, "")
	add("budget", "young", 9, 1, 0, true, `"app":"guarded"`)
	add("budget", "urgent", 9, 1, 10, false, "")
	file := write(t, "snapshot.json", fmt.Sprintf(`{"kind":"InlaySnapshot","version":2,"taken":"2026-01-01T10:00:00Z","namespaces":[{"metadata":{"name":"ml"}}],
"podGroups":[{"metadata":{"name":"three","namespace":"ml"},"apiVersion":"scheduling.x-k8s.io/v1alpha1","spec":{"minMember":3}}],
"disruptionBudgets":[{"metadata":{"name":"guard","namespace":"ml"},"spec":{"selector":{"matchLabels":{"app":"guarded"}},"maxUnavailable":0},
"status":{"disruptionsAllowed":0,"currentHealthy":1,"desiredHealthy":1,"expectedPods":1}}],
"nodes":[%s],"pods":[%s]}`, strings.Join(nodes, ","), strings.Join(pods, ",")))

	for _, engine := range []string{"memory", "kwok"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			r := askWhatIf(t, "--snapshot", file, "--engine", engine)
			require.ElementsMatch(t, []string{"ml/queue-b-old", "ml/victims-urgent", "ml/budget-urgent"}, r.Started)
			require.ElementsMatch(t, []string{"ml/victims-b-young", "ml/budget-old"}, r.Displaced)
		})
	}
}
