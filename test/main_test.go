// Package test runs the binaries as a user would.
package test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

// bin holds the binaries: INLAY_BIN, or else fresh ones.
var bin = os.Getenv("INLAY_BIN")

func TestMain(m *testing.M) {
	if err := withBinaries(func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withBinaries(run func()) (err error) {
	if bin == "" {
		if bin, err = os.MkdirTemp("", "inlay-bin-"); err != nil {
			return err
		}
		defer os.RemoveAll(bin)
		if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin, "../cmd/...").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
	}
	run()
	return nil
}

// command gives a program scratch as its temporary folder. All share a home, and so the modules that they compile.
func command(t testing.TB, scratch, program string, args ...string) *exec.Cmd {
	t.Helper()
	path := filepath.Join(bin, program)
	require.FileExists(t, path) // This also tells Go's test cache about the binary.
	c := exec.CommandContext(t.Context(), path, args...)
	c.Env = []string{"TMPDIR=" + scratch, "HOME=" + filepath.Join(wasmtest.CacheDir(t), "home")}
	return c
}

// inlayctl runs to the end, and must leave no temporary file behind.
func inlayctl(t *testing.T, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	scratch := t.TempDir()
	var out, log bytes.Buffer
	c := command(t, scratch, "inlayctl", args...)
	c.Stdout, c.Stderr = &out, &log
	err = c.Run()
	require.Empty(t, entries(t, scratch))
	return out.String(), log.String(), err
}

func entries(t *testing.T, dir string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	return names
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTheDaemonLinksNoControlPlane(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../cmd/inlay").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "k8s.io/kubernetes/pkg/scheduler\n")
	for name := range strings.Lines(string(packages)) {
		for _, banned := range []string{"go.etcd.io/etcd/server", "sigs.k8s.io/kwok", "k8s.io/kubernetes/cmd/kube-apiserver", "k8s.io/kubernetes/pkg/controlplane"} {
			require.False(t, strings.HasPrefix(name, banned), name)
		}
	}
}
