package workload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALoadIsStaggeredAndSurvivesItsAnnotation(t *testing.T) {
	w, err := parseProfile("p", []byte(`
pods:
  count: 2
  labels: {tier: batch}
  stagger: 1m
  load: [{cpu: 500m}, {after: 10s, cpu: 4, memory: 1Gi, cardMemoryMiB: 7}, {after: 1h, cpu: 0, cardUtilization: 9}]`))
	require.NoError(t, err)
	var bursts []time.Duration
	for _, pod := range w.Pods {
		object := pod.Object("s")
		require.Equal(t, map[string]string{"tier": "batch"}, object.Labels)
		load, err := ParseLoad(object.Annotations[LoadKey])
		require.NoError(t, err)
		usual, burst := Use{CPUMilli: 1, MemoryMiB: 2, CardMemoryMiB: 3}, load[1].after
		require.Equal(t, Use{500, 2, 3, 0}, load.At(burst-1, usual))
		require.Equal(t, Use{4000, 1024, 7, 0}, load.At(burst, usual))
		require.Equal(t, Use{0, 1024, 7, 9}, load.At(2*time.Hour, usual))
		bursts = append(bursts, burst)
	}
	require.ElementsMatch(t, []time.Duration{10 * time.Second, 40 * time.Second}, bursts)
}

func TestBadQoSInProfiles(t *testing.T) {
	const action = "\n    - {kind: AvoidanceAction, metadata: {name: a}}"
	for text, want := range map[string]string{
		"pods:\n  load: [{cpu: 1}, {cpu: 2}]":    "line 2: this step is not after the one before it",
		"pods:\n  load: {cpus: 1}":               `line 2: unknown key "cpus"; did you mean "cpu"?`,
		"qos:\n  for: 5s":                        "line 2: for is 5s; write 1m to 24h",
		"qos:\n  objects: [{kind: Pod}]":         "line 2: an object needs a kind",
		"qos:\n  objects: [5]":                   "line 2: an object needs a kind",
		"qos:\n  objects: {kind: PodQOS}":        "line 2: this PodQOS's metadata.name",
		"qos:\n  objects:" + action + action:     "line 4: two objects are AvoidanceAction a",
		"qos:\n  objects: [&a {kind: x, y: *a}]": "line 2: objects cannot be read",
		"qos:\n  objects:" + action + `
    - {kind: NodeQOS, metadata: {name: n}, spec: {nodeQualityProbe: {nodeLocalGet: {}}, rules: [{name: r, actionName: b, metricRule: {name: gpu_power, value: 1}}]}}`: `line 4: NodeQOS n: spec.rules[0].actionName is "b"`,
	} {
		_, err := parseProfile("p", []byte(text))
		require.ErrorContains(t, err, want)
	}
}

func TestTheQoSProfileIsWhatItSays(t *testing.T) {
	w, err := LoadProfile("qos-1k")
	require.NoError(t, err)
	require.Equal(t, []int{1000, 6000, 4}, []int{len(w.Nodes), len(w.Pods), len(w.QoS.Objects)})
}

func TestARuleMayComeBeforeItsAction(t *testing.T) {
	_, err := parseProfile("p", []byte(`qos:
  objects:
    - {kind: NodeQOS, metadata: {name: n}, spec: {nodeQualityProbe: {nodeLocalGet: {}}, rules: [{name: r, actionName: a, metricRule: {name: gpu_power, value: 1}}]}}
    - {kind: AvoidanceAction, metadata: {name: a}}`))
	require.NoError(t, err)
}
