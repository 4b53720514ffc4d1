// Package plugin makes Inlay a plugin of the scheduling framework. That alone schedules correctly; the short
// cut in shortcut.go only gets to the same kind of answer sooner.
package plugin

import (
	"context"
	"errors"
	"maps"
	"math"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/resquota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/wake"
	"github.com/inlay-scheduler/inlay/internal/explanation"
	"github.com/inlay-scheduler/inlay/internal/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Inlay"

// A Plugin serves all profiles.
type Plugin struct {
	Vendors  hami.Vendors
	Ledger   *ledger.Ledger
	Ranker   *rank.Ranker
	Quotas   *resquota.Checker
	Books    *quota.Books
	Waker    *wake.Waker
	HandOver *bind.HandOver
	Events   Events
	// Nominator is the scheduling queue.
	Nominator fwk.PodNominator
	// Kept returns, by node, the members of groups for which room is kept from a pod.
	Kept func(*corev1.Pod) map[string][]*ledger.Pod

	// latest is the attempt that began last. The failure handler is given no cycle state to find it in.
	latest atomic.Pointer[attempt]
	// cautious counts down from cautiousPods.
	cautious atomic.Int32
}

var (
	_ fwk.PreFilterPlugin   = (*Plugin)(nil)
	_ fwk.FilterPlugin      = (*Plugin)(nil)
	_ fwk.ScorePlugin       = (*Plugin)(nil)
	_ fwk.ReservePlugin     = (*Plugin)(nil)
	_ fwk.BindPlugin        = (*Plugin)(nil)
	_ fwk.EnqueueExtensions = (*Plugin)(nil)
)

// An attempt is what one scheduling cycle knows of its pod.
type attempt struct {
	role     Role
	pod      *ledger.Pod
	seen     wake.Ticket
	limited  bool
	budgets  []*abi.Budget
	standing *quota.Standing
	query    *rank.Query
	ranking  rank.Ranking
	// refused returns the ranking's refusals, and reasons only counts them. They are nil if there is no ranking.
	refused func() map[string][]string
	reasons func() map[string]int

	// filtered holds the nodes that are known to have failed a filter.
	filtered sets.Set[string]

	// Set by Reserve.
	held     *ledger.Pod
	node     *corev1.Node
	decision *explanation.Decision
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PreFilter ranks all nodes in one go, so that Filter and Score find their answers cached.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, object *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a, dry := &attempt{role: p.roleOf(state, object)}, dryRunIn(state)
	if a.role.Trial {
		dry = &dryRun{}
	}
	state.Write(stateKey, &cycle{attempt: a})
	if dry == nil {
		a.seen = p.Waker.Begin(object.UID)
		p.latest.Store(nil)
	}
	var err error
	if a.pod, err = ledger.Describe(p.Vendors, object); err != nil {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	if dry == nil {
		p.latest.Store(a)
		if _, absent := state.Read(repeatKey); absent != nil {
			p.Ranker.Arrive(a.pod)
		}
	}
	var refusal string
	a.budgets, refusal = p.Quotas.Check(a.pod)
	if a.limited = refusal != "" || len(a.budgets) > 0; refusal != "" {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, refusal)
	}
	if dry != nil {
		a.standing = dry.standing
	} else if a.role.Launch == nil {
		a.standing, err = p.Books.Admit(ctx, object)
	}
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	state.Write(quota.StateKey, a.standing)
	if a.standing != nil {
		a.role.Owed = a.standing.Owed()
	}
	if !a.role.Trial {
		p.Ranker.Sync(p.Ledger.Changes())
	}
	var allowed *fwk.PreFilterResult
	if a.role.Nodes != nil {
		allowed = &fwk.PreFilterResult{NodeNames: a.role.Nodes}
	}
	if a.query = rank.NewQuery(a.pod, a.budgets); a.standing.Refused() {
		return nil, fwk.NewStatus(fwk.Unschedulable, a.standing.Reason)
	}
	if a.ranking, err = p.Ranker.Rank(a.query); err != nil {
		return nil, fwk.AsStatus(err)
	}
	a.refused, a.reasons = sync.OnceValue(a.ranking.Refused), sync.OnceValue(a.ranking.Reasons)
	return allowed, nil
}

// Filter applies the plugins' refusals, to a what-if if pods have been added to the node or removed from it.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	verdict, err := p.judge(state, info)
	if err == nil && verdict.Reason != "" {
		return fwk.NewStatus(fwk.Unschedulable, verdict.Reason)
	}
	return fwk.AsStatus(err)
}

func (p *Plugin) judge(state fwk.CycleState, info fwk.NodeInfo) (rank.Verdict, error) {
	c, err := cycleOf(state)
	if err != nil {
		return rank.Verdict{}, err
	}
	name := info.Node().Name
	node, refusal := p.suppose(c, name)
	if refusal != "" {
		return rank.Verdict{Reason: refusal}, nil
	}
	if verdict, err := p.Ranker.Judge(c.query, node); err != nil || verdict.Reason != "" || c.standing == nil || c.standing.Reason == "" {
		return verdict, err
	} else if refusal, err = p.Books.RefusalOn(c.standing, name, c.gone()); err != nil || refusal == "" {
		return verdict, err
	}
	return rank.Verdict{Reason: refusal, Refuser: "quota"}, nil
}

