package workload

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTheScaleProfilesAreWhatTheySay(t *testing.T) {
	for name, size := range map[string]int{"scale-1k": 1000, "scale-5k": 5000} {
		w, err := LoadProfile(name)
		require.NoError(t, err)
		require.Len(t, w.Nodes, size)
		require.Len(t, w.Pods, 2*size)
		require.False(t, w.Events || w.Finishes() || w.HandOver != hami.HandOverNone)
		shapes, cards := map[string]bool{}, int64(0)
		for i, pod := range w.Pods {
			require.True(t, i == 0 || w.Pods[i-1].Name < pod.Name)
			shapes[fmt.Sprint(pod.CPUMilli, pod.MemoryMiB, pod.Cards, pod.CardMemoryMiB, pod.CardCores)] = true
			cards += pod.Cards
		}
		require.Len(t, shapes, 66)
		require.Less(t, cards, int64(8*size))
		require.Equal(t, 8, w.Nodes[0].Cards)
	}
}

func TestRivalsGetWholeCards(t *testing.T) {
	w, err := parseProfile("p", []byte("nodes: {card: a100, cards: 8}\npods: {vendor: NVIDIA, cardMemoryMiB: 1000, cardCores: 10, cpu: 500m}"))
	require.NoError(t, err)
	for slots, w := range map[int64]*Workload{80: w, 8: w.WholeCards()} {
		node, err := w.Nodes[0].Node(t.Context())
		require.NoError(t, err)
		require.Equal(t, slots, hami.DefaultVendors()[0].Allocatable(node))
		resources := w.Pods[0].Object("s").Spec.Containers[0].Resources
		require.Len(t, resources.Limits, map[int64]int{80: 3, 8: 1}[slots])
		require.EqualValues(t, 500, resources.Requests.Cpu().MilliValue())
	}
}

func TestBadProfiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "p.yaml is empty",
		"version: 2":                             `p.yaml line 1: version is "2", but this inlayctl reads version 1`,
		"nodes:\n  - cuont: 3":                   `p.yaml line 2: unknown key "cuont"; did you mean "count"?`,
		"nodes:\n  - count: many":                `p.yaml line 2: count is "many"; write a whole number from 0 to 100000`,
		"nodes:\n  - {}\n  - card: B300":         `p.yaml line 3: card "B300" is not in the catalogue`,
		"nodes:\n  - cards: 8":                   "p.yaml line 2: these nodes have cards or slots but no card",
		"nodes:\n  - memory: 512":                `p.yaml line 2: memory is "512"; write an amount with its unit`,
		"nodes:\n  - cpu: 1e999999999":           `p.yaml line 2: cpu is "1e999999999"`,
		"nodes:\n  - name: a\n  - name: a":       "p.yaml line 3: two groups of nodes are named a",
		"nodes:\n  - labels: {a b: c}":           `p.yaml line 2: label "a b" is not valid`,
		"nodes:\n\t- count: 1":                   "p.yaml line 2: it is indented with a tab",
		"nodes: [{count: 60000},{count: 60000}]": "p.yaml line 1: this makes more than the limit of 100000 nodes",
		"pods:\n  - cardCores: 10":               "p.yaml line 2: these pods ask for cards but name no vendor",
		"pods:\n  - cpu: []":                     "p.yaml line 2: cpu is an empty list",
		"pods:\n  - runFor: 5":                   `p.yaml line 2: runFor is "5"; write a duration with its unit`,
		"seed:\u00a01\nnodes: []":                "p.yaml line 1: it has a no-break space",
		"{\n // a\n \"seed\": 1}":                "p.yaml line 2: it has a comment after //",
		"seed: 1\nseed: 2":                       `p.yaml line 2: "seed" appears twice`,
		"seed: 1\n---\nseed: 2":                  "p.yaml line 2: a second document",
		"seed: 1\nnodes: [\n  {a":                "p.yaml line ",
	} {
		_, err := parseProfile("p.yaml", []byte(text))
		require.ErrorContains(t, err, want, text)
	}
	_, err := LoadProfile("scale-9k")
	require.EqualError(t, err, `profile "scale-9k" is neither a file nor one of `+strings.Join(ProfileNames(), ", "))
	require.Contains(t, ProfileNames(), "scale-5k")
}

func TestAProfileAsAProgramWritesIt(t *testing.T) {
	w, err := parseProfile("p", []byte(`{"nodes": {"count": 2.0, "cpu": 1.5E+00, "labels": {"example.com\/zone": null}}}`))
	require.NoError(t, err)
	require.Len(t, w.Nodes, 2)
	require.EqualValues(t, 1500, w.Nodes[0].CPUMilli)
	require.Equal(t, map[string]string{"example.com/zone": ""}, w.Nodes[0].Labels)
	_, err = LoadProfile(write(t, "p.yaml", "```yaml\nseed: 1\n```"))
	require.ErrorContains(t, err, "starts with a Markdown fence")
}

func TestAnchorsAndMerges(t *testing.T) {
	w, err := parseProfile("p", []byte("nodes:\n  - &base {name: a, card: T4, cpu: 8}\n  - {<<: *base, name: b, count: 2}"))
	require.NoError(t, err)
	require.Equal(t, []string{"a-0", "b-0", "b-1"}, []string{w.Nodes[0].Name, w.Nodes[1].Name, w.Nodes[2].Name})
	require.EqualValues(t, 8000, w.Nodes[2].CPUMilli)
}

const (
	nodesCSV = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,A10\n"
	podsCSV  = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np1,6000,12288,1,460,T4|A10\np2,1000,0,0,0,\n"
)

