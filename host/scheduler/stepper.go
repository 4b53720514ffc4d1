package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/preempt"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/bell"
	"github.com/inlay-scheduler/inlay/internal/recorder"
	"github.com/inlay-scheduler/inlay/internal/stepping"
)

// A stepper is the scheduler without its queue and its timers.
type stepper struct {
	scheduler *scheduler
	driver    stepping.Driver
	pods      *trackedInformer
	lister    corelisters.PodLister
	// attempts tells the plugins a retry from an arrival, which alone counts into the mix.
	attempts map[types.UID]int
	// failure is how the current attempt has failed, if it has.
	failure atomic.Pointer[fwk.Status]
}

func runStepped(ctx context.Context, client stepping.Driver, options Options) error {
	options.NoEvents, options.QuotaReclaimDelay, options.QuotaReclaimRate = true, 0, mostReclaimRate
	s, err := prepare(ctx, options, "", options.CustomResources != nil)
	if err != nil {
		return err
	}
	// Preemption would otherwise sample nodes from a random offset.
	preemptionArgs(s.config, s.options.Name).MinCandidateNodesPercentage = 100

	pods := &trackedInformer{SharedIndexInformer: coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{}), handled: bell.New()}
	factory := informers.NewSharedInformerFactory(client, 0)
	factory.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return pods })
	err = s.connect(ctx, cluster{
		client: client, custom: options.CustomResources, informers: factory, recorders: recorder.Silent, watches: watches.New(client),
	})
	if err != nil {
		return err
	}
	steps := &stepper{scheduler: s, driver: client, pods: pods, lister: factory.Core().V1().Pods().Lister(), attempts: map[types.UID]int{}}
	handle := s.upstream.FailureHandler
	s.upstream.FailureHandler = func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		handle(ctx, profile, info, status, nominating, start)
		steps.failure.Store(status)
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	if s.upstream.WaitForHandlersSync(ctx) != nil || !cache.WaitForCacheSync(ctx.Done(), s.synced...) {
		return context.Cause(ctx)
	}
	return client.Drive(ctx, steps.attempt)
}

// attempt first lets every event handler catch up, so that no race decides what the cycle sees.
func (s *stepper) attempt(ctx context.Context, namespace, name string) (bound bool, err error) {
	version := int64(s.driver.PodVersion())
	if err := s.await(ctx, name, func() bool { return s.pods.reached(version) }); err != nil {
		return false, err
	}
	pod, err := s.lister.Pods(namespace).Get(name)
	if err != nil {
		return false, err
	}
	info, err := framework.NewPodInfo(pod)
	if err != nil {
		return false, err
	}
	upstream := s.scheduler.upstream
	queued := &framework.QueuedPodInfo{PodInfo: info}
	s.attempts[pod.UID]++
	queued.Attempts = s.attempts[pod.UID]
	upstream.NextEntity = func(klog.Logger) (framework.QueuedEntityInfo, error) { return queued, nil }
	s.failure.Store(nil)
	upstream.ScheduleOne(ctx)
	err = s.await(ctx, name, func() bool {
		if s.failure.Load() != nil {
			return !s.evicting(ctx, pod)
		}
		current, err := s.lister.Pods(namespace).Get(name)
		bound = err == nil && current.Spec.NodeName != ""
		return bound
	})
	if status := s.failure.Load(); err == nil && status != nil && !status.IsRejected() {
		err = fmt.Errorf("pod %s: %w", name, status.AsError())
	}
	return bound, err
}

func (s *stepper) evicting(ctx context.Context, pod *corev1.Pod) bool {
	return s.scheduler.plugin.Books.Evicting(pod.UID) ||
		slices.ContainsFunc(s.scheduler.upstream.Profiles[pod.Spec.SchedulerName].PreEnqueuePlugins(), func(p fwk.PreEnqueuePlugin) bool {
			preemption, ok := p.(*preempt.Plugin)
			return ok && !preemption.DefaultPreemption.PreEnqueue(ctx, pod).IsSuccess()
		})
}

func (s *stepper) await(ctx context.Context, name string, done func() bool) error {
	// The end of an eviction rings no bell.
	const poll, patience = time.Millisecond, 2 * time.Minute
	for started := time.Now(); !done(); {
		if time.Since(started) > patience {
			return fmt.Errorf("the attempt for pod %s did not end within %v", name, patience)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.pods.handled:
		case <-time.After(poll):
		}
	}
	return context.Cause(ctx)
}

// A trackedInformer knows how far each of its handlers has got, upstream's included.
type trackedInformer struct {
	cache.SharedIndexInformer
	handled bell.Bell

	mu       sync.Mutex
	versions []*atomic.Int64
}

func (t *trackedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return t.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (t *trackedInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	version := new(atomic.Int64)
	t.versions = append(t.versions, version)
	note := func(object any) {
		if pod, ok := object.(*corev1.Pod); ok {
			n, _ := strconv.ParseInt(pod.ResourceVersion, 10, 64) // With any other version, an attempt runs out of patience.
			version.Store(n)
			t.handled.Ring()
		}
	}
	return t.SharedIndexInformer.AddEventHandlerWithOptions(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { handler.OnAdd(object, initial); note(object) },
		UpdateFunc: func(old, updated any) { handler.OnUpdate(old, updated); note(updated) },
		DeleteFunc: func(object any) { handler.OnDelete(object); note(object) },
	}, options)
}

func (t *trackedInformer) reached(version int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.versions, func(v *atomic.Int64) bool { return v.Load() < version })
}
