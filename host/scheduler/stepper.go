package scheduler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/sim/stepping"
)

// connectStepped makes a scheduler that runs only when its driver says so. It differs from any other in where its time
// and its events come from, and in starting nothing in the background.
func (s *scheduler) connectStepped(ctx context.Context, driver stepping.Driver, recorders recorder.Factory) (stepping.Settle, error) {
	s.loop = loop.Virtual(driver)
	idle := func(object, list runtime.Object) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformer(nothing{list}, object, 0, cache.Indexers{})
	}
	factory := onLoop(s.loop, driver, idle(&corev1.Pod{}, &corev1.PodList{}), idle(&corev1.Node{}, &corev1.NodeList{}))
	err := s.connect(ctx, cluster{
		client: driver, custom: custom.Client{Interface: s.options.CustomResources, Direct: driver.Follow}, informers: factory,
		recorders: recorders, watches: watches.New(driver),
	})
	if err != nil {
		return nil, err
	}
	if !s.awaitInformers(ctx, factory) || !cache.WaitForCacheSync(ctx.Done(), s.synced...) {
		return nil, context.Cause(ctx)
	}
	inject(ctx, driver, factory.InformerFor(&corev1.Node{}, nil).(*loopInformer), corev1.SchemeGroupVersion.WithResource("nodes"))
	for _, kind := range draKinds {
		inject(ctx, driver, factory.InformerFor(kind.object, nil).(*loopInformer), resourcev1.SchemeGroupVersion.WithResource(kind.resource))
	}
	inject(ctx, driver, factory.InformerFor(&corev1.Pod{}, nil).(*loopInformer), corev1.SchemeGroupVersion.WithResource("pods"))
	s.loop.Post(s.core.Lead)
	return func() (next time.Time) {
		for busy := true; busy; {
			busy, next = s.loop.Step(ctx, s.core.Work)
		}
		return next
	}, nil
}

// inject does the work of an informer's watch. A pod that has finished is gone, as it is for the real one.
func inject(ctx context.Context, driver stepping.Driver, informer *loopInformer, resource schema.GroupVersionResource) {
	store, initial := informer.GetStore(), true
	driver.Follow(ctx, resource, func(object runtime.Object, deleted bool) {
		// The store fails only for an object without metadata.
		old, known, _ := store.Get(object)
		pod, isPod := object.(*corev1.Pod)
		switch gone := deleted || isPod && podutil.IsPodTerminal(pod); {
		case gone && known:
			_ = store.Delete(object)
			informer.OnDelete(object)
		case known:
			_ = store.Update(object)
			informer.OnUpdate(old, object)
		case !gone:
			_ = store.Add(object)
			informer.OnAdd(object, initial)
		}
	})
	initial = false
}
