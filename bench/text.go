package bench

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// These are in seconds.
const minute, hour, day = 60, 60 * 60, 24 * 60 * 60

// span writes seconds in the largest unit of which there are two.
func span(seconds float64) string {
	switch {
	case seconds >= 2*day:
		return fmt.Sprintf("%.1f d", seconds/day)
	case seconds >= 2*hour:
		return fmt.Sprintf("%.1f h", seconds/hour)
	case seconds >= 2*minute:
		return fmt.Sprintf("%.1f min", seconds/minute)
	}
	return fmt.Sprintf("%.0f s", seconds)
}

// A timeUnit writes all of a page's times alike, so that they can be compared at a glance.
type timeUnit struct {
	seconds      float64
	name, format string
}

// unitFor returns the largest unit, up to hours, of which there are two in so many seconds.
func unitFor(seconds float64) timeUnit {
	switch {
	case seconds >= 2*hour:
		return timeUnit{hour, "hours", "%.2f h"}
	case seconds >= 2*minute:
		return timeUnit{minute, "minutes", "%.2f min"}
	}
	return timeUnit{1, "seconds", "%.1f s"}
}

func (u timeUnit) span(seconds float64) string { return fmt.Sprintf(u.format, seconds/u.seconds) }

// cell quotes a user's text if it would upset a table or a terminal.
func cell(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// columns returns what the parts write, aligned at its tabs.
func columns(parts ...func(io.Writer)) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, write := range parts {
		write(table)
	}
	_ = table.Flush() // A builder takes everything.
	return text.String()
}
