// Package custom follows custom resources, whose definitions a cluster may lack, or get later.
package custom

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const probeInterval = 5 * time.Second

// A Client reaches custom resources. With a nil Interface there are none.
type Client struct {
	dynamic.Interface
	Discovery discovery.DiscoveryInterface
	// Direct, unless nil, takes the place of a watch, as stepping.Driver's Follow does.
	Direct func(context.Context, schema.GroupVersionResource, func(object runtime.Object, deleted bool))
}

// A Handler is told of one resource's objects, by one goroutine at a time.
type Handler[T any] struct {
	// Set is given as much of an object as could be decoded.
	Set    func(object *T, malformed error)
	Remove func(namespace, name string)
	// Synced, if not nil, is called once Set has had the objects that existed at first.
	Synced func()
}

// Follow runs until ctx ends. Its result is true once the handler has caught up, or the resource is known not to
// be served.
func Follow[T any](ctx context.Context, client Client, resource schema.GroupVersionResource, handler Handler[T]) cache.InformerSynced {
	var settled atomic.Bool
	if client.Interface == nil {
		return func() bool { return true }
	}
	if client.Direct != nil {
		client.Direct(ctx, resource, func(object runtime.Object, deleted bool) {
			if deleted {
				handler.remove(object)
			} else {
				handler.set(object)
			}
		})
		if handler.Synced != nil {
			handler.Synced()
		}
		return func() bool { return true }
	}
	logger := klog.FromContext(ctx).WithValues("resource", resource.GroupResource())
	go func() {
		err := wait.PollUntilContextCancel(ctx, probeInterval, true, func(ctx context.Context) (bool, error) {
			served, err := client.serves(ctx, resource)
			if err != nil && ctx.Err() == nil {
				logger.Error(err, "Cannot list a custom resource; trying again")
			} else if !served && !settled.Swap(true) {
				logger.V(1).Info("The cluster does not serve this resource; it will be used once it does")
			}
			return served, nil
		})
		if err != nil {
			return
		}
		informer := dynamicinformer.NewFilteredDynamicInformer(client.Interface, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
		// It fails only once the informer has stopped.
		registration, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: handler.set, UpdateFunc: func(_, object any) { handler.set(object) }, DeleteFunc: handler.remove,
		})
		go informer.RunWithContext(ctx)
		if cache.WaitForCacheSync(ctx.Done(), registration.HasSynced) && handler.Synced != nil {
			handler.Synced()
		}
		settled.Store(true)
	}()
	return settled.Load
}

func (c Client) serves(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	_, err := c.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
	// Authorization comes before routing, so a refusal does not tell whether there is anything to be refused.
	if apierrors.IsForbidden(err) {
		served, undiscovered := c.Discovery.ServerResourcesForGroupVersion(resource.GroupVersion().String())
		if apierrors.IsNotFound(undiscovered) || undiscovered == nil &&
			!slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return false, nil
		}
	}
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (h Handler[T]) set(item any) {
	object, content := new(T), item.(*unstructured.Unstructured).Object
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, object)
	h.Set(object, err)
}

func (h Handler[T]) remove(item any) {
	if name, err := cache.DeletionHandlingObjectToName(item); err == nil {
		h.Remove(name.Namespace, name.Name)
	}
}
