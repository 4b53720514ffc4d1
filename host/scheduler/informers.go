package scheduler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
)

// A loopInformer calls all its handlers, upstream's too, together and on the loop. So the ledger, the quotas and
// upstream's cache never disagree during an attempt. Handlers must be added before it starts.
type loopInformer struct {
	cache.SharedIndexInformer
	loop         *loop.Loop
	handlers     []cache.ResourceEventHandler
	registration cache.ResourceEventHandlerRegistration
}

// onLoop returns a factory whose informers of pods and nodes are loopInformers around those given.
func onLoop(l *loop.Loop, client kubernetes.Interface, pods, nodes cache.SharedIndexInformer, options ...informers.SharedInformerOption) informers.SharedInformerFactory {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, options...)
	factory.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return &loopInformer{SharedIndexInformer: pods, loop: l}
	})
	factory.InformerFor(&corev1.Node{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return &loopInformer{SharedIndexInformer: nodes, loop: l}
	})
	return factory
}

func (i *loopInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (i *loopInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (_ cache.ResourceEventHandlerRegistration, err error) {
	i.handlers = append(i.handlers, handler)
	if i.registration == nil {
		i.registration, err = i.SharedIndexInformer.AddEventHandlerWithOptions(i, options)
	}
	return i.registration, err
}

func (i *loopInformer) post(call func(cache.ResourceEventHandler)) {
	i.loop.Post(func() {
		for _, handler := range i.handlers {
			call(handler)
		}
	})
}

func (i *loopInformer) OnAdd(object any, initial bool) {
	i.post(func(h cache.ResourceEventHandler) { h.OnAdd(object, initial) })
}

func (i *loopInformer) OnUpdate(old, updated any) {
	i.post(func(h cache.ResourceEventHandler) { h.OnUpdate(old, updated) })
}

func (i *loopInformer) OnDelete(object any) {
	i.post(func(h cache.ResourceEventHandler) { h.OnDelete(object) })
}

// awaitInformers starts a factory, and reports whether all its informers and handlers have caught up.
func (s *scheduler) awaitInformers(ctx context.Context, factory informers.SharedInformerFactory) bool {
	factory.Start(ctx.Done())
	return factory.WaitForCacheSyncWithContext(ctx).Err == nil && s.upstream.WaitForHandlersSync(ctx) == nil
}
