package workload

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPodsAreDealtIntoGroups(t *testing.T) {
	w, err := parseProfile("p.yaml", []byte(`
quotas: [{name: q, count: 2, max: {cpu: 99}}]
pods:
  - {name: single}
  - {name: train, count: 8, groupsOf: [2, 3], cpu: [1, 2], quota: q}`))
	require.NoError(t, err)
	members := map[string]int{}
	for _, pod := range w.Pods {
		annotations := pod.Object("inlay").Annotations
		members[fmt.Sprintln(annotations["gang.scheduling.koordinator.sh/name"], annotations["gang.scheduling.koordinator.sh/min-available"], pod.CPUMilli, pod.Quota)]++
	}
	require.Equal(t, map[string]int{
		"  1000 \n": 1, "train-1 2 1000 q-0\n": 2, "train-3 3 2000 q-0\n": 3, "train-6 2 1000 q-1\n": 2, "train-8 1 2000 q-1\n": 1,
	}, members)
	require.Zero(t, w.WithoutGroups().Groups())
	require.Equal(t, 4, w.Groups())

	_, err = parseProfile("p.yaml", []byte("pods: [{groupsOf: 0}]"))
	require.ErrorContains(t, err, "groupsOf")
}

func TestTheGangsProfileHasGroupsOf2To256AmongSinglePods(t *testing.T) {
	w, err := LoadProfile("gangs")
	require.NoError(t, err)
	var sizes []int64
	for _, pod := range w.Pods {
		sizes = append(sizes, pod.GroupSize)
	}
	slices.Sort(sizes)
	require.Equal(t, []int64{0, 2, 4, 8, 16, 32, 64, 128, 256}, slices.Compact(sizes))
}
