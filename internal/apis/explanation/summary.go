package explanation

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// summaryMark ends the part of a pod's message that alerts match, and begins the sentence for people.
const summaryMark = " In short: "

// WithSummary returns a pod's message with one sentence that says what is in the way, and what to do.
func WithSummary(message, summary string) string {
	if summary == "" {
		return message
	}
	return strings.TrimSuffix(message, ".") + "." + summaryMark + summary
}

var (
	unavailable = regexp.MustCompile(`^0/\d+ nodes are available: (.*?)(?:\. .*|\.)?$`)
	nodeCount   = regexp.MustCompile(`(?:^|, )\d+ `)
)

// Summarize takes apart what WithSummary has joined. Of another scheduler's message it makes a sentence that is the
// same for the same causes, whatever their order and counts.
func Summarize(message string) (summary, details string) {
	if at := strings.LastIndex(message, summaryMark); at >= 0 {
		return message[at+len(summaryMark):], message[:at]
	}
	found := unavailable.FindStringSubmatch(message)
	if found == nil {
		return message, message
	}
	if first, size := utf8.DecodeRuneInString(found[1]); unicode.IsLetter(first) { // It is about no node in particular.
		return string(unicode.ToUpper(first)) + found[1][size:] + ".", message
	}
	causes := slices.DeleteFunc(nodeCount.Split(found[1], -1), func(cause string) bool { return cause == "" })
	slices.Sort(causes)
	return "No node takes it: " + strings.Join(slices.Compact(causes), "; ") + ".", message
}
