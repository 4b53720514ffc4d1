package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

const endOfStep = "-- end of step --"

var (
	headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")
	putThisIn      = regexp.MustCompile("Put this in `([^`]+)`:\n\n$")
)

// followTutorial returns the tutorial as a script for one language, and the lines that each of its steps must print.
func followTutorial(t *testing.T, language string) (script string, prints [][]string) {
	content, err := os.ReadFile("../docs/tutorial.md")
	require.NoError(t, err)
	page, skipping := string(content), false
	for _, at := range headingOrBlock.FindAllStringSubmatchIndex(page, -1) {
		if at[2] >= 0 {
			heading := page[at[2]:at[3]]
			skipping = strings.HasPrefix(heading, "In ") && heading != "In "+language
			continue
		}
		switch kind, block := page[at[4]:at[5]], page[at[6]:at[7]]; {
		case skipping:
		case kind == "sh":
			script, prints = script+block+"echo '"+endOfStep+"'\n", append(prints, nil)
		case kind == "text":
			prints[len(prints)-1] = strings.Split(strings.TrimSpace(block), "\n")
		default:
			file := putThisIn.FindStringSubmatch(page[:at[0]])
			require.NotNil(t, file, "the tutorial does not say where this goes:\n%s", block)
			script += fmt.Sprintf("cat >%s <<'END OF FILE'\n%sEND OF FILE\n", file[1], block)
		}
	}
	return script, prints
}

func TestTheTutorial(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		Lacks(t, "kubectl")
	}
	binaries, err := filepath.Abs(bin)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(binaries, "inlayctl"))
	registry := ocitest.Start(t, ocitest.Options{})
	for _, language := range []string{"Go", "Rust"} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			if language == "Rust" && !wasmtest.HasRust(t) {
				Lacks(t, "cargo, with the target wasm32-unknown-unknown")
			}
			script, prints := followTutorial(t, language)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			// After a failure the simulation must end too, and its log may say why.
			const onFailure = `trap '[ $? = 0 ] || { cat sim.log >&2; kill $SIM; wait; }' EXIT` + "\n"
			shell := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", onFailure+script)
			shell.Dir, shell.Stderr, shell.SysProcAttr = t.TempDir(), t.Output(), &syscall.SysProcAttr{Setpgid: true}
			shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGTERM) }
			scratch := t.TempDir()
			shell.Env = append(shell.Environ(), "PATH="+binaries+":"+os.Getenv("PATH"), "REGISTRY="+registry.Host,
				"KUBECONFIG="+os.DevNull, "KUBECACHEDIR="+scratch, "DOCKER_CONFIG="+scratch, "GOPROXY=off", "CARGO_NET_OFFLINE=true")
			output, err := shell.Output()
			require.NoError(t, err, string(output))

			steps := strings.Split(string(output), endOfStep)
			require.Len(t, steps, len(prints)+1)
			words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
			for i, lines := range prints {
				for _, line := range lines {
					require.Contains(t, words(steps[i]), words(line))
				}
			}
			require.Regexp(t, `(?s)first +rack-c-0.*third +<none>.*third +rack-a-0`, string(output), "the plugin, and then its swap, decide where pods go")
		})
	}
}
