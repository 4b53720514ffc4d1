package framework

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
)

// An UpstreamAttempt is the host's part for a pod that goes through upstream's cycle.
type UpstreamAttempt struct {
	*Attempt
	// Reserve holds the pod's cards. Upstream reserves its groups on trial, takes that back, and reserves them again.
	Reserve   func(node string) (refusal string, err error)
	Unreserve func(trial bool)
	// Bind is called in the background.
	Bind func(context.Context) error
}

// A plugin puts the Wasm plugins' answers among upstream's filters and scores.
type plugin struct{ f *Framework }

var (
	_ fwk.PreFilterPlugin   = plugin{}
	_ fwk.FilterPlugin      = plugin{}
	_ fwk.ScorePlugin       = plugin{}
	_ fwk.ReservePlugin     = plugin{}
	_ fwk.BindPlugin        = plugin{}
	_ fwk.EnqueueExtensions = plugin{}
)

func (plugin) Name() string { return Name }

func (p plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a, status := p.f.attemptFor(ctx, state, pod)
	if a != nil && a.Nodes != nil {
		return &fwk.PreFilterResult{NodeNames: a.Nodes}, nil
	}
	return nil, status
}

// attemptFor begins the attempt of a pod in upstream's cycle, unless it has begun. It returns nil if that fails.
func (f *Framework) attemptFor(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) (*Attempt, *fwk.Status) {
	if a := attemptIn(state); a != nil {
		return a, nil
	}
	a, refusal, err := f.host.Admit(ctx, pod)
	if a == nil {
		return nil, statusOf(refusal, err)
	}
	state.Write(stateKey, a.Attempt)
	a.upstream, f.current = a, a.Attempt
	if a.ranking, err = f.Ranker.Rank(a.Query); err != nil {
		return nil, fwk.AsStatus(err)
	}
	return a.Attempt, nil
}

func statusOf(refusal string, err error) *fwk.Status {
	if err == nil && refusal != "" {
		return fwk.NewStatus(fwk.Unschedulable, refusal)
	}
	return fwk.AsStatus(err)
}

func (plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (p plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	a := attemptIn(state)
	if a == nil {
		return fwk.NewStatus(fwk.Unschedulable, "the pod was not admitted")
	}
	verdict, err := p.f.judge(a, info.Node().Name)
	return statusOf(verdict.Reason, err)
}

// Score is in thousandths of a point until NormalizeScore.
func (p plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	verdict, err := p.f.judge(attemptIn(state), info.Node().Name)
	return affinity.Thousandths(verdict.Score), fwk.AsStatus(err)
}

func (p plugin) ScoreExtensions() fwk.ScoreExtensions { return p }

// NormalizeScore stretches the scores over the framework's range.
func (plugin) NormalizeScore(_ context.Context, _ fwk.CycleState, _ *corev1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	if len(scores) == 0 {
		return nil
	}
	low, high := scores[0].Score, scores[0].Score
	for _, s := range scores {
		low, high = min(low, s.Score), max(high, s.Score)
	}
	for i := range scores {
		scores[i].Score = affinity.Stretch(scores[i].Score, low, high)
	}
	return nil
}

func (plugin) Reserve(_ context.Context, state fwk.CycleState, _ *corev1.Pod, node string) *fwk.Status {
	if a := attemptIn(state).upstream; a != nil {
		return statusOf(a.Reserve(node))
	}
	return nil
}

func (plugin) Unreserve(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) {
	if a := attemptIn(state).upstream; a != nil {
		a.Unreserve(state.IsPodGroupSchedulingCycle())
	}
}

func (plugin) Bind(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) *fwk.Status {
	return fwk.AsStatus(attemptIn(state).upstream.Bind(ctx))
}

// EventsToRegister leaves out changes to room and quotas, which RetryUpstream announces once they have been applied.
func (plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodLabel}}}, nil
}
