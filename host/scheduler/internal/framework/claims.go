package framework

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

const reasonElsewhere = "node(s) did not have the cards that its claim was given"

// AllocatorFeatures returns what the feature gates let an allocator use.
func AllocatorFeatures() structured.Features {
	return dynamicresources.AllocatorFeatures(feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
}

// A claimsPlugin is upstream's DynamicResources, kept from the claims and resources whose cards Inlay allocates itself.
type claimsPlugin struct {
	*dynamicresources.DynamicResources
	f *Framework
	// classes is nil if none may serve a resource.
	classes fwk.DeviceClassResolver
}

func (f *Framework) newClaimsPlugin(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args := argsOf(f.Config, handle.ProfileName(), &config.DynamicResourcesArgs{})
	gates := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	upstream, err := dynamicresources.New(ctx, args, claimsHandle{handle, f}, gates)
	if err != nil {
		return nil, err
	}
	p := claimsPlugin{DynamicResources: upstream.(*dynamicresources.DynamicResources), f: f}
	if gates.EnableDRAExtendedResource {
		p.classes = handle.SharedDRAManager().DeviceClassResolver()
	}
	return p, nil
}

func (claimsPlugin) Name() string { return ClaimsName }

// PreEnqueue leaves it to the host to say which claim one of its pods lacks.
func (p claimsPlugin) PreEnqueue(ctx context.Context, pod *corev1.Pod) *fwk.Status {
	if p.f.Owns(pod) {
		return nil
	}
	return p.DynamicResources.PreEnqueue(ctx, pod)
}

// unclaiming stands for any pod that asks nothing of DRA.
var unclaiming = &corev1.Pod{}

func (p claimsPlugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a, status := p.f.attemptFor(ctx, state, pod)
	if a == nil {
		return nil, status
	}
	pod = a.Pod.Rest()
	if !p.mapsAny(pod) && pod.Spec.SchedulingGroup == nil {
		// Upstream would add up its requests to find that out.
		pod = unclaiming
	} else if a.Pod.Served {
		pod = withoutCards(pod, a.Pod)
	}
	result, status := p.DynamicResources.PreFilter(ctx, state, pod, nodes)
	if a.Pinned != "" && (status.IsSuccess() || status.IsSkip()) {
		// The framework ignores the result of a plugin that skips.
		return &fwk.PreFilterResult{NodeNames: sets.New(a.Pinned)}, nil
	}
	return result, status
}

// mapsAny reports whether a pod has a claim, or may ask for a resource that a DeviceClass serves.
func (p claimsPlugin) mapsAny(pod *corev1.Pod) bool {
	spec := &pod.Spec
	if p.classes == nil || len(spec.ResourceClaims)+len(spec.InitContainers)+len(spec.Overhead) > 0 {
		return true
	}
	for i := range spec.Containers {
		for name := range spec.Containers[i].Resources.Requests {
			if p.classes.GetDeviceClass(name) != nil {
				return true
			}
		}
	}
	return false
}

// withoutCards returns a pod that does not ask for the resources of some requests.
func withoutCards(pod *corev1.Pod, asked *ledger.Pod) *corev1.Pod {
	var names []corev1.ResourceName
	for _, request := range asked.Requests {
		if request.Claim == "" {
			names = append(append(names, request.From.Count), request.From.ShareResources()...)
		}
	}
	if names == nil {
		return pod
	}
	bare := *pod
	for _, containers := range []*[]corev1.Container{&bare.Spec.InitContainers, &bare.Spec.Containers} {
		*containers = slices.Clone(*containers)
		for i := range *containers {
			requests := &(*containers)[i].Resources.Requests
			*requests = maps.Clone(*requests)
			maps.DeleteFunc(*requests, func(name corev1.ResourceName, _ resource.Quantity) bool { return slices.Contains(names, name) })
		}
	}
	return &bare
}

// These three give upstream's plugin the ledger's view of the cards, and tell the host what it does with them.
type (
	claimsHandle struct {
		fwk.Handle
		f *Framework
	}
	claimsManager struct {
		fwk.SharedDRAManager
		f *Framework
	}
	claimsTracker struct {
		fwk.ResourceClaimTracker
		f *Framework
	}
)

func (h claimsHandle) SharedDRAManager() fwk.SharedDRAManager {
	return claimsManager{h.Handle.SharedDRAManager(), h.f}
}

func (m claimsManager) ResourceClaims() fwk.ResourceClaimTracker {
	return claimsTracker{m.SharedDRAManager.ResourceClaims(), m.f}
}

func (t claimsTracker) GatherAllocatedState() (*structured.AllocatedState, error) {
	used, err := t.ResourceClaimTracker.GatherAllocatedState()
	if err != nil {
		return nil, err
	}
	for _, node := range t.f.Ranker.Nodes() {
		t.f.host.ShowUse(t.f.current.View(node), used)
	}
	return used, nil
}

func (t claimsTracker) ListAllAllocatedDevices() (sets.Set[structured.DeviceID], error) {
	used, err := t.GatherAllocatedState()
	if err != nil {
		return nil, err
	}
	for shared := range used.AllocatedSharedDeviceIDs {
		used.AllocatedDevices.Insert(shared.GetDeviceID())
	}
	return used.AllocatedDevices, nil
}

func (t claimsTracker) SignalClaimPendingAllocation(uid types.UID, claim *resourcev1.ResourceClaim) error {
	t.f.reserving.Pending = append(t.f.reserving.Pending, claim)
	return t.ResourceClaimTracker.SignalClaimPendingAllocation(uid, claim)
}

// AssumeClaimAfterAPICall is called in the background.
func (t claimsTracker) AssumeClaimAfterAPICall(claim *resourcev1.ResourceClaim) error {
	t.f.Loop.Post(func() { t.f.host.ClaimWritten(claim) })
	// Upstream would wait for a claim that it has made to reach its cache. That has been posted, ahead of the next attempt.
	if t.f.Loop.Inline() {
		return nil
	}
	return t.ResourceClaimTracker.AssumeClaimAfterAPICall(claim)
}

// Reserve notes whose claims are about to be signalled.
func (p claimsPlugin) Reserve(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	p.f.reserving = attemptIn(state)
	p.f.reserving.Pending = nil
	return p.DynamicResources.Reserve(ctx, state, pod, node)
}
