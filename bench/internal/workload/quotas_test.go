package workload

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

func TestQuota1kIsScale5kInAThousandQuotas(t *testing.T) {
	w, err := LoadProfile("quota-1k")
	require.NoError(t, err)
	index, byLevel := elasticquota.NewIndex(w.Quotas, elasticquota.Gates{}), map[int]int{}
	for _, q := range index.ByName {
		path, err := index.Path(q)
		require.NoError(t, err)
		byLevel[len(path)]++
	}
	require.Equal(t, map[int]int{1: 8, 2: 32, 3: 160, 4: 800}, byLevel)

	without := w.WithoutQuotas()
	for _, pod := range w.Pods {
		require.False(t, index.ByName[pod.Quota].IsParent())
	}
	plain, err := LoadProfile("scale-5k")
	require.NoError(t, err)
	plain.Name = w.Name
	require.Equal(t, plain, without)
}

func TestPodsAreDealtToTheLeavesOfWhatTheyName(t *testing.T) {
	w, err := parseProfile("p", []byte(`
pods:
  - {count: 8, quota: dept}
  - {count: 3, quota: [dept-1, solo]}
  - {quota: team-0-1}
quotas:
  - name: dept
    count: 2
    max: {cpu: 8, memory: 1.5Gi}
    children: {name: team, count: 2, max: {cpu: 500m, memory: 1Gi}, weight: {cpu: 3}, lends: no}
  - {name: solo, max: {cpu: 1}}`))
	require.NoError(t, err)
	dealt := map[string]int{}
	for _, pod := range w.Pods {
		dealt[pod.Object("s").Labels[elasticquota.NameLabel]]++
	}
	require.Equal(t, map[string]int{"team-0-0": 2, "team-0-1": 3, "team-1-0": 3, "team-1-1": 3, "solo": 1}, dealt)

	require.Len(t, w.Quotas, 7)
	dept, team := w.Quotas[0], w.Quotas[1]
	require.True(t, dept.IsParent() && dept.Lends() && !team.IsParent() && !team.Lends())
	require.Equal(t, "dept-0", team.Parent())
	require.JSONEq(t, `{"cpu":"3","memory":"1Gi"}`, team.Annotations[elasticquota.WeightKey])
}

func TestBadQuotas(t *testing.T) {
	const a = "name: a, max: {cpu: 4}"
	nested := func(levels int) string {
		return strings.Repeat("{"+a+", children: ", levels) + strings.Repeat("}", levels)
	}
	for text, want := range map[string]string{
		"{name: a}":                                      "a quota needs a name and a max",
		"{name: a, max: {gpu: 1}}":                       `"gpu" is not a resource`,
		"{name: a, max: {cpu: -1}}":                      `cpu is "-1"`,
		"{name: a, max: {memory: 64}}":                   `memory is "64"; write an amount with its unit`,
		"{name: a, max: {inlay.dev/gpu-milli: 8.000}}":   `inlay.dev/gpu-milli is "8.000"`,
		"{name: a, max: {inlay.dev/gpu-milli: 500m}}":    `inlay.dev/gpu-milli is "500m"`,
		"{name: koordinator-root-quota, max: {cpu: 1}}":  "is built in",
		"{" + a + ", min: {cpu: 5}}":                     "a min of 5 cpu, which is above its max of 4",
		"{" + a + ", min: {memory: 1Gi}}":                "a min or weight of memory but no max",
		"[{" + a + "}, {" + a + ", count: 2}]":           "two quotas or groups of quotas are named a",
		"{" + a + "}\npods: {quota: []}":                 "quota is an empty list",
		"{name: web, max: {inlay.dev/gpu-mili: 1000}}":   `did you mean inlay.dev/gpu-milli?`,
		"{name: web, max: {cpu: 1}}\npods: {quota: wbe}": `line 2: there is no quota "wbe"; did you mean "web"?`,
		nested(33): "more than 32 levels deep",

		"[{" + a + ", count: 2}, {name: a-1, max: {cpu: 1}}]":                                     "two quotas or groups of quotas are named a-1",
		"{" + a + ", children: {name: b, max: {memory: 1Gi}}}":                                    "give both the same resources",
		"{" + a + ", min: {cpu: 3}, children: {name: b, count: 2, min: {cpu: 2}, max: {cpu: 2}}}": "have mins of 4 cpu in all",
		"{" + a + ", count: 1000, children: {name: b, count: 1000, max: {cpu: 2}}}":               "more than the limit of 100000 quotas",
	} {
		_, err := parseProfile("p.yaml", []byte("quotas: "+text))
		require.ErrorContains(t, err, want, text)
	}
}
