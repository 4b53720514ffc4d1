// Package process runs parts of inlayctl as child processes, by running the same program again.
package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// A Child ends when it is stopped, or when its parent dies in any way.
type Child struct {
	name    string
	command *exec.Cmd
	// lifeline leads to the child's standard input. It closes when this process ends.
	lifeline *rpc.Client
	done     chan struct{}
	err      error

	mu       sync.Mutex
	tail     []byte
	follower io.Writer
}

// Start runs this program with other arguments. The child must call ExitWithParent.
func Start(name string, args ...string) (*Child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &Child{name: name, command: exec.Command(program, args...), done: make(chan struct{})}
	c.command.Stdout, c.command.Stderr = c, c
	// In a group of its own, Ctrl-C reaches only the parent, which stops its children in order.
	c.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var stdin *os.File
	if c.lifeline, stdin, err = newLifeline(); err != nil {
		return nil, err
	}
	defer stdin.Close()
	c.command.Stdin = stdin
	if err := c.command.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	go func() {
		c.err = c.command.Wait()
		_ = c.lifeline.Close() // Its other end is gone.
		close(c.done)
	}()
	return c, nil
}

// ExitWithParent makes a child clean up and exit once its parent is gone.
func ExitWithParent(cleanUp func()) {
	// Its output goes to the parent too, and a write to the broken pipe would end it before it cleans up.
	signal.Ignore(syscall.SIGPIPE)
	go func() {
		serveParent()
		cleanUp()
		os.Exit(1)
	}()
}

// Write takes the child's output.
func (c *Child) Write(text []byte) (int, error) {
	const kept = 16 << 10
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.follower != nil {
		_, _ = c.follower.Write(text) // The child must not fail because nobody reads along.
	}
	c.tail = append(c.tail, text...)
	c.tail = c.tail[max(0, len(c.tail)-kept):]
	return len(text), nil
}

// Follow copies the child's output to w from now on.
func (c *Child) Follow(w io.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.follower = w
}

// Watch cancels with the child's last words if it fails.
func (c *Child) Watch(cancel context.CancelCauseFunc) {
	go func() {
		if <-c.done; c.err != nil {
			cancel(c.failure())
		}
	}()
}

func (c *Child) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := bytes.TrimSpace(c.tail)
	if crash := bytes.Index(last, []byte("panic: ")); crash >= 0 {
		last = last[crash:]
	} else {
		last = last[bytes.LastIndexByte(last, '\n')+1:]
	}
	return fmt.Errorf("%s stopped (%v): %s", c.name, c.command.ProcessState, bytes.TrimPrefix(last, []byte("inlayctl: ")))
}

// Usage is what a child consumed in all.
type Usage struct {
	CPU time.Duration
	// PeakMiB is the largest resident size; 0 where the system does not tell.
	PeakMiB int
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// Stop kills the child, whose state is never worth saving, and waits for it.
func (c *Child) Stop() Usage {
	var usage Usage
	// The peak that wait reports includes the parent's size before exec.
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.command.Process.Pid))
	err := c.command.Process.Kill()
	if match := peakLine.FindSubmatch(status); match != nil && !errors.Is(err, os.ErrProcessDone) {
		kib, _ := strconv.Atoi(string(match[1]))
		usage.PeakMiB = kib >> 10
	}
	<-c.done
	usage.CPU = c.command.ProcessState.UserTime() + c.command.ProcessState.SystemTime()
	return usage
}
