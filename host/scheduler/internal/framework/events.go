package framework

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// An event's note holds a kilobyte, and each event is a write.
const (
	mostNames        = 10
	mostReasonEvents = 5
)

// cardCount matches the "1/8 " before each reason of a node.
var cardCount = regexp.MustCompile(`^\d+/\d+ `)

// Events writes HAMi's events for pods that want cards, beside the framework's own.
type Events struct {
	// Recorder is nil when events are off.
	Recorder events.EventRecorder
	// Successes adds FilteringSucceed and BindingSucceed, which double the writes for each pod.
	Successes bool
}

func (e Events) wanted(pod *ledger.Pod) bool { return e.Recorder != nil && pod.HasCards() }

// Refused writes which nodes the Wasm plugins refused, and why.
func (e Events) Refused(r *Refusal) {
	nodes, total := map[string][]string{}, 0
	for text, names := range r.nodes {
		total += len(names)
		items := []string{text}
		if cardCount.MatchString(text) {
			items = strings.Split(text, ", ")
		}
		for _, item := range items {
			reason := cardCount.ReplaceAllString(item, "")
			nodes[reason] = append(nodes[reason], names...)
		}
	}
	if total == 0 {
		return
	}
	reasons := slices.Sorted(maps.Keys(nodes))
	slices.SortStableFunc(reasons, func(a, b string) int { return len(nodes[b]) - len(nodes[a]) })
	for _, reason := range reasons[:min(len(reasons), mostReasonEvents)] {
		names := nodes[reason]
		slices.Sort(names)
		list := strings.Join(names[:min(len(names), mostNames)], ",")
		if len(names) > mostNames {
			list += ",..."
		}
		// Events that differ only in their notes would be merged into one.
		action := strings.ToValidUTF8(fmt.Sprintf("Filter %.30s", reason), "")
		e.Recorder.Eventf(r.Pod.Object(), nil, corev1.EventTypeWarning, "FilteringFailed", action, "%d nodes %s(%s)", len(names), reason, list)
	}
	e.Recorder.Eventf(r.Pod.Object(), nil, corev1.EventTypeWarning, "FilteringFailed", "Filter", "no available node, %d nodes do not meet", total)
}

// Chosen must come before the next search.
func (e Events) Chosen(a *Attempt, node string) {
	if !e.wanted(a.Pod) || !e.Successes {
		return
	}
	var fits []string
	for fit, score := range a.ranking.Accepted() {
		if fits = append(fits, fmt.Sprintf("%s:%.2f", fit.Object.Name, score)); len(fits) == mostNames {
			break
		}
	}
	unfit := 0
	for _, nodes := range a.ranking.Reasons() {
		unfit += nodes
	}
	e.Recorder.Eventf(a.Pod.Object(), nil, corev1.EventTypeNormal, "FilteringSucceed", "Filter",
		"find fit node(%s), %d nodes not fit, %d nodes fit(%s)", node, unfit, a.ranking.Len()-unfit, strings.Join(fits, ","))
}
