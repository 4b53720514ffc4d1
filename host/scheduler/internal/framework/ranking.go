package framework

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// downTheRanking puts the nodes that the plugins accept to all of upstream's filters, the best first, and takes the first that
// passes. It ignores preferences.
func (f *Framework) downTheRanking(ctx context.Context, a *Attempt) (node string, err error) {
	pod, nodes := a.Pod.Object(), f.snapshot.NumNodesInPlacement()
	if nodes == 0 {
		return "", scheduler.ErrNoNodesAvailable
	}
	allowed, status, narrowers := a.profile.RunPreFilterPlugins(ctx, a.state, pod)
	if !status.IsSuccess() && !status.IsRejected() {
		return "", status.AsError()
	}
	failure := &framework.FitError{Pod: pod, NumAllNodes: nodes, Diagnosis: framework.Diagnosis{
		NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: narrowers.Clone(),
	}}
	diagnosis := &failure.Diagnosis
	if status.IsRejected() {
		diagnosis.NodeToStatus.SetAbsentNodesStatus(status)
		diagnosis.PreFilterMsg = status.Message()
		diagnosis.AddPluginStatus(status)
		return "", failure
	}

	// try returns true once the search is over.
	try := func(name string) bool {
		info, unknown := f.snapshot.Get(name)
		if unknown != nil || !allowed.AllNodes() && !allowed.NodeNames.Has(name) {
			return false
		}
		status := a.profile.RunFilterPluginsWithNominatedPods(ctx, a.state, pod, info)
		if status.IsRejected() {
			diagnosis.NodeToStatus.Set(name, status)
			diagnosis.AddPluginStatus(status)
			a.filter(name)
			return false
		}
		node, err = name, status.AsError()
		return true
	}
	if a.First != "" && try(a.First) {
		return node, err
	} else if a.Only {
		return "", failure
	}
	candidates := a.ranking.Accepted()
	if !allowed.AllNodes() {
		candidates = a.ranking.Among(allowed.NodeNames)
	}
	for candidate := range candidates {
		// The filters are dear, and a quota may refuse thousands of nodes of one model.
		if name := candidate.Object.Name; name != a.First && (a.Skip == nil || !a.Skip(candidate)) && (!a.Quiet || a.Refuse(name) == "") && try(name) {
			return node, err
		}
	}
	if !a.Quiet {
		explain(failure, a, allowed, narrowers)
	}
	return "", failure
}

// explain adds the nodes that plugins refused to a failure that has those which filters refused.
func explain(failure *framework.FitError, a *Attempt, allowed *fwk.PreFilterResult, narrowers sets.Set[string]) {
	diagnosis := &failure.Diagnosis
	statuses := diagnosis.NodeToStatus
	absent := "node(s) didn't satisfy plugin(s) " + fmt.Sprint(sets.List(narrowers))
	if narrowers.Has(Name) && len(narrowers) == 1 {
		absent = reasonOutside
	} else if a.Pinned != "" {
		absent = reasonElsewhere
	}

	counts := map[string]int{}
	statuses.ForEachExplicitNode(func(_ string, status *fwk.Status) {
		for _, reason := range status.Reasons() {
			counts[reason]++
		}
	})
	left := failure.NumAllNodes - len(a.filtered)
	// The nodes' names matter only if some of them have been tried already, or left out.
	var refused map[string][]string
	if allowed.AllNodes() && a.First == "" {
		for reason, nodes := range a.ranking.Reasons() {
			counts[reason] += nodes
			left -= nodes
		}
	} else {
		refused = a.ranking.Refused()
	}
	for reason, names := range refused {
		for _, name := range names {
			if a.filtered.Has(name) || !allowed.AllNodes() && !allowed.NodeNames.Has(name) {
				continue
			}
			counts[reason]++
			left--
		}
	}
	if left > 0 {
		counts[absent] += left
	}
	a.refusals, diagnosis.PreFilterMsg = counts, summary(counts)
}

// summary lists the most common reasons first.
func summary(counts map[string]int) string {
	const mostReasons = 12
	reasons := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(reasons, func(a, b string) int { return counts[b] - counts[a] })
	var items []string
	for _, reason := range reasons[:min(len(reasons), mostReasons)] {
		format := "%d %s"
		if reason != "" && reason[0] >= '0' && reason[0] <= '9' {
			format = "%d node(s) with [%s]" // A count of nodes directly before a count of cards would be unreadable.
		}
		items = append(items, fmt.Sprintf(format, counts[reason], reason))
	}
	if more := len(reasons) - len(items); more > 0 {
		items = append(items, fmt.Sprintf("and %d other reasons", more))
	}
	return strings.Join(items, ", ")
}
