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
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// skipUnserved gives the factory empty informers for the DRA types that the cluster does not serve. Upstream
// watches them all and would wait for ever, and the feature gates for most of them cannot be turned off.
func skipUnserved(logger klog.Logger, client discovery.DiscoveryInterface, factory informers.SharedInformerFactory) error {
	served, err := client.ServerResourcesForGroupVersion(resourcev1.SchemeGroupVersion.String())
	if apierrors.IsNotFound(err) {
		served = &metav1.APIResourceList{}
	} else if err != nil {
		return fmt.Errorf("cannot reach the API server: %w", err)
	}
	for _, kind := range []struct {
		resource     string
		object, list runtime.Object
	}{
		{"deviceclasses", &resourcev1.DeviceClass{}, &resourcev1.DeviceClassList{}},
		{"devicetaintrules", &resourcev1.DeviceTaintRule{}, &resourcev1.DeviceTaintRuleList{}},
		{"resourceclaims", &resourcev1.ResourceClaim{}, &resourcev1.ResourceClaimList{}},
		{"resourceslices", &resourcev1.ResourceSlice{}, &resourcev1.ResourceSliceList{}},
	} {
		if slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == kind.resource }) {
			continue
		}
		logger.V(1).Info("The cluster does not serve this resource; taking it to be empty", "resource", kind.resource)
		factory.InformerFor(kind.object, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
			return cache.NewSharedIndexInformer(nothing{kind.list}, kind.object, 0, indexers)
		})
	}
	return nil
}

// nothing is a list that stays empty.
type nothing struct{ list runtime.Object }

func (n nothing) List(metav1.ListOptions) (runtime.Object, error) { return n.list, nil }

func (nothing) Watch(metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil }

// IsWatchListSemanticsUnSupported makes the informer call List.
func (nothing) IsWatchListSemanticsUnSupported() bool { return true }
