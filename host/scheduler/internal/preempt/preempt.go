// Package preempt is upstream's preemption with a choice of victims that knows about cards.
//
// Upstream takes every evictable pod off a node and puts them back in order of importance while the preemptor
// still fits. That never evicts in vain, but where room is split into cards it can evict four pods from one card
// when one from another would do. So the same procedure is run again on the tenants of each promising set of
// cards, and the cheapest result wins. PDBs, eviction and nomination stay upstream's.
package preempt

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/hami"
)

// Name takes DefaultPreemption's place in a profile.
const Name = "InlayPreemption"

// A Plugin serves one profile.
type Plugin struct {
	*defaultpreemption.DefaultPreemption
	vendors hami.Vendors
	ledger  *ledger.Ledger
}

// New takes DefaultPreemption's arguments.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle, vendors hami.Vendors, ledger *ledger.Ledger) (*Plugin, error) {
	upstream, err := defaultpreemption.New(ctx, args, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	p := &Plugin{DefaultPreemption: upstream, vendors: vendors, ledger: ledger}
	upstream.Evaluator = preemption.NewEvaluator(Name, handle, p, upstream.Executor)
	return p, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PostFilter returns at once where there is nobody to evict, since trying costs a pass over every node.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if pod.Status.NominatedNodeName == "" && !p.ledger.HasPodBelow(corev1helpers.PodPriority(pod)) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: no pod has a lower priority.")
	}
	return p.DefaultPreemption.PostFilter(ctx, state, pod, statuses)
}

// SelectVictimsOnNode implements preemption.Interface.
func (p *Plugin) SelectVictimsOnNode(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo,
	candidates []*preemption.DomainVictim, pdbs []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	node := p.ledger.Node(info.Node().Name)
	wants, _ := ledger.Describe(p.vendors, pod) // A malformed pod is refused before preemption.
	upstream := *p.DefaultPreemption
	upstream.MoreImportantVictim = moreImportant(node)
	choose := func(among []*preemption.DomainVictim) (*extenderv1.Victims, *fwk.Status) {
		pods, violations, status := upstream.SelectVictimsOnNode(ctx, state.Clone(), pod, info.Snapshot(), among, pdbs)
		return &extenderv1.Victims{Pods: pods, NumPDBViolations: int64(violations)}, status
	}

	best, status := choose(candidates)
	if !status.IsSuccess() {
		return nil, 0, status
	}
	if node != nil {
		for _, tenants := range tenantSets(node, wants, candidates) {
			other, status := choose(tenants)
			if status.IsSuccess() && len(other.Pods) > 0 && slices.Compare(cost(other), cost(best)) < 0 {
				best = other
			}
		}
	}
	return best.Pods, int(best.NumPDBViolations), nil
}

// OrderedScoreFuncs compares nodes as their victims were compared.
func (*Plugin) OrderedScoreFuncs(_ context.Context, victims map[string]*extenderv1.Victims) []func(string) int64 {
	costs := make(map[string][]int64, len(victims))
	for node, v := range victims {
		costs[node] = cost(v)
	}
	funcs := make([]func(string) int64, len(cost(&extenderv1.Victims{})))
	for i := range funcs {
		funcs[i] = func(node string) int64 { return -costs[node][i] }
	}
	return funcs
}
