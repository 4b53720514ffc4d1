package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
)

// These keep a report short on a cluster of any size.
const (
	mostFindings = 8
	mostNames    = 5
	mostBytes    = 1500
)

// A Report is the document of --json.
type Report struct {
	Checks []Check `json:"checks"`
}

// A Check is the verdict on one subject.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Advice has a line for each finding, failures first. A check that passes may have some too.
	Advice string `json:"advice"`

	summary string
}

func (r Report) failed() (names []string) {
	for _, check := range r.Checks {
		if !check.OK {
			names = append(names, check.Name)
		}
	}
	return names
}

func (r Report) String() string {
	const indent, width = "        ", 100
	var text strings.Builder
	for _, check := range r.Checks {
		verdict := "FAIL"
		if check.OK {
			verdict = "ok"
		}
		fmt.Fprintln(&text, strings.TrimSpace(fmt.Sprintf("%-5s %-16s %s", verdict, check.Name, check.summary)))
		for finding := range strings.Lines(check.Advice) {
			line := indent[2:] + "-"
			for word := range strings.FieldsSeq(finding) {
				if len(line)+len(word) >= width && len(line) > len(indent) {
					fmt.Fprintln(&text, line)
					line = indent[1:]
				}
				line += " " + word
			}
			fmt.Fprintln(&text, line)
		}
	}
	return text.String()
}

// findings collects a check's results. The same words about many nodes make one finding.
type findings struct {
	summary         string
	failures, notes group
}

// A group has texts in the order in which they came, and the nodes that each is about.
type group struct {
	texts []string
	nodes map[string][]string
}

func (g *group) add(text string, nodes ...string) {
	if g.nodes == nil {
		g.nodes = map[string][]string{}
	}
	if _, known := g.nodes[text]; !known {
		g.texts = append(g.texts, text)
	}
	g.nodes[text] = append(g.nodes[text], nodes...)
}

// lines has the findings about the most nodes first, after those about the whole cluster.
func (g *group) lines() (lines []string) {
	slices.SortStableFunc(g.texts, func(a, b string) int {
		if m, n := len(g.nodes[a]), len(g.nodes[b]); m > 0 && n > 0 {
			return n - m
		}
		return len(g.nodes[a]) - len(g.nodes[b])
	})
	for _, text := range g.texts {
		if nodes := slices.Compact(g.nodes[text]); len(nodes) > 0 {
			text = fmt.Sprintf("On %s (%s): %s", count(len(nodes), "node"), some(nodes), text)
		}
		lines = append(lines, guest.PlainText(text, mostBytes))
	}
	return lines
}

func (f *findings) fail(format string, args ...any) { f.failures.add(fmt.Sprintf(format, args...)) }
func (f *findings) note(format string, args ...any) { f.notes.add(fmt.Sprintf(format, args...)) }

func (f *findings) failOn(n *node, format string, args ...any) {
	f.failures.add(fmt.Sprintf(format, args...), n.Name)
}

func (f *findings) noteOn(n *node, format string, args ...any) {
	f.notes.add(fmt.Sprintf(format, args...), n.Name)
}

func (f *findings) check(name string) Check {
	lines := append(f.failures.lines(), f.notes.lines()...)
	if len(lines) > mostFindings {
		lines = append(lines[:mostFindings:mostFindings], fmt.Sprintf("And %d more.", len(lines)-mostFindings))
	}
	return Check{Name: name, OK: len(f.failures.texts) == 0, Advice: strings.Join(lines, "\n"), summary: guest.PlainText(f.summary, mostBytes)}
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func some(names []string) string {
	if len(names) > mostNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNames], ", "), len(names)-mostNames)
	}
	return strings.Join(names, ", ")
}
