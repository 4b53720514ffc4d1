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
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/internal/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Name takes DefaultPreemption's place in a profile.
const Name = "InlayPreemption"

// Parts are what preemption shares with the framework plugin.
type Parts struct {
	Vendors hami.Vendors
	Ledger  *ledger.Ledger
	Ranker  *rank.Ranker
	Books   *quota.Books
	// LacksCards reports whether the device plugin refuses a node.
	LacksCards func(state fwk.CycleState, node string) bool
	// Companions returns the placed pods of a pod's group, in a stable order, or nil.
	Companions func(*corev1.Pod) []*corev1.Pod
}

// A Plugin serves one profile.
type Plugin struct {
	*defaultpreemption.DefaultPreemption
	Parts
	// lifetime outlasts the scheduling cycle in which an eviction begins.
	lifetime context.Context
	handle   fwk.Handle
}

// New takes DefaultPreemption's arguments.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle, parts Parts) (*Plugin, error) {
	upstream, err := defaultpreemption.New(ctx, args, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	upstream.Evaluator.PluginName = Name
	return &Plugin{DefaultPreemption: upstream, Parts: parts, lifetime: ctx, handle: handle}, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PostFilter first takes back what the pod's quota has lent, and then preempts within the quota. It returns at once
// where there is nobody to evict, since trying costs a pass over every node.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	standing := quota.StandingIn(state)
	step, note := p.Books.NextStep(standing)
	lower := p.Ledger.HasPodBelow(corev1helpers.PodPriority(pod)) && p.Books.MayPreempt(standing)
	switch {
	case step == quota.Hold:
		return nil, fwk.NewStatus(fwk.Unschedulable, "reclaim: "+note+".")
	case step == quota.Nothing && !lower && pod.Status.NominatedNodeName == "":
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: no pod has a lower priority"+where(standing)+".")
	case !standing.Refused() && p.roomIsComing(pod) || p.Books.Outdated(standing):
		return nil, fwk.NewStatus(fwk.Unschedulable, "preemption: a pod has just ended, which may be enough.")
	}
	if step == quota.Search {
		node, outcome, err := p.search(pod, standing, abi.Purpose_PURPOSE_RECLAIM).reclaim(ctx, state, statuses)
		if err != nil {
			return nil, fwk.AsStatus(err)
		}
		if note = "reclaim: " + outcome + ". "; node != "" {
			return framework.NewPostFilterResultWithNominatedNode(node), fwk.NewStatus(fwk.Success, note)
		}
		if !lower {
			return framework.NewPostFilterResultWithNominatedNode(""), fwk.NewStatus(fwk.Unschedulable, note)
		}
	}
	result, status := p.search(pod, standing, abi.Purpose_PURPOSE_PREEMPT).PostFilter(ctx, state, pod, statuses)
	if note != "" {
		status = fwk.NewStatus(status.Code(), note+status.Message())
	}
	return result, status
}

func where(standing *quota.Standing) string {
	if standing.Named() {
		return " in its quota"
	}
	return ""
}

// roomIsComing reports whether the pod may have been refused only because the plugins were shown pods that are
// already gone, such as its own victims. Evicting others would be in vain, and the waker is about to retry it.
func (p *Plugin) roomIsComing(object *corev1.Pod) bool {
	pod, _ := ledger.Describe(p.Vendors, object) // A malformed pod fits nowhere either way.
	pods := p.handle.SharedInformerFactory().Core().V1().Pods().Lister()
	gone := func(held *ledger.Pod) bool {
		cached, err := pods.Pods(held.Object.Namespace).Get(held.Object.Name)
		return err != nil || cached.UID != held.Object.UID
	}
	return slices.ContainsFunc(p.Ranker.Nodes(), func(node *ledger.Node) bool {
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
