package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

func TestTheGuides(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		Lacks(t, "kubectl")
	}
	t.Run("on the practice cluster", func(t *testing.T) {
		t.Parallel()
		// The first guide starts in the repository, and leaves the cluster running for the others.
		reader := newReader(t, "..")
		for _, guide := range []string{"try", "install", "sharing", "teams", "training", "waiting", "history", "operating", "migrating"} {
			reader.follow(t, guide, "")
		}
	})
	registry := ocitest.Start(t, ocitest.Options{})
	for _, language := range []string{"Go", "Rust"} {
		t.Run("tutorial in "+language, func(t *testing.T) {
			t.Parallel()
			if language == "Rust" && !wasmtest.HasRust(t) {
				Lacks(t, "cargo, with the target wasm32-unknown-unknown")
			}
			newReader(t, t.TempDir(), "REGISTRY="+registry.Host).follow(t, "tutorial", language)
		})
	}
}

func TestTheReadmeShowsTheDemosPolicy(t *testing.T) {
	read := func(path string) string {
		content, err := os.ReadFile(filepath.Join("..", path))
		require.NoError(t, err)
		return string(content)
	}
	shown := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(read("README.md"))
	require.NotNil(t, shown)
	untabbed := strings.NewReplacer("\t", "").Replace
	require.Contains(t, untabbed(read("examples/runtimes/main.go")), untabbed(shown[1]))
}

func TestOutputMustBeAsAGuideShowsIt(t *testing.T) {
	const shown = "POD   WAITED\ntrain-x7k2p   4s   ... no room\n...\ndone\n"
	for output, want := range map[string]bool{
		"POD WAITED\ntrain-bbcd5 1m2s there is no room\ndone\n":       true,
		"POD WAITED\ntrain-bbcd5 0s there is no room\na\n\nb\ndone\n": true,
		"POD WAITED\nserve-bbcd5 4s there is no room\ndone\n":         false,
		"POD WAITED\ntrain-bbcd5 4s there is\nno room\ndone\n":        false,
		"POD WAITED\ntrain-bbcd5 4s there is no room\ndone\nmore\n":   false,
		"": false,
	} {
		require.Equal(t, want, isAsShown(output, shown), output)
	}
	require.False(t, isAsShown("16 cards\n", "6 cards\n"))
}