func TestTracesAsPeopleSaveThem(t *testing.T) {
	utf16LE := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(podsCSV, ",", "\t"))) {
		utf16LE = append(utf16LE, byte(unit), byte(unit>>8))
	}
	want := []TracePod{{"p1", 6000, 12288, 1, 460, "T4|A10"}, {"p2", 1000, 0, 0, 0, ""}}
	for name, text := range map[string]string{
		"plain":             podsCSV,
		"Windows":           "\ufeff" + strings.ReplaceAll(podsCSV, "\n", "\r\n"),
		"UTF-16 with tabs":  string(utf16LE),
		"semicolons":        "sep=;\n" + strings.ReplaceAll(podsCSV, ",", ";"),
		"a title and gaps":  "Pods of \"March\",,\n\n" + strings.ReplaceAll(podsCSV, "\n", "\n,,,,,\n\n"),
		"two files in one":  strings.Replace(podsCSV, "\np2", "\nname,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np2", 1),
		"reordered, titled": "GPU Spec, Extra ,GPU Milli,Num GPU,Memory MiB,CPU Milli,Name\nT4|A10,x, 460.0 ,1,12288,6000,\"p1\"\n,,0,0,0,1000,p2",
	} {
		trace, err := LoadTrace(write(t, "nodes.csv", nodesCSV), write(t, "pods.csv", text))
		require.NoError(t, err, name)
		require.Equal(t, want, trace.Pods, name)
		require.Equal(t, []TraceNode{{"n1", 64000, 262144, 2, "A10"}}, trace.Nodes)
	}
}

func TestBadTraces(t *testing.T) {
	for text, want := range map[string]string{
		podsCSV + "p3,1,1,1,1500,":          "pods.csv line 4: gpu_milli is 1500, but a share is at most 1000; ask for more cards with num_gpu",
		podsCSV + "\np3,1,1,2,500,":         "pods.csv line 5: gpu_milli is 500, but a pod with several cards takes them whole",
		podsCSV + "p3,1,1,0,500,":           "pods.csv line 4: num_gpu is 0 and gpu_milli is 500",
		podsCSV + "p3,12.000,1,0,0,":        `pods.csv line 4: cpu_milli is "12.000"; write a whole number in plain digits`,
		podsCSV + "p3,12,000,1,0,0,T4":      "pods.csv line 4: it has 7 cells, but the header has 6",
		podsCSV + "Total,7000,12288,1,460,": `pods.csv line 4: name is "Total", which looks like a row of totals`,
		podsCSV + "p3,1,2.6214E+05,0,0,":    "pods.csv line 4: memory_mib is 2.6214E+05, which a spreadsheet may have rounded",
		podsCSV + "p3,-1,1,0,0,":            "pods.csv line 4: cpu_milli is -1, but it must be from 0 to",
		podsCSV + "p3,1":                    "pods.csv line 4: memory_mib is empty",
		podsCSV + "p1,1,1,0,0,":             `pods.csv line 4: name "p1" is on line 2 too`,
		podsCSV + "\"p3,1,1,0,0,":           `pods.csv line 4: extraneous or missing " in quoted-field`,
		nodesCSV:                            "pods.csv line 1: the header has no column name",
		"":                                  "pods.csv is empty",
		strings.Replace(podsCSV, "cpu_milli", "cpu_mili", 1): `pods.csv line 1: the header has column "cpu_mili"; did you mean cpu_milli?`,
		podsCSV[:strings.Index(podsCSV, "\n")]:               "pods.csv has a header but no rows",
		strings.Replace(podsCSV, "gpu_spec", "gpu_spek", 1):  `pods.csv line 1: the header has column "gpu_spek"; did you mean gpu_spec?`,
	} {
		_, err := parsePods("pods.csv", []byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestATracesModelMatchesOnlyItself(t *testing.T) {
	w := (&Trace{Nodes: []TraceNode{{Model: "A100"}, {Model: "A10"}}, Pods: []TracePod{{Cards: 1, Milli: 10, Spec: "A10"}}}).Workload("")
	requests, err := hami.DefaultVendors().Requests(w.Pods[0].Object(""))
	require.NoError(t, err)
	require.False(t, requests[0].AllowsModel(w.Nodes[0].Card.Model))
	require.True(t, requests[0].AllowsModel(w.Nodes[1].Card.Model))
	require.EqualValues(t, 100, w.Nodes[0].Slots, "room for a card full of the smallest share")
}

func FuzzFiles(f *testing.F) {
	f.Add(nodesCSV)
	f.Add(podsCSV)
	f.Add("nodes:\n  - &a {card: T4, count: 2, labels: {a: b}}\n  - {<<: *a, name: b}\npods: {vendor: amd, cards: [1, 2], runFor: 1s}")
	f.Add("nodes: &a {<<: *a}")
	f.Add("pods: {stagger: 1m, load: [{cpu: 1}, {after: 1s}]}\nqos: {for: 2m, objects: {kind: AvoidanceAction, metadata: {name: a}}}")
	f.Add("quotas: {name: a, count: 2, min: {cpu: 2}, max: {cpu: 4}, children: {name: b, max: {cpu: 1}}}\npods: {count: 3, quota: [a-0, b]}")
	f.Add("quotas: &a {name: a, max: {cpu: 1}, children: [*a, *a]}")
	f.Fuzz(func(t *testing.T, text string) {
		pods, podsErr := parsePods("file", []byte(text))
		_, nodesErr := parseNodes("file", []byte(text))
		_, profileErr := parseProfile("file", []byte(text))
		for _, err := range []error{podsErr, nodesErr, profileErr} {
			require.True(t, err == nil || strings.HasPrefix(err.Error(), "file"), err)
		}
		if podsErr == nil {
			for _, pod := range (&Trace{Pods: pods}).Workload("").Pods {
				_, err := hami.DefaultVendors().Requests(pod.Object(""))
				require.NoError(t, err)
			}
		}
	})
}
