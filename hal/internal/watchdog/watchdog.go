// Package watchdog gives up on calls into a driver that do not return. Such a call cannot be interrupted, so it
// keeps its thread; what matters is that no second one joins it.
package watchdog

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
)

// Hung is the error of a call that took too long, and of every call on its line until it returns.
type Hung struct {
	// Subject is what the call that hangs was about.
	Subject string
	timeout time.Duration
}

func (h *Hung) Error() string {
	return fmt.Sprintf("the driver has not answered within %v", h.timeout)
}

// A Line runs one call at a time.
type Line struct {
	timeout time.Duration

	mu      sync.Mutex
	running *call
}

type call struct {
	subject       string
	done, overdue chan struct{}
}

// NewLine returns an idle line. A timeout of 0 means hal.DefaultTimeout.
func NewLine(timeout time.Duration) *Line { return &Line{timeout: cmp.Or(timeout, hal.DefaultTimeout)} }

// Do runs f in its turn. It fails with *Hung or the context's error, and f may then still be running: so f must
// return its results, and write nothing that the caller reads.
func Do[T any](ctx context.Context, l *Line, subject string, f func() T) (T, error) {
	var result, none T
	mine := &call{subject: subject, done: make(chan struct{}), overdue: make(chan struct{})}
	for {
		if err := ctx.Err(); err != nil {
			return none, err
		}
		ahead := l.enter(mine)
		if ahead == nil {
			break
		}
		if err := l.await(ctx, ahead); err != nil {
			return none, err
		}
	}
	go func() {
		timer := time.AfterFunc(l.timeout, func() { close(mine.overdue) })
		result = f()
		timer.Stop()
		l.mu.Lock()
		l.running = nil
		l.mu.Unlock()
		close(mine.done)
	}()
	if err := l.await(ctx, mine); err != nil {
		return none, err
	}
	return result, nil
}

// enter takes the line, or returns the call that has it.
func (l *Line) enter(c *call) *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := l.running
	if ahead == nil {
		l.running = c
	}
	return ahead
}

func (l *Line) await(ctx context.Context, c *call) error {
	select {
	case <-c.done:
		return nil
	case <-c.overdue:
		return &Hung{Subject: c.subject, timeout: l.timeout}
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lines has a line for each subject, so that one card's trouble leaves the others alone.
type Lines struct {
	// Timeout is as for NewLine.
	Timeout time.Duration

	mu    sync.Mutex
	lines map[string]*Line
}

// An Answer is the outcome of one call.
type Answer[T any] struct {
	Value T
	Err   error
}

// Each runs f for all subjects at once, so that it takes one timeout at most however many hang.
func Each[T any](ctx context.Context, ls *Lines, subjects []string, f func(i int) T) []Answer[T] {
	answers := make([]Answer[T], len(subjects))
	var wg sync.WaitGroup
	for i, subject := range subjects {
		wg.Go(func() {
			answers[i].Value, answers[i].Err = Do(ctx, ls.line(subject), subject, func() T { return f(i) })
		})
	}
	wg.Wait()
	return answers
}

// Idle reports whether no call is running on any line.
func (ls *Lines) Idle() bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, line := range ls.lines {
		line.mu.Lock()
		running := line.running
		line.mu.Unlock()
		if running != nil {
			return false
		}
	}
	return true
}

func (ls *Lines) line(subject string) *Line {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.lines == nil {
		ls.lines = map[string]*Line{}
	}
	if ls.lines[subject] == nil {
		ls.lines[subject] = NewLine(ls.Timeout)
	}
	return ls.lines[subject]
}
