package plugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
)

// SchedulePod is the type of scheduler.Scheduler's field of that name.
type SchedulePod func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (scheduler.ScheduleResult, error)

// ShortCut wraps upstream's way of choosing a node. Instead of filtering and scoring a sample of nodes, it goes
// down the plugins' ranking of all nodes and takes the first that passes the filters. Only the profiles named
// in eligible use it, and only for pods without soft preferences, which need upstream's scores.
func (p *Plugin) ShortCut(original SchedulePod, eligible sets.Set[string]) SchedulePod {
	return func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if info.Attempts > 1 {
			state.Write(repeatKey, &cycle{})
		}
		if !eligible.Has(profile.ProfileName()) || state.IsPodGroupSchedulingCycle() {
			return original(ctx, profile, state, info)
		}
		if hasPreferences(info.Pod) {
			return p.withPreferences(ctx, original, profile, state, info)
		}
		return p.schedule(ctx, profile, state, info.Pod)
	}
}

func (p *Plugin) schedule(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *corev1.Pod) (result scheduler.ScheduleResult, err error) {
	nodes := profile.SnapshotSharedLister().NodeInfos()
	all, err := nodes.List()
	if err != nil {
		return result, err
	}
	if len(all) == 0 {
		return result, scheduler.ErrNoNodesAvailable
	}
	allowed, status, narrowers := profile.RunPreFilterPlugins(ctx, state, pod)
	if !status.IsSuccess() && !status.IsRejected() {
		return result, status.AsError()
	}
	failure := &framework.FitError{Pod: pod, NumAllNodes: len(all), Diagnosis: framework.Diagnosis{
		NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: narrowers.Clone(),
	}}
	diagnosis := &failure.Diagnosis
	if status.IsRejected() {
		diagnosis.NodeToStatus.SetAbsentNodesStatus(status)
		diagnosis.PreFilterMsg = status.Message()
		diagnosis.AddPluginStatus(status)
		return result, failure
	}
	c, err := cycleOf(state)
	if err != nil {
		return result, err
	}

	// try returns true once the search is over.
	try := func(name string) bool {
		info, unknown := nodes.Get(name)
		if unknown != nil {
			// The ledger is ahead of the framework. This plugin has no event for that, but NodeResourcesFit has.
			diagnosis.AddPluginStatus(fwk.NewStatus(fwk.Unschedulable).WithPlugin(pluginnames.NodeResourcesFit))
			return false
		}
		if !allowed.AllNodes() && !allowed.NodeNames.Has(name) {
			return false
		}
		status := profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, info)
		if status.IsRejected() {
			diagnosis.NodeToStatus.Set(name, status)
			diagnosis.AddPluginStatus(status)
			return false
		}
		diagnosis.NodeToStatus.ForEachExplicitNode(func(name string, _ *fwk.Status) { c.filter(name) })
		result = scheduler.ScheduleResult{SuggestedHost: name, EvaluatedNodes: diagnosis.NodeToStatus.Len() + 1, FeasibleNodes: 1}
		err = status.AsError()
		return true
	}
	nominated := pod.Status.NominatedNodeName
	if nominated != "" && try(nominated) {
		return result, err
	}
	for node := range c.ranking.Accepted() {
		if name := node.Object.Name; name != nominated && try(name) {
			return result, err
		}
	}
	if p.Events.wanted(c.pod) {
		c.refused() // By the time of the events, preemption may have ranked other pods.
	}
	explain(failure, c.attempt, allowed, narrowers)
	return result, failure
}

// explain adds the nodes that plugins refused to a failure that has those which filters refused.
func explain(failure *framework.FitError, a *attempt, allowed *fwk.PreFilterResult, narrowers sets.Set[string]) {
	diagnosis := &failure.Diagnosis
	statuses := diagnosis.NodeToStatus
	// Whatever the plugins said, the ledger may have been behind the framework.
	status := fwk.NewStatus(fwk.Unschedulable).WithPlugin(Name)
	absent := "node(s) didn't satisfy plugin(s) " + fmt.Sprint(sets.List(narrowers))
	if narrowers.Has(Name) && len(narrowers) == 1 {
		absent = reasonOutside
	}
	diagnosis.AddPluginStatus(status)

	tried := sets.New[string]()
	counts := map[string]int{}
	statuses.ForEachExplicitNode(func(name string, status *fwk.Status) {
		tried.Insert(name)
		for _, reason := range status.Reasons() {
			counts[reason]++
		}
	})
	left := failure.NumAllNodes - len(tried)
	// The nodes' names matter only if some of them have been tried already, or left out.
	var refused map[string][]string
	if allowed.AllNodes() && failure.Pod.Status.NominatedNodeName == "" {
		for reason, nodes := range a.reasons() {
			counts[reason] += nodes
			left -= nodes
		}
	} else {
		refused = a.refused()
	}
	for reason, names := range refused {
		for _, name := range names {
			if tried.Has(name) || !allowed.AllNodes() && !allowed.NodeNames.Has(name) {
				continue
			}
			counts[reason]++
			left--
			if !allowed.AllNodes() {
				statuses.Set(name, status)
			}
		}
	}
	// Preemption considers the nodes whose status is Unschedulable. Listing thousands one by one would be slow.
	if allowed.AllNodes() {
		statuses.SetAbsentNodesStatus(status)
		absent = rank.ReasonUnknownNode
	}
	if left > 0 {
		counts[absent] += left
	}
	diagnosis.PreFilterMsg = summary(counts)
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
