package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

func hasPreferences(pod *corev1.Pod) bool {
	if a := pod.Spec.Affinity; a != nil {
		if a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
			return true
		}
	}
	// A claim may list devices in order of preference.
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, IsSoft)
}

// IsSoft reports whether a constraint is only a preference.
func IsSoft(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.ScheduleAnyway
}

// cautiousPods is for how many pods all filters run on every node once the winner has failed one.
const cautiousPods = 100

// withPreferences is upstream's way of choosing a node, except that NodeResourcesFit looks only at the winner. It is the
// dearest filter, and seldom refuses a node that the plugins accept. If it does, the search is repeated in full.
func (p *Plugin) withPreferences(ctx context.Context, original SchedulePod, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
	if p.cautious.Add(-1) >= 0 {
		return original(ctx, profile, state, info)
	}
	p.cautious.Store(0)
	hasty := &withoutFit{Framework: profile}
	result, err := original(ctx, hasty, state, info)
	if !hasty.skips {
		return result, err
	}
	state.SetSkipFilterPlugins(hasty.skipped)
	if err == nil {
		node, unknown := profile.SnapshotSharedLister().NodeInfos().Get(result.SuggestedHost)
		if unknown == nil && profile.RunFilterPluginsWithNominatedPods(ctx, state, info.Pod, node).IsSuccess() {
			return result, nil
		}
		p.cautious.Store(cautiousPods)
	}
	return original(ctx, hasty, state, info)
}

// withoutFit runs the pre-filters once, and then has NodeResourcesFit skipped if the plugins accept any node.
type withoutFit struct {
	framework.Framework
	skips bool
	// These are as the pre-filters left them.
	skipped, narrowers sets.Set[string]
	allowed            *fwk.PreFilterResult
}

func (f *withoutFit) RunPreFilterPlugins(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string]) {
	if f.skips {
		return f.allowed, nil, f.narrowers
	}
	allowed, status, narrowers := f.Framework.RunPreFilterPlugins(ctx, state, pod)
	if c, err := cycleOf(state); status.IsSuccess() && err == nil && c.ranking.AcceptsAny() {
		f.skips, f.skipped, f.allowed, f.narrowers = true, state.GetSkipFilterPlugins(), allowed, narrowers.Clone()
		state.SetSkipFilterPlugins(f.skipped.Union(sets.New(pluginnames.NodeResourcesFit)))
	}
	return allowed, status, narrowers
}
