package snapshot

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// version1 must be read for ever, so it is never edited.
//
//go:embed testdata/version1.json
var version1 string

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func load(t *testing.T, content string) (*Snapshot, error) {
	t.Helper()
	return Load(file(t, content))
}

func TestVersion1IsStillRead(t *testing.T) {
	s, err := load(t, version1)
	require.NoError(t, err)
	// A quarter of a shared card and a whole plain one, of four; 4 of 16 cores.
	use := Use{Running: 3, Waiting: 1, CardsAllocated: 1.25}
	require.Equal(t, Tally{Nodes: 2, Cards: 4, IdleCards: 2, Use: use, GPUAllocation: 31.25, CPUAllocation: 25, quotas: map[string]Use{"team": use}}, s.Tally())
	require.Equal(t, 10, s.Objects())

	again, err := s.With(t.Context(), &workload.Workload{}, "inlay", true)
	require.NoError(t, err)
	require.Equal(t, Use{Running: 1, Waiting: 3}, again.Tally().Use, "only the pinned pod stays")
}

func TestABadFileIsNamed(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(version1, from, to, 1) }
	for want, content := range map[string]string{
		"is not a snapshot; make one":                                     `{"kind":"List","items":[]}`,
		"s.json is not a snapshot":                                        "nodes: []",
		"line 7: the snapshot is cut short":                               version1[:strings.Index(version1, "NVIDIA T4")],
		"has version 4, but this inlayctl reads up to version 3; upgrade": edit(`"version":1`, `"version":4,"pods":"anything"`),
		"version must be a number from 1 to 3":                            edit(`"version":1,`, ""),
		`"pods[0].spec.schedulerNmae"; did you mean "schedulerName"`:      edit(`"schedulerName"`, `"schedulerNmae"`),
		`duplicate field "nodes"`:                                         edit(`"nodes":[`, `"nodes":[],"nodes":[`),
		"pods.spec.priority cannot be this string":                        edit(`"priority":0`, `"priority":"low"`),
		`resource "cpu": "1e-999999999" is not a usable amount`:           edit(`"500m"`, `"1e-999999999"`),
		`resource "memory" is -32Gi, but may not be negative`:             edit(`"32Gi"`, `"-32Gi"`),
		"entry 1 of pods has no name":                                     edit(`"pods":[`, `"pods":[null,`),
		`pods has "ml/serve" twice`:                                       edit(`"name":"exporter"`, `"name":"serve"`),
		`is on node "gone", which is not among the nodes`:                 edit(`"nodeName":"plain"`, `"nodeName":"gone"`),
		"100002 nodes, 4 pods and 1 quotas, but the limits are 10000":     edit(`"nodes":[`, `"nodes":[`+strings.Repeat("{},", workload.MaxNodes)),
	} {
		_, err := load(t, content)
		require.ErrorContains(t, err, want)
	}

	huge := file(t, version1)
	require.NoError(t, os.Truncate(huge, 1<<36))
	_, err := Load(huge)
	require.ErrorContains(t, err, "larger than the limit of 256 MiB")
}

func TestOnlyASnapshotOrNothingIsReplaced(t *testing.T) {
	for _, path := range []string{file(t, version1), file(t, ""), filepath.Join(t.TempDir(), "new.json")} {
		require.NoError(t, CheckTarget(path))
	}
	for _, path := range []string{file(t, `{"kind":"Config"}`), file(t, `{"kind":"InlaySnapshot","version":4}`), t.TempDir()} {
		require.ErrorContains(t, CheckTarget(path), "exists and is not a snapshot")
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(version1)
	f.Add(`{"kind":"InlaySnapshot","version":3,"namespaces":[{"metadata":{"name":"a"}}],"resourceSlices":[{"metadata":{"name":"s"}}],"resourceClaims":[{"metadata":{"name":"c","namespace":"a"},"status":{"allocation":{}}}]}`)
	f.Add(`{"kind":"InlaySnapshot","version":1,"namespaces":[{"metadata":{"name":"a"}}],"pods":[{"metadata":{"name":"p","namespace":"a"},"spec":{"containers":[{}],"overhead":{"cpu":1}}}]}`)
	f.Fuzz(func(t *testing.T, content string) {
		s, err := parse("file", []byte(content))
		if err != nil {
			require.Regexp(t, "^file", err.Error())
			return
		}
		start, err := s.With(t.Context(), &workload.Workload{}, "inlay", true)
		require.NoError(t, err)
		require.NoError(t, start.check())
		require.Equal(t, len(s.Pods), s.Compare(start, &Snapshot{}).After.Waiting)
	})
}
