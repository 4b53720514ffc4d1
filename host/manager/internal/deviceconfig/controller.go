// Package deviceconfig runs the driver and the device plugin that each of AMD's DeviceConfigs asks for.
//
// DeviceConfigs compete for nodes, so one pass settles them all. Two labels on a node record who holds it and whether
// that one's plugin may run there, and each pass takes a node one step: claim it, wait for other plugins to leave, run;
// and back the same way. Nothing else is stored, so a restart changes nothing.
package deviceconfig

import (
	"context"
	"errors"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/notify"
)

const (
	// Pods, ConfigMaps and definitions are too many to watch for this, so they are looked at again: soon while a node
	// is changing hands, and otherwise at the interval.
	soon, interval = time.Second, 5 * time.Second
	// rest gathers a burst of events into one pass.
	rest = 50 * time.Millisecond
)

var (
	nodeKind      = corev1.SchemeGroupVersion.WithKind("Node")
	daemonSetKind = appsv1.SchemeGroupVersion.WithKind("DaemonSet")
)

type controller struct {
	Options
	amd *hami.Vendor
	// live asks the API server. Only nodes are read from watched; its other kinds just ring the bell.
	live    client.Client
	watched cache.Cache
	bell    notify.Bell
	watches map[schema.GroupVersionKind]bool

	// replaced has the versions of nodes that were written over, until watched has caught up.
	replaced map[string]string
	written  map[types.UID]written
	// idle is set while there is no DeviceConfig and nothing left of one.
	idle bool
}

// AddTo has the leader run the controller, which waits for the CRD if the cluster lacks it.
func AddTo(m manager.Manager, options Options, amd *hami.Vendor) error {
	live, err := client.New(m.GetConfig(), client.Options{HTTPClient: m.GetHTTPClient(), Mapper: m.GetRESTMapper()})
	if err != nil {
		return err
	}
	// In the manager's cache, a kind that cannot be read would make the webhooks unready.
	watched, err := cache.New(m.GetConfig(), cache.Options{HTTPClient: m.GetHTTPClient(), Mapper: m.GetRESTMapper(), DefaultTransform: slim})
	if err != nil {
		return err
	}
	c := &controller{Options: options, amd: amd, live: live, watched: watched, bell: notify.New(), watches: map[schema.GroupVersionKind]bool{}}
	return errors.Join(m.Add(manager.RunnableFunc(watched.Start)), m.Add(c))
}

// slim drops the annotations, of which a node's are large, but for the one that is read.
func slim(object any) (any, error) {
	if o, ok := object.(*metav1.PartialObjectMetadata); ok {
		o.ManagedFields, o.Annotations = nil, map[string]string{hami.HandOverKey: o.Annotations[hami.HandOverKey]}
	}
	return object, nil
}

// Start implements manager.Runnable.
func (c *controller) Start(ctx context.Context) error {
	c.watched.WaitForCacheSync(ctx)
	for logged := ""; ; {
		began := time.Now()
		p := &pass{controller: c}
		switch err := p.run(ctx); {
		case err == nil:
			logged = ""
		case err.Error() != logged && ctx.Err() == nil:
			logged = err.Error()
			klog.FromContext(ctx).Error(err, "DeviceConfigs are not all as they should be; trying again")
		}
		took, wait := time.Since(began), interval
		if p.unsettled {
			wait = soon
		}
		// Resting for as long as it worked bounds what a large cluster's passes cost the API server.
		if !sleep(ctx, min(max(rest, took), interval), nil) || !sleep(ctx, wait, c.bell) {
			return nil
		}
	}
}

// sleep returns false if ctx ends.
func sleep(ctx context.Context, limit time.Duration, wake notify.Bell) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(limit):
	}
	return ctx.Err() == nil
}

// watch has changes to a kind ring the bell, for as long as the cluster serves it.
func (c *controller) watch(ctx context.Context, kind schema.GroupVersionKind, served bool) error {
	if c.watches[kind] == served {
		return nil
	}
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	if !served {
		delete(c.watches, kind)
		return c.watched.RemoveInformer(ctx, object)
	}
	informer, err := c.watched.GetInformer(ctx, object, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	ring := func(any) { c.bell.Ring() }
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: ring, DeleteFunc: ring, UpdateFunc: func(before, after any) {
		if matters(kind, before.(metav1.Object), after.(metav1.Object)) {
			c.bell.Ring()
		}
	}})
	c.watches[kind] = err == nil
	return err
}

// matters leaves out the status of nodes and of others' DaemonSets, which changes all the time.
func matters(kind schema.GroupVersionKind, before, after metav1.Object) bool {
	switch relabelled := !maps.Equal(before.GetLabels(), after.GetLabels()); kind {
	case nodeKind:
		return relabelled
	case daemonSetKind:
		return relabelled || before.GetGeneration() != after.GetGeneration() || after.GetLabels()[holderLabel] != ""
	}
	return true
}
