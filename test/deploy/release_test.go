package deploy

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const module = "github.com/inlay-scheduler/inlay"

// run returns a program's standard output.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var log bytes.Buffer
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), env...), &log
	output, err := command.Output()
	require.NoError(t, err, "%s: %s", args, &log)
	return strings.TrimSpace(string(output))
}

// publish returns a repository with the working tree as its one commit.
func publish(t *testing.T, tag string) string {
	repository := t.TempDir()
	run(t, repository, nil, "git", "init", "--quiet")
	for _, args := range [][]string{
		{"--work-tree", run(t, ".", nil, "git", "rev-parse", "--show-toplevel"), "add", "--all"},
		{"-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message", tag},
		{"reset", "--quiet", "--hard"}, {"tag", tag}, {"remote", "add", "origin", "https://" + module},
	} {
		run(t, repository, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}, append([]string{"git"}, args...)...)
	}
	return repository
}

// requireUsable returns the version of an inlayctl that works in an empty folder.
func requireUsable(t *testing.T, inlayctl string) string {
	dir := t.TempDir()
	var report struct {
		Runs []struct{ Pods, Bound, Violations int }
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, dir, nil, inlayctl, "bench", "--profile", "demo", "--json")), &report))
	require.NotEmpty(t, report.Runs)
	for _, result := range report.Runs {
		require.Positive(t, result.Bound)
		require.Zero(t, result.Violations)
	}
	require.Contains(t, run(t, dir, nil, inlayctl, "completion", "bash"), "__start_inlayctl")
	var build struct{ Version, Kubernetes string }
	require.NoError(t, json.Unmarshal([]byte(run(t, dir, nil, inlayctl, "version", "--json")), &build))
	require.Equal(t, kubernetesVersion(t), build.Kubernetes)
	return build.Version
}

func kubernetesVersion(t *testing.T) string {
	return run(t, ".", nil, "go", "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
}

// Each of the release's targets would compile Kubernetes again, so GoReleaser is handed the binary that is built.
func TestAReleaseArchiveWorksOutsideTheCheckout(t *testing.T) {
	enabled(t)
	t.Parallel()
	repository := publish(t, "v0.0.1")
	run(t, repository, nil, "goreleaser", "check")
	text, err := os.ReadFile(filepath.Join(repository, ".goreleaser.yaml"))
	require.NoError(t, err)
	require.Contains(t, string(text), "gitVersion="+kubernetesVersion(t)+"\n")

	dir := t.TempDir()
	compiler, config := filepath.Join(dir, "go"), filepath.Join(dir, "config.yaml")
	script := `#!/bin/sh
while [ "$1" != -o ]; do shift; done
mkdir -p "$(dirname "$2")" && cp "$INLAY_BIN/$(basename "$2")" "$2"
`
	require.NoError(t, os.WriteFile(compiler, []byte(script), 0o700))
	native := strings.NewReplacer(
		"goos: [linux, darwin]", "goos: ["+runtime.GOOS+"]",
		"goarch: [amd64, arm64]", "goarch: ["+runtime.GOARCH+"]\n    tool: "+compiler,
	)
	require.NoError(t, os.WriteFile(config, []byte(native.Replace(string(text))), 0o600))
	run(t, repository, nil, "goreleaser", "release", "--config", config, "--skip=publish,announce")

	for _, program := range []string{"inlay", "inlayctl"} {
		run(t, dir, nil, "tar", "-xzf", fmt.Sprintf("%s/dist/%s_0.0.1_%s_%s.tar.gz", repository, program, runtime.GOOS, runtime.GOARCH))
	}
	requireUsable(t, filepath.Join(dir, "inlayctl"))
	require.Contains(t, run(t, dir, nil, "./inlay", "version"), "(Kubernetes "+kubernetesVersion(t))
	require.Contains(t, run(t, dir, nil, "helm", "template", "deploy/chart", "--kube-version=1.34.0", "--values=deploy/whole-cluster.yaml"), "kind: CustomResourceDefinition")
}

func TestGoInstallWorksOutsideTheCheckout(t *testing.T) {
	enabled(t)
	t.Parallel()
	// With a module cache of its own, Go would compile every dependency again.
	tag, cache := fmt.Sprint("v0.0.1-test.", time.Now().UnixNano()), run(t, ".", nil, "go", "env", "GOMODCACHE")
	t.Cleanup(func() {
		for _, pattern := range []string{
			module + "@" + tag, "cache/download/" + module + "/@v/" + tag + ".*",
			fmt.Sprintf("cache/vcs/%x*", sha256.Sum256([]byte("git3:https://"+module))),
		} {
			paths, _ := filepath.Glob(filepath.Join(cache, pattern))
			for _, path := range paths {
				require.NoError(t, os.RemoveAll(path))
			}
		}
	})
	dir := t.TempDir()
	run(t, dir, []string{
		"GOBIN=" + dir, "GOPRIVATE=" + module, "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + publish(t, tag) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", "-modcacherw", "-ldflags=-s -w", module+"/cmd/inlayctl@"+tag)
	require.Equal(t, tag, requireUsable(t, filepath.Join(dir, "inlayctl")))
}
