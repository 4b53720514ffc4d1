package plugincmd

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The probes are built in a scaffold, so this tests the SDKs as users get them.
func TestTheSDKsConform(t *testing.T) {
	for lang, l := range languages {
		t.Run(lang, func(t *testing.T) {
			offline(t, lang)
			dir := filepath.Join(t.TempDir(), "probe")
			succeeds(t, "new", dir, "--lang", lang)
			source, err := os.ReadFile(filepath.Join("probe", lang, l.source))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, l.source), source, 0o600))
			succeeds(t, "build", dir, "-o", dir+".wasm")
			conformFile(t, dir+".wasm")
		})
	}
	if path := os.Getenv("INLAY_PROBE"); path != "" {
		t.Run("yours", func(t *testing.T) { conformFile(t, path) })
	}
}

// These modules stand for plugins that users have built. Never rebuild them: if this fails, the host has broken ABI 1.
func TestModulesOfABIVersion1StillWork(t *testing.T) {
	for lang := range languages {
		t.Run(lang, func(t *testing.T) { conform(t, kept(t, lang), version1Cases) })
	}
}

func kept(t *testing.T, lang string) []byte {
	t.Helper()
	packed, err := os.ReadFile("testdata/abi1-" + lang + ".wasm.gz")
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	wasm, err := io.ReadAll(reader)
	require.NoError(t, err)
	return wasm
}

// withRole sets a probe's role: see "Conformance" in docs/reference/abi.md.
func withRole(t *testing.T, probe []byte, role string) []byte {
	t.Helper()
	const marker = "probe-role="
	require.Equal(t, 1, bytes.Count(probe, []byte(marker+"?")))
	return bytes.Replace(probe, []byte(marker+"?"), []byte(marker+map[string]string{"score": "s", "device": "d", "quota": "q", "qos": "n", "queue": "w"}[role]), 1)
}

// A probe is a new instance, in one role.
type probe struct {
	*guest.Plugin
	t      *testing.T
	logged []string
	// reload starts the same module with a configuration.
	reload func(config string) (*guest.Plugin, error)
}

type conformanceCase struct {
	role, name string
	run        func(*testing.T, *probe)
}

// laterCases is for the roles and fields that the kept modules predate.
var laterCases = slices.Concat(qosCases, shareCases, queueCases)

func conformFile(t *testing.T, path string) {
	wasm, err := os.ReadFile(path)
	require.NoError(t, err)
	conform(t, wasm, append(laterCases, version1Cases...))
}

func conform(t *testing.T, wasm []byte, cases []conformanceCase) {
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runtime.Close(t.Context())) })
	for _, c := range cases {
		t.Run(c.role+": "+c.name, func(t *testing.T) {
			p := &probe{t: t}
			ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { p.logged = append(p.logged, line) }, funcr.Options{}))
			p.reload = func(config string) (*guest.Plugin, error) {
				return guest.Load(ctx, runtime, withRole(t, wasm, c.role), guest.Config([]byte(config)))
			}
			p.Plugin, err = p.reload("")
			require.NoError(t, err)
			defer p.Close()
			require.Equal(t, c.role, guest.RoleName(p.Role()))
			c.run(t, p)
		})
	}
}

func doing(what string) *abi.Pod { return &abi.Pod{Labels: []*abi.Pair{{Key: "do", Value: what}}} }

func (p *probe) score(pod *abi.Pod, node *abi.Node) (*abi.Scores, error) {
	require.NoError(p.t, p.Prepare())
	return p.Score(&abi.Query{Pod: pod, Nodes: []*abi.Node{node}, Slots: []uint32{node.Slot}})
}

func (p *probe) mustScore(pod *abi.Pod, node *abi.Node) *abi.Scores {
	p.t.Helper()
	scores, err := p.score(pod, node)
	require.NoError(p.t, err)
	return scores
}
