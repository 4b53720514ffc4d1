package crane

import (
	"context"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// A Follower keeps up with a cluster's objects.
type Follower struct {
	kinds    []*followed
	stale    atomic.Bool
	policies *Policies
}

type followed struct {
	informer cache.SharedIndexInformer
	// undefined is set while the cluster has no such CRD. The informer keeps trying, about twice a minute.
	undefined atomic.Bool
}

// Follow reads the cluster until ctx ends.
func Follow(ctx context.Context, client dynamic.Interface) (*Follower, error) {
	f := &Follower{}
	var told sync.Once
	changed := cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { f.stale.Store(true) }, UpdateFunc: func(_, _ any) { f.stale.Store(true) }, DeleteFunc: func(any) { f.stale.Store(true) },
	}
	for _, resource := range Resources {
		kind := &followed{informer: dynamicinformer.NewFilteredDynamicInformer(client, resource, "", 0, cache.Indexers{}, nil).Informer()}
		err := kind.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
			if kind.undefined.Store(apierrors.IsNotFound(err)); kind.undefined.Load() {
				told.Do(func() { klog.FromContext(ctx).Info("Node QoS waits for its CRDs", "missing", resource.GroupResource()) })
			} else {
				cache.DefaultWatchErrorHandler(ctx, r, err)
			}
		})
		if err == nil {
			_, err = kind.informer.AddEventHandler(changed)
		}
		if err != nil {
			return nil, err
		}
		f.kinds = append(f.kinds, kind)
		go kind.informer.RunWithContext(ctx)
	}
	return f, nil
}

// Policies returns nil until the cluster has been read, since no rules would mean undoing everything. It is not
// safe for concurrent use.
func (f *Follower) Policies() *Policies {
	for _, kind := range f.kinds {
		if !kind.informer.HasSynced() && !kind.undefined.Load() {
			return nil
		}
	}
	if f.stale.Swap(false) || f.policies == nil {
		var objects []*unstructured.Unstructured
		for _, kind := range f.kinds {
			for _, object := range kind.informer.GetStore().List() {
				objects = append(objects, object.(*unstructured.Unstructured))
			}
		}
		f.policies = NewPolicies(objects)
	}
	return f.policies
}
