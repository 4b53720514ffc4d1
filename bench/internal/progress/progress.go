// Package progress shows what a long command is doing: a bar on a terminal, and a line for each step elsewhere.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	barWidth = 20
	redraw   = 100 * time.Millisecond
	// eraseLine returns to the start of the line and clears it.
	eraseLine = "\r\x1b[K"
)

// A Display is safe for concurrent use.
type Display struct {
	out io.Writer
	// columns is 0 if out is no terminal.
	columns int

	mu          sync.Mutex
	label       string
	done, total int
	drawn       time.Time
}

// New returns a display that writes to out.
func New(out io.Writer) *Display {
	d := &Display{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		if d.columns, _, _ = term.GetSize(int(file.Fd())); d.columns == 0 {
			d.columns = 80
		}
	}
	return d
}

// Begin starts a step of total parts, or of unknown length for 0.
func (d *Display) Begin(label string, total int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.label, d.done, d.total = label, 0, total
	if d.columns == 0 {
		fmt.Fprintln(d.out, label)
		return
	}
	d.draw()
}

// Step counts one part as done.
func (d *Display) Step() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.done++; d.columns > 0 && (d.done == d.total || time.Since(d.drawn) > redraw) {
		d.draw()
	}
}

func (d *Display) draw() {
	line := d.label
	if d.total > 0 {
		filled := min(d.done*barWidth/d.total, barWidth)
		line = fmt.Sprintf("[%s%s] %d/%d %s", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), d.done, d.total, d.label)
	}
	// A line that wraps could not be erased.
	fmt.Fprintf(d.out, "%s%.*s", eraseLine, d.columns-1, line)
	d.drawn = time.Now()
}

// Clear takes the bar away, so that other output can follow.
func (d *Display) Clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.columns > 0 {
		fmt.Fprint(d.out, eraseLine)
	}
}

// Printf writes a line that stays.
func (d *Display) Printf(format string, args ...any) {
	d.Clear()
	fmt.Fprintf(d.out, format+"\n", args...)
}
