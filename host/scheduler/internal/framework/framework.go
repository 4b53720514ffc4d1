// Package framework is all that touches kube-scheduler's internals. It lends Inlay upstream's filters, scores, volume
// and claim handling, and cache, one step at a time, so that a transaction can try them and take them back.
//
// Upstream's own queue and cycle still run, for the pods that Inlay leaves to them: those of profiles without Inlay, and
// those of Kubernetes' own PodGroups.
package framework

import (
	"context"
	"errors"
	"math"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
)

// The plugins' names in a KubeSchedulerConfiguration.
const (
	Name           = "Inlay"
	PreemptionName = "InlayPreemption"
	ClaimsName     = "InlayClaims"
)

// Options configures a Framework.
type Options struct {
	Loop       *loop.Loop
	Ranker     *rank.Ranker
	Config     *config.KubeSchedulerConfiguration
	Namespaces corelisters.NamespaceLister
	// Served names the profiles that have Inlay, and ShortCut those of them whose pods need none of upstream's own scoring.
	Served, ShortCut sets.Set[string]
	Events           Events
}

// A Host is the rest of the scheduler. Its methods are called on the loop, or under its lock.
type Host interface {
	// Hint announces a change that may make a filter plugin accept the pods for which helps is true.
	Hint(plugin string, helps func(*corev1.Pod) bool)
	// Admit begins the attempt of a pod in upstream's cycle.
	Admit(ctx context.Context, pod *corev1.Pod) (attempt *UpstreamAttempt, refusal string, err error)
	// ShowUse adds what a node's DRA cards hold to what upstream knows of.
	ShowUse(node *ledger.Node, used *structured.AllocatedState)
	// ClaimWritten announces a claim that upstream has written.
	ClaimWritten(claim *resourcev1.ResourceClaim)
}

// A Framework belongs to the loop, unless a method says otherwise.
type Framework struct {
	Options
	host     Host
	upstream *scheduler.Scheduler
	snapshot *cache.Snapshot
	cache    *lazyCache
	index    *affinity.Index
	profiles map[string]*profile
	// ownGroups is set if upstream schedules the pods that name one of Kubernetes' own PodGroups.
	ownGroups bool
	// current is the attempt whose filters run, and reserving the one whose claims are being reserved.
	current, reserving *Attempt
}

// New returns a framework that must be attached.
func New(options Options) *Framework {
	return &Framework{
		Options: options, snapshot: cache.NewEmptySnapshot(), profiles: map[string]*profile{},
		ownGroups: utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload),
	}
}

// UpstreamOptions are for the scheduler that Attach will be given.
func (f *Framework) UpstreamOptions() []scheduler.Option {
	cfg := f.Config
	return []scheduler.Option{
		scheduler.WithComponentConfigVersion(cfg.APIVersion),
		scheduler.WithProfiles(cfg.Profiles...),
		scheduler.WithPercentageOfNodesToScore(cfg.PercentageOfNodesToScore),
		scheduler.WithPodInitialBackoffSeconds(cfg.PodInitialBackoffSeconds),
		scheduler.WithPodMaxBackoffSeconds(cfg.PodMaxBackoffSeconds),
		scheduler.WithExtenders(cfg.Extenders...),
		scheduler.WithParallelism(cfg.Parallelism),
		scheduler.WithNodeInfoSnapshot(f.snapshot),
		scheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{
			Name:       func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return plugin{f}, nil }, //nolint:unparam // The registry sets the type.
			ClaimsName: f.newClaimsPlugin,
			PreemptionName: func(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
				gates := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
				upstream, err := defaultpreemption.New(ctx, f.preemptionArgs(handle.ProfileName()), handle, gates)
				return preemptionPlugin{upstream}, err
			},
		}),
	}
}

// Attach takes Inlay's pods away from upstream's queue, and makes upstream's cycle share the loop's lock. Upstream's
// goroutine calls lead once this scheduler leads, and goes on if that returns true.
func (f *Framework) Attach(ctx context.Context, upstream *scheduler.Scheduler, host Host, lead func() bool) error {
	f.upstream, f.host, f.index = upstream, host, affinity.New(f.Namespaces, f.Ranker.Nodes)
	f.cache = newLazyCache(upstream.Cache, f.index)
	upstream.Cache = f.cache
	for name := range f.Served {
		p, err := readProfile(ctx, f.Config, upstream.Profiles[name])
		if err != nil {
			return err
		}
		p.SetPodNominator(nominator{upstream.SchedulingQueue, f})
		f.profiles[name] = p
	}
	upstream.SchedulingQueue = sharedQueue{upstream.SchedulingQueue, f}
	pop, locked := upstream.NextEntity, false
	upstream.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		if locked {
			f.Loop.Unlock()
			locked = false
		}
		// Upstream asks for its first pod only once it leads.
		if !lead() {
			return nil, nil
		}
		entity, err := pop(logger)
		if !lead() || f.Loop.Lock(ctx) != nil {
			return nil, nil
		}
		locked = true
		return entity, err
	}
	return nil
}

