// Package probe records how a backend looked for its hardware, so that one that is unusable can say why.
package probe

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

// startFactor allows for a library's start, which wakes every card.
const startFactor = 10

// Tried holds a line for each path that was of no use.
type Tried []string

// Add records why a path was of no use.
func (t *Tried) Add(path string, err error) {
	// The loader and package os both name the path themselves.
	reason := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "open "), path+": ")
	*t = append(*t, path+": "+strings.TrimPrefix(reason, "cannot open shared object file: "))
}

// Brief is one line: the first path, which is the user's if there is one, and the others at which something was found.
func (t Tried) Brief() string {
	var lines []string
	for i, line := range t {
		if i == 0 || !strings.HasSuffix(line, ": No such file or directory") || strings.Count(line, ": ") > 1 {
			lines = append(lines, line)
		}
	}
	if missing := len(t) - len(lines); missing > 0 {
		lines = append(lines, fmt.Sprintf("nothing at %d other paths", missing))
	}
	return strings.Join(lines, "; ")
}

// Start runs f, which loads and starts a library, and gives up if it hangs.
func Start[T any](ctx context.Context, timeout time.Duration, f func() (T, error)) (T, error) {
	line := watchdog.NewLine(startFactor * cmp.Or(timeout, hal.DefaultTimeout))
	answer, err := watchdog.Do(ctx, line, "", func() watchdog.Answer[T] {
		value, err := f()
		return watchdog.Answer[T]{Value: value, Err: err}
	})
	return answer.Value, cmp.Or(err, answer.Err)
}

// Nothing returns the error of a backend that found no usable card. That is hal.ErrAbsent unless the vendor has
// one on the PCI bus.
func (t Tried) Nothing(backend string, root sysfs.Dir, vendor uint64) error {
	if cards := root.Accelerators(vendor); len(cards) > 0 {
		return t.Failure(backend, fmt.Errorf("cannot use the cards at %s; %w", strings.Join(cards, ", "), hal.ErrNoDriver))
	}
	t.Add(string(root.Bus()), fmt.Errorf("no card of PCI vendor %#04x", vendor))
	return t.Failure(backend, hal.ErrAbsent)
}

// Failure returns the error of a backend that is unusable for this cause.
func (t Tried) Failure(backend string, cause error) error {
	return fmt.Errorf("backend %s: %w. Tried:\n  %s", backend, cause, strings.Join(t, "\n  "))
}
