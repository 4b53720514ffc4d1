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
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/internal/hami"
)

// Name takes DefaultPreemption's place in a profile.
const Name = "InlayPreemption"

// A Plugin serves one profile.
type Plugin struct {
	*defaultpreemption.DefaultPreemption
	vendors hami.Vendors
	ledger  *ledger.Ledger
	ranker  *rank.Ranker
	handle  fwk.Handle
}

// New takes DefaultPreemption's arguments.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle, vendors hami.Vendors, ledger *ledger.Ledger, ranker *rank.Ranker) (*Plugin, error) {
	upstream, err := defaultpreemption.New(ctx, args, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	p := &Plugin{DefaultPreemption: upstream, vendors: vendors, ledger: ledger, ranker: ranker, handle: handle}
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
	if p.roomIsComing(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: a pod has just ended, which may be enough.")
	}
	return p.DefaultPreemption.PostFilter(ctx, state, pod, statuses)
}

// roomIsComing reports whether the pod may have been refused only because the plugins were shown pods that are
// already gone, such as its own victims. Evicting others would be in vain, and the waker is about to retry it.
func (p *Plugin) roomIsComing(object *corev1.Pod) bool {
	pod, _ := ledger.Describe(p.vendors, object) // A malformed pod fits nowhere either way.
	pods := p.handle.SharedInformerFactory().Core().V1().Pods().Lister()
	gone := func(held *ledger.Pod) bool {
		cached, err := pods.Pods(held.Object.Namespace).Get(held.Object.Name)
		return err != nil || cached.UID != held.Object.UID
	}
	return slices.ContainsFunc(p.ranker.Nodes(), func(node *ledger.Node) bool {
		return slices.ContainsFunc(node.Pods, gone) && node.Without(gone).MayFit(pod)
	})
}

// PreEnqueue holds a pod back while its victims are being evicted. Upstream lets it go on at the next deletion,
// which never comes if the victims have gone by themselves, so a held pod is offered again shortly.
func (p *Plugin) PreEnqueue(ctx context.Context, pod *corev1.Pod) *fwk.Status {
	const again = 100 * time.Millisecond
	status := p.DefaultPreemption.PreEnqueue(ctx, pod)
	if !status.IsSuccess() {
		time.AfterFunc(again, func() { p.handle.Activate(klog.FromContext(ctx), map[string]*corev1.Pod{pod.Name: pod}) })
	}
	return status
}

// SelectVictimsOnNode implements preemption.Interface.
func (p *Plugin) SelectVictimsOnNode(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo,
	candidates []*preemption.DomainVictim, pdbs []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	node := p.ranker.Node(info.Node().Name)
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