// CatchUp is for when the loop has time. Until then upstream's metrics of its cache may lack the latest pods.
func (f *Framework) CatchUp(ctx context.Context) {
	_ = f.cache.catchUp(klog.FromContext(ctx)) // It fails only for a pod that upstream has already.
}

// Owns reports whether Inlay's queue has a pod while it waits. It is safe for concurrent use.
func (f *Framework) Owns(pod *corev1.Pod) bool {
	return f.Served.Has(pod.Spec.SchedulerName) && (!f.ownGroups || pod.Spec.SchedulingGroup == nil)
}

// Held returns the plugin that keeps a pod from being tried at all, or "".
func (f *Framework) Held(ctx context.Context, pod *corev1.Pod) string {
	for _, plugin := range f.profiles[pod.Spec.SchedulerName].PreEnqueuePlugins() {
		if !plugin.PreEnqueue(ctx, pod).IsSuccess() {
			return plugin.Name()
		}
	}
	return ""
}

// Assume puts a pod on the node that Choose has returned, and reserves its volumes and claims, until Forget.
func (f *Framework) Assume(ctx context.Context, a *Attempt, node string) (*Refusal, error) {
	logger, pod := klog.FromContext(ctx), *a.Pod.Object()
	pod.Spec.NodeName = node
	if utilfeature.DefaultFeatureGate.Enabled(features.DRANodeAllocatableResources) {
		pod.Status.NodeAllocatableResourceClaimStatuses = dynamicresources.ExtractPodNodeAllocatableResourceClaimStatus(logger, a.state, node)
	}
	if err := f.upstream.Cache.AssumePod(logger, &pod); err != nil {
		return nil, err
	}
	a.assumed = &pod
	status := a.profile.RunReservePluginsReserve(ctx, a.state, &pod, node)
	if status.IsSuccess() {
		return nil, nil
	}
	f.Forget(ctx, a)
	if status.IsRejected() {
		return a.Refusal(status.Message(), status.Plugin()), nil
	}
	return nil, status.AsError()
}

// Forget undoes Assume.
func (f *Framework) Forget(ctx context.Context, a *Attempt) {
	a.profile.RunReservePluginsUnreserve(ctx, a.state, a.assumed, a.assumed.Spec.NodeName)
	_ = f.upstream.Cache.ForgetPod(klog.FromContext(ctx), a.assumed) // It fails for a pod that has been deleted since.
}

// Remove takes a placed pod out of the filters' sight until restore is called.
func (f *Framework) Remove(ctx context.Context, pod *corev1.Pod) (restore func() error, err error) {
	logger, pods := klog.FromContext(ctx), f.upstream.Cache
	cached, absent := pods.GetPod(pod)
	if absent != nil {
		return func() error { return nil }, nil
	}
	if assumed, _ := pods.IsAssumedPod(cached); assumed { // It has a UID.
		return func() error { return pods.AssumePod(logger, cached) }, pods.ForgetPod(logger, cached)
	}
	return func() error { return pods.AddPod(logger, cached) }, pods.RemovePod(logger, cached)
}

// NeedsPreBind reports whether an assumed pod's volumes or claims must be set up before its Binding. It and PreBind
// are for the background.
func (*Framework) NeedsPreBind(ctx context.Context, a *Attempt) (bool, error) {
	status := a.profile.RunPreBindPreFlights(ctx, a.state, a.assumed, a.assumed.Spec.NodeName)
	if status.IsSkip() {
		return false, nil
	}
	return status.IsSuccess(), statusError(status)
}

// PreBind sets them up.
func (*Framework) PreBind(ctx context.Context, a *Attempt) error {
	return statusError(a.profile.RunPreBindPlugins(ctx, a.state, a.assumed, a.assumed.Spec.NodeName))
}

func statusError(status *fwk.Status) error {
	if status.IsSuccess() {
		return nil
	}
	return errors.New(status.Message())
}

// A nominator has upstream's filters see the pods for which room is kept.
type nominator struct {
	fwk.PodNominator
	f *Framework
}

func (n nominator) NominatedPodsForNode(node string) (infos []fwk.PodInfo) {
	if n.f.ownGroups {
		infos = n.PodNominator.NominatedPodsForNode(node)
	}
	if n.f.current == nil {
		return infos
	}
	kept, _ := n.f.current.Kept(node)
	for _, pod := range kept {
		// The reservations have decided who must respect them, so upstream's rule on priorities must not.
		important := *pod.Object()
		important.Spec.Priority = new(int32(math.MaxInt32))
		info, _ := framework.NewPodInfo(&important) // A malformed affinity is left out.
		infos = append(infos, info)
	}
	return infos
}
