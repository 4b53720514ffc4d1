package stock

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const patience = 2 * time.Minute

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(50 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "never happened: %s", what)
	}
}

// A Process is killed when its test ends. If the test failed, the end of its log is shown.
type Process struct {
	*os.Process
	args  []string
	dir   string
	ended chan struct{}
}

// Run starts a program with a home of its own.
func Run(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{args: args, dir: t.TempDir()}
	p.Restart(t)
	t.Cleanup(func() {
		const shown = 25
		if p.Stop(); t.Failed() {
			lines := bytes.SplitAfter(p.Log(), []byte("\n"))
			t.Logf("%s ends with:\n%s", filepath.Base(args[0]), bytes.Join(lines[max(0, len(lines)-shown):], nil))
		}
	})
	return p
}

// Restart runs a process that has ended again, with an empty log.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	log, err := os.Create(filepath.Join(p.dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	command, ended := exec.Command(p.args[0], p.args[1:]...), make(chan struct{})
	command.Stdout, command.Stderr, command.Dir, command.Env = log, log, p.dir, []string{"HOME=" + p.dir, "TMPDIR=" + p.dir}
	require.NoError(t, command.Start())
	p.Process, p.ended = command.Process, ended
	go func() { _ = command.Wait(); close(ended) }()
}

// Stop gives the process no chance to tidy up.
func (p *Process) Stop() {
	_ = p.Kill() // It may have ended.
	<-p.ended
}

// Ended does not wait.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Await is like Eventually, but gives up once the process has ended.
func (p *Process) Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Eventually(t, what, func() bool {
		require.False(t, p.Ended(), "%s ended before: %s", p.args[0], what)
		return condition()
	})
}

// Log returns the output since the last start.
func (p *Process) Log() []byte {
	text, _ := os.ReadFile(filepath.Join(p.dir, "log")) // Restart has made it.
	return text
}
