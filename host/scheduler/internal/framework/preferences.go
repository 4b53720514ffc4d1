package framework

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

func hasPreferences(pod *ledger.Pod) bool {
	if a := pod.Object.Spec.Affinity; a != nil {
		if a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
			return true
		}
	}
	return pod.Ordered || slices.ContainsFunc(pod.Object.Spec.TopologySpreadConstraints, IsSoft)
}

// IsSoft reports whether a constraint is only a preference.
func IsSoft(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.ScheduleAnyway
}

// cautiousPods is for how many pods all filters run on every node once the winner has failed one.
const cautiousPods = 100

// withPreferences is longWay, except that NodeResourcesFit looks only at the winner. It is the
// dearest filter, and seldom refuses a node that the plugins accept. If it does, the search is repeated in full.
func (f *Framework) withPreferences(ctx context.Context, a *Attempt) (string, error) {
	if f.cautious > 0 {
		f.cautious--
		return f.longWay(ctx, a, a.profile)
	}
	hasty := &withoutFit{Framework: a.profile}
	node, err := f.longWay(ctx, a, hasty)
	if !hasty.skips {
		return node, err
	}
	a.state.SetSkipFilterPlugins(hasty.skipped)
	if err == nil {
		info, unknown := f.snapshot.Get(node)
		if unknown == nil && a.profile.RunFilterPluginsWithNominatedPods(ctx, a.state, a.Pod.Object, info).IsSuccess() {
			return node, nil
		}
		f.cautious = cautiousPods
	}
	return f.longWay(ctx, a, hasty)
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
	if status.IsSuccess() && attemptIn(state).ranking.AcceptsAny() {
		f.skips, f.skipped, f.allowed, f.narrowers = true, state.GetSkipFilterPlugins(), allowed, narrowers.Clone()
		state.SetSkipFilterPlugins(f.skipped.Union(sets.New(pluginnames.NodeResourcesFit)))
	}
	return allowed, status, narrowers
}
