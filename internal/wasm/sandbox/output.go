package sandbox

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxLineBytes  = 1024
	maxQuoteBytes = 200
	linesPerBurst = 100
	floodLines    = 5 * linesPerBurst
	lineInterval  = 100 * time.Millisecond
)

// output turns what a module prints into a bounded number of bounded lines.
type output struct {
	log     func(string)
	limiter *rate.Limiter
	line    []byte
	// quote is what a Fault repeats: the start of the call's output, or of its panic message.
	quote []byte
	// lines counts the call's lines, and dropped those since the last that was logged.
	lines, dropped int
}

func newOutput(log func(string)) output {
	return output{log: log, limiter: rate.NewLimiter(rate.Every(lineInterval), linesPerBurst)}
}

func (o *output) beginCall() { o.quote, o.lines = o.quote[:0], 0 }

func (o *output) write(text []byte) {
	for len(text) > 0 {
		part, rest, complete := bytes.Cut(text, []byte{'\n'})
		o.line = append(o.line, part[:min(len(part), maxLineBytes-len(o.line))]...)
		if complete {
			o.endLine()
		}
		text = rest
	}
}

func (o *output) endLine() {
	if len(o.line) == 0 {
		return
	}
	if len(o.quote) == 0 || bytes.HasPrefix(o.line, []byte("panic: ")) || bytes.HasPrefix(o.line, []byte("fatal error: ")) {
		o.quote = append(o.quote[:0], o.line[:min(len(o.line), maxQuoteBytes)]...)
	}
	if o.lines++; o.limiter.Allow() {
		line := strings.ToValidUTF8(string(o.line), "\uFFFD")
		if o.dropped > 0 {
			line = fmt.Sprintf("(%d lines dropped) %s", o.dropped, line)
		}
		o.log(line)
		o.dropped = 0
	} else {
		o.dropped++
	}
	o.line = o.line[:0]
}

func (o *output) ofCall() string {
	o.endLine()
	return string(o.quote)
}
