package framework

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
)

// mostSurprises is how many of the index's choices upstream's other filters may refuse. Each costs a pass over all nodes.
const mostSurprises = 16

// A quickSearch has the index choose a node, and only that one put to upstream's other filters. It gives no reasons.
type quickSearch struct {
	*Framework
	*Attempt
	ctx     context.Context
	rules   *affinity.Rules
	allowed *fwk.PreFilterResult
	// passed holds the nodes that have.
	passed []string
	// unsure is set once only upstream can tell.
	unsure bool
}

// quickly returns "" unless it has found the node. With none, it also reports whether there is certainly none.
func (f *Framework) quickly(ctx context.Context, a *Attempt, rules *affinity.Rules) (node string, certain bool) {
	s := quickSearch{Framework: f, Attempt: a, ctx: ctx, rules: rules}
	if a.Skip != nil || !s.preFilter() {
		return "", false
	}
	if a.First != "" && s.passes(a.First) {
		return a.First, true
	} else if a.Only || s.unsure {
		return "", !s.unsure
	}
	if rules.Indifferent() && s.allowed.AllNodes() {
		best := a.ranking.Best()
		if best == nil {
			return "", true
		} else if s.passes(best.Object.Name) {
			return best.Object.Name, true
		}
	}
	return s.choose()
}

// preFilter runs all of upstream's but those that the index stands for. It reports whether they have passed the pod.
func (s *quickSearch) preFilter() bool {
	pod, skipped, started := s.Pod.Object(), sets.New(names.InterPodAffinity, names.PodTopologySpread), time.Now()
	// Only these read the snapshot, which can take a pass over all nodes to update.
	byDefault := s.profile.spreadsAll && len(pod.Spec.TopologySpreadConstraints) == 0
	if (byDefault || hasVolumes(pod)) && s.refresh(s.ctx) != nil {
		return false
	}
	if byDefault {
		skipped.Delete(names.PodTopologySpread)
	}
	nodes, _ := s.snapshot.List() // It does not fail.
	shape := s.cache.shapes.of(pod)
	for _, plugin := range s.profile.preFilters {
		if skipped.Has(plugin.Name()) {
			continue
		}
		if plugin.Name() == names.NodeResourcesFit && shape != nil && shape.fit != nil {
			s.state.Write(fitKey, shape.fit)
			continue
		}
		allowed, status := plugin.PreFilter(s.ctx, s.state, pod, nodes)
		switch {
		case status.IsSkip():
			skipped.Insert(plugin.Name())
		case status.IsSuccess():
			s.allowed = s.allowed.Merge(allowed)
		default:
			return false
		}
	}
	if shape != nil && shape.fit == nil {
		shape.fit, _ = s.state.Read(fitKey) // It stays nil if the filter is off.
	}
	s.state.SetSkipFilterPlugins(skipped)
	metrics.FrameworkExtensionPointDuration.WithLabelValues(metrics.PreFilter, fwk.Success.String(), s.profile.ProfileName()).Observe(metrics.SinceInSeconds(started))
	return true
}

func (s *quickSearch) passes(name string) bool {
	if slices.Contains(s.passed, name) {
		return true
	}
	if s.filtered.Has(name) || !s.allowed.AllNodes() && !s.allowed.NodeNames.Has(name) || s.rules.Forbids(name) {
		return false
	}
	info, unknown := s.cache.GetNode(name)
	if unknown != nil || info.Node() == nil {
		return false
	}
	status := s.profile.RunFilterPluginsWithNominatedPods(s.ctx, s.state, s.Pod.Object(), info)
	switch {
	case status.IsRejected():
		s.filter(name)
		return false
	// The index does not have the pods for which the node is kept.
	case !status.IsSuccess() || slices.ContainsFunc(s.profile.NominatedPodsForNode(name), func(kept fwk.PodInfo) bool {
		return s.rules.HasRequired() || len(kept.GetRequiredAntiAffinityTerms()) > 0
	}):
		s.unsure = true
		return false
	}
	s.passed = append(s.passed, name)
	return true
}

func (s *quickSearch) choose() (node string, certain bool) {
	var among sets.Set[string]
	if !s.allowed.AllNodes() {
		among = s.allowed.NodeNames
	}
	nodes, totals := s.Ranker.Nodes(), s.ranking.Totals(among)
	for surprises := 0; surprises <= mostSurprises && !s.unsure; surprises++ {
		positions := s.rules.Choose(totals)
		if positions == nil {
			return "", true
		}
		k := slices.IndexFunc(positions, func(i int) bool { return !s.passes(nodes[i].Object.Name) })
		if k < 0 {
			return nodes[positions[0]].Object.Name, true
		}
		totals[positions[k]] = math.Inf(-1)
		// A quota refuses all nodes of a model.
		if s.Refuse(nodes[positions[k]].Object.Name) == "" {
			continue
		}
		for i, node := range nodes {
			if s.Refuse(node.Object.Name) != "" {
				totals[i] = math.Inf(-1)
			}
		}
	}
	return "", false
}

func hasVolumes(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}
