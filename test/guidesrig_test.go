package test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// A block that begins so is not run here. The suites in deploy and node cover the chart.
	needsARealCluster = "# On a real cluster"
	endOfStep         = "-- end of step --"
)

var (
	headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^ *```(\\w*)\n(.*?)^ *```$")
	putThisIn      = regexp.MustCompile("Put\\sthis\\sin\\s`([^`]+)`:\n\n$")
	prompt         = regexp.MustCompile(`(?m)^\$ `)
	// These only look, so they are repeated until the cluster has caught up with the step before.
	onlyLooks = regexp.MustCompile(`^(kubectl get|inlayctl (explain|queue|quota)) `)
	// A wait in seconds, and the suffix of a generated name, differ from run to run.
	varies = regexp.MustCompile(`\b\d+s\b|-[bcdfghjklmnpqrstvwxz2456789]{5}\b`)
)

// A step is a command of a guide, with the output that the guide shows for it, if any.
type step struct{ command, shown string }

// steps reads a guide. An "sh" block is one step, a "console" block has one for each prompt, and any other block is a
// file to write. A section named as "In Go" counts only for that language.
func steps(t *testing.T, guide, language string) (all []step) {
	content, err := os.ReadFile("../docs/" + guide + ".md")
	require.NoError(t, err)
	page, skipping := string(content), false
	for _, at := range headingOrBlock.FindAllStringSubmatchIndex(page, -1) {
		if at[2] >= 0 {
			heading := page[at[2]:at[3]]
			skipping = strings.HasPrefix(heading, "In ") && heading != "In "+language
			continue
		}
		switch kind, block := page[at[4]:at[5]], page[at[6]:at[7]]; {
		case skipping, strings.HasPrefix(strings.TrimSpace(block), needsARealCluster):
		case kind == "sh":
			all = append(all, step{command: block})
		case kind == "console":
			for _, exchange := range prompt.Split(block, -1)[1:] {
				command, shown, _ := strings.Cut(exchange, "\n")
				all = append(all, step{command + "\n", shown})
			}
		default:
			file := putThisIn.FindStringSubmatch(page[:at[0]])
			require.NotNil(t, file, "%s.md does not say where this goes:\n%s", guide, block)
			all = append(all, step{command: fmt.Sprintf("cat >%s <<'END OF FILE'\n%sEND OF FILE\n", file[1], block)})
		}
	}
	require.NotEmpty(t, all, "%s.md has no example that runs", guide)
	return all
}

// isAsShown compares whole outputs, but for their spacing. "..." stands for part of a line, or alone for any lines.
func isAsShown(output, shown string) bool {
	tidy := func(text string) (lines string) {
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); len(words) > 0 {
				lines += strings.Join(words, " ") + "\n"
			}
		}
		return lines
	}
	pattern := regexp.QuoteMeta(varies.ReplaceAllString(tidy(shown), "\x00"))
	pattern = regexp.MustCompile(`(?m)^(\\\.){3}\n`).ReplaceAllLiteralString(pattern, `(.*\n)*`)
	pattern = strings.NewReplacer(`\.\.\.`, ".*", "\x00", `\S+`).Replace(pattern)
	return regexp.MustCompile("^" + pattern + "$").MatchString(tidy(output))
}

// A reader types the guides' commands into one shell, which ends at the first that fails.
type reader struct {
	keys   io.Writer
	screen *bufio.Scanner
}

func newReader(t *testing.T, dir string, env ...string) *reader {
	binaries, err := filepath.Abs(bin)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(binaries, "inlayctl"))
	scratch := t.TempDir()
	// The test's own context ends before the shell can stop its simulation in order.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 10*time.Minute)
	shell := exec.CommandContext(ctx, "bash", "-euo", "pipefail")
	shell.Dir, shell.Stderr, shell.SysProcAttr = dir, t.Output(), &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGTERM) }
	shell.Env = append(append(shell.Environ(), env...), "PATH="+binaries+":"+os.Getenv("PATH"), "TMPDIR="+scratch,
		"KUBECONFIG="+os.DevNull, "KUBECACHEDIR="+scratch, "DOCKER_CONFIG="+scratch, "GOPROXY=off", "CARGO_NET_OFFLINE=true")
	keys, err := shell.StdinPipe()
	require.NoError(t, err)
	screen, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	t.Cleanup(func() {
		defer cancel()
		// A step that ended the shell has been reported already.
		_, _ = keys.Close(), shell.Wait()
	})
	r := &reader{keys, bufio.NewScanner(screen)}
	// A simulation must have ended before its folder is removed, and its log may say why a step failed.
	r.run(t, `trap 'set +e; cat sim.log >&2; kill $(jobs -p) 2>/dev/null; wait' EXIT`+"\n")
	return r
}

func (r *reader) run(t *testing.T, command string) (output string) {
	_, err := fmt.Fprintf(r.keys, "{ %s} </dev/null\necho; echo '%s'\n", command, endOfStep)
	require.NoError(t, err)
	for r.screen.Scan() {
		if r.screen.Text() == endOfStep {
			return output
		}
		output += r.screen.Text() + "\n"
	}
	require.FailNow(t, "a command failed", "%s%s", command, output)
	return ""
}

func (r *reader) follow(t *testing.T, guide, language string) {
	for _, s := range steps(t, guide, language) {
		patience := time.Now()
		if s.shown != "" && onlyLooks.MatchString(strings.TrimSpace(s.command)+" ") {
			s.command, patience = strings.TrimSpace(s.command)+" || true\n", patience.Add(2*time.Minute)
		}
		output := r.run(t, s.command)
		for s.shown != "" && !isAsShown(output, s.shown) {
			require.True(t, time.Now().Before(patience), "%s.md: %sprinted:\n%s\nbut the guide shows:\n%s", guide, s.command, output, s.shown)
			time.Sleep(300 * time.Millisecond)
			output = r.run(t, s.command)
		}
	}
}