// LacksCards reports whether the device plugin refuses a node, with the pods that are nominated to it.
func (p *Plugin) LacksCards(state fwk.CycleState, name string) bool {
	c, err := cycleOf(state)
	if err != nil || len(c.pod.Requests) == 0 {
		return false
	}
	node, refusal := p.suppose(p.withNominated(c, name, math.MinInt32), name)
	if refusal != "" {
		return true
	}
	verdict, err := p.Ranker.Judge(c.query, node)
	return err == nil && verdict.Cards
}

// Score is in thousandths of a point until NormalizeScore.
func (p *Plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	verdict, err := p.judge(state, info)
	return int64(verdict.Score * 1000), fwk.AsStatus(err)
}

// ScoreExtensions implements fwk.ScorePlugin.
func (p *Plugin) ScoreExtensions() fwk.ScoreExtensions { return p }

// NormalizeScore stretches the scores over the framework's range.
func (*Plugin) NormalizeScore(_ context.Context, _ fwk.CycleState, _ *corev1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	if len(scores) == 0 {
		return nil
	}
	low, high := scores[0].Score, scores[0].Score
	for _, s := range scores {
		low, high = min(low, s.Score), max(high, s.Score)
	}
	for i := range scores {
		scores[i].Score = (scores[i].Score - low) * fwk.MaxScore / max(high-low, 1)
	}
	return nil
}

// Assign has the device plugin name cards on a node that has passed the filters, and returns the node as it was shown.
func (p *Plugin) Assign(state fwk.CycleState, name string) (*ledger.Node, rank.Assignment, error) {
	c, err := cycleOf(state)
	if err != nil {
		return nil, rank.Assignment{}, err
	}
	// Cards that are kept for nominated pods must be avoided here as they were in Filter.
	node, refusal := p.suppose(p.withNominated(c, name, c.pod.Priority), name)
	if refusal != "" {
		return nil, rank.Assignment{Reason: refusal}, nil
	}
	assignment, err := p.Ranker.Assign(c.query, node)
	return node, assignment, err
}

// Reserve has the device plugin name cards, and the ledger verify and hold them.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, object *corev1.Pod, name string) *fwk.Status {
	c, err := cycleOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	// Upstream reserves the pods of its own groups on trial, takes that back, and reserves them again.
	again := c.held != nil
	if again {
		p.Ranker.Sync(p.Ledger.Changes())
	}
	node, assignment, err := p.Assign(state, name)
	if err != nil {
		return fwk.AsStatus(err)
	}
	refusal := assignment.Reason
	if launch := c.role.Launch; refusal == "" && launch != nil && !launch.covers(assignment.Pod.CostOn(node)) {
		refusal = reasonDearer
	}
	if refusal == "" && c.standing != nil {
		if refusal, err = p.Books.Confirm(c.standing, name, assignment.Pod.CostOn(node)); err != nil {
			return fwk.AsStatus(err)
		}
	}
	if refusal != "" {
		return fwk.NewStatus(fwk.Unschedulable, refusal)
	}
	if !again {
		c.ranking.Decided(name, assignment.Positions)
		c.decision = c.top(name)
	}
	if c.held, err = p.Ledger.Reserve(c.pod, node, assignment.Positions); err != nil {
		return fwk.AsStatus(err)
	}
	p.Books.Follow(object.UID)
	c.node = node.Object
	p.Waker.Done(object.UID)
	p.nominationEnded(object)
	if !again {
		p.Events.chosen(c.attempt, name)
	}
	return nil
}

func (a *attempt) filter(node string) {
	if a.filtered == nil {
		a.filtered = sets.New[string]()
	}
	a.filtered.Insert(node)
}

func (a *attempt) top(node string) *explanation.Decision {
	const runnersUp = 2
	return a.ranking.Top(node, runnersUp, a.filtered.Has)
}

// nominationEnded wakes the pods that were kept off a node for this one's sake.
func (p *Plugin) nominationEnded(pod *corev1.Pod) {
	if node := pod.Status.NominatedNodeName; node != "" {
		p.Waker.Freed(wake.Place{Node: node})
	}
}

// Unreserve implements fwk.ReservePlugin.
func (p *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	// Were a trial's end announced, groups that do not fit would wake each other for ever.
	if state.IsPodGroupSchedulingCycle() {
		p.Ledger.Withdraw(pod.UID)
	} else {
		p.Ledger.Unreserve(pod.UID)
	}
	p.Books.Follow(pod.UID)
}

// Bind writes the pod's node and cards at once.
func (p *Plugin) Bind(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) *fwk.Status {
	c, err := cycleOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if c.held == nil {
		return fwk.AsStatus(errors.New("no cards were reserved; enable " + Name + " at every extension point"))
	}
	annotations, launch := c.decision.Annotation(), c.role.Launch
	if launch != nil {
		own := annotations
		if annotations, err = launch.Await(ctx); err != nil {
			return fwk.AsStatus(err)
		}
		maps.Copy(annotations, own)
	}
	if err = p.HandOver.Bind(ctx, c.held, c.node, annotations); err == nil && launch != nil {
		launch.Bound()
	}
	p.Events.bound(c.held, c.node.Name, err)
	return fwk.AsStatus(err)
}
