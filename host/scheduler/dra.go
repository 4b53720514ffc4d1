package scheduler

import (
	"fmt"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// draKinds are the objects of Dynamic Resource Allocation that a scheduler follows.
var draKinds = []struct {
	resource     string
	object, list runtime.Object
}{
	{"deviceclasses", &resourcev1.DeviceClass{}, &resourcev1.DeviceClassList{}},
	{"devicetaintrules", &resourcev1.DeviceTaintRule{}, &resourcev1.DeviceTaintRuleList{}},
	{"resourceslices", &resourcev1.ResourceSlice{}, &resourcev1.ResourceSliceList{}},
	{"resourceclaims", &resourcev1.ResourceClaim{}, &resourcev1.ResourceClaimList{}},
}

// addDRAInformers gives the cluster's factory a loopInformer for each kind. It is empty for a kind that is not served: upstream
// watches them all and would wait for ever, and the feature gates for most of them cannot be turned off.
func (s *scheduler) addDRAInformers(logger klog.Logger, c cluster) error {
	served, err := c.custom.Discovery.ServerResourcesForGroupVersion(resourcev1.SchemeGroupVersion.String())
	if apierrors.IsNotFound(err) {
		served = &metav1.APIResourceList{}
	} else if err != nil {
		return fmt.Errorf("cannot reach the API server: %w", err)
	}
	for _, kind := range draKinds {
		informer := cache.NewSharedIndexInformer(nothing{kind.list}, kind.object, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == kind.resource }) {
			logger.V(1).Info("The cluster does not serve this resource; taking it to be empty", "resource", kind.resource)
		} else if c.watching != nil {
			generic, err := c.watching.ForResource(resourcev1.SchemeGroupVersion.WithResource(kind.resource))
			if err != nil {
				return err
			}
			informer = generic.Informer()
			if err := informer.SetTransform(withoutManagedFields); err != nil {
				return err
			}
		}
		c.informers.InformerFor(kind.object, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return &loopInformer{SharedIndexInformer: informer, loop: s.loop}
		})
	}
	return nil
}

func withoutManagedFields(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok && meta.GetManagedFields() != nil {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

// nothing is a list that stays empty.
type nothing struct{ list runtime.Object }

func (n nothing) List(metav1.ListOptions) (runtime.Object, error) { return n.list, nil }

func (nothing) Watch(metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil }

// IsWatchListSemanticsUnSupported makes the informer call List.
func (nothing) IsWatchListSemanticsUnSupported() bool { return true }
