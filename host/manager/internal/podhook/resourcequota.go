package podhook

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/host/manager/internal/capacity"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/quotascope"
)

// ResourceQuotas refuses a pod that a ResourceQuota's limit on card memory or cores has no room for, even on the
// smallest card. The scheduler enforces the limits, on the cards that it chooses.
type ResourceQuotas struct {
	vendors hami.Vendors
	cached  client.Reader
	nodes   *capacity.Nodes
	// pods is started by the first such limit, since few clusters have one.
	pods  toolscache.SharedIndexInformer
	start func()
}

// A holder is a placed pod, cut down to what scopes read. Its amounts are in MiB and in percent of a card.
type holder struct {
	*corev1.Pod
	holds map[corev1.ResourceName]int64
}

// NewResourceQuotas follows pods, once it needs to, until ctx ends.
func NewResourceQuotas(ctx context.Context, vendors hami.Vendors, cached cache.Cache, live kubernetes.Interface, nodes *capacity.Nodes) (*ResourceQuotas, error) {
	if _, err := cached.GetInformer(ctx, &corev1.ResourceQuota{}); err != nil {
		return nil, err
	}
	r := &ResourceQuotas{vendors: vendors, cached: cached, nodes: nodes}
	holdersByNamespace := toolscache.Indexers{toolscache.NamespaceIndex: func(object any) ([]string, error) {
		if h := object.(*holder); len(h.holds) > 0 {
			return []string{h.Namespace}, nil
		}
		return nil, nil
	}}
	r.pods = coreinformers.NewFilteredPodInformer(live, metav1.NamespaceAll, 0, holdersByNamespace, func(options *metav1.ListOptions) {
		options.FieldSelector = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
	})
	r.start = sync.OnceFunc(func() { go r.pods.RunWithContext(ctx) })
	return r, r.pods.SetTransform(func(object any) (any, error) {
		if pod, ok := object.(*corev1.Pod); ok {
			return r.holderOf(pod), nil
		}
		return object, nil
	})
}

// holderOf leaves out init containers, which soon give their part back.
func (r *ResourceQuotas) holderOf(pod *corev1.Pod) *holder {
	h := &holder{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace, ResourceVersion: pod.ResourceVersion}}}
	// The scheduler reports what cannot be read.
	requests, _ := r.vendors.Requests(pod)
	if len(requests) == 0 {
		return h
	}
	allocation, _ := hami.ReadAllocation(pod, requests)
	h.Spec, h.Status.QOSClass, h.holds = pod.Spec, pod.Status.QOSClass, map[corev1.ResourceName]int64{}
	for i, request := range requests {
		if !request.Transient {
			h.holds[request.From.Cores] += int64(request.Count) * int64(request.CorePercent)
			for _, share := range allocation[i] {
				h.holds[request.From.Memory] += share.MemoryMiB
			}
		}
	}
	return h
}

func (r *ResourceQuotas) check(ctx context.Context, pod *corev1.Pod) error {
	requests, _ := r.vendors.Requests(pod) // A bad request has been refused.
	if len(requests) == 0 {
		return nil
	}
	var quotas corev1.ResourceQuotaList
	if err := r.cached.List(ctx, &quotas, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return hooks.Failed(err)
	}
	for i := range quotas.Items {
		for _, vendor := range r.vendors {
			own := slices.DeleteFunc(slices.Clone(requests), func(r hami.Request) bool { return r.From != vendor })
			if err := r.checkVendor(ctx, &quotas.Items[i], pod, vendor, own); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *ResourceQuotas) checkVendor(ctx context.Context, q *corev1.ResourceQuota, pod *corev1.Pod, vendor *hami.Vendor, requests []hami.Request) error {
	for _, limit := range []struct {
		name    corev1.ResourceName
		factor  int64
		perCard func(hami.Request) int64
	}{
		{vendor.Memory, vendor.MemoryFactor, r.nodes.LeastMemory},
		{vendor.Cores, 1, func(r hami.Request) int64 { return int64(r.CorePercent) }},
	} {
		hard, limited := q.Spec.Hard["limits."+limit.name]
		if !limited || !quotascope.Covers(q, pod) {
			continue
		}
		var needs podspec.Peak
		for _, request := range requests {
			needs.Add(request, limit.perCard(request))
		}
		if needs.Most == 0 {
			continue
		}
		used, err := r.used(ctx, q, limit.name)
		if err != nil {
			return hooks.Failed(err)
		}
		units := func(amount int64) int64 { return (amount + limit.factor - 1) / limit.factor }
		if hard.Cmp(*resource.NewQuantity(units(used+needs.Most), resource.DecimalSI)) < 0 {
			return fmt.Errorf("exceeding resource quota: %s allows %d of limits.%s, of which %d is used, and the pod needs %d",
				q.Name, hard.Value(), limit.name, units(used), units(needs.Most))
		}
	}
	return nil
}

func (r *ResourceQuotas) used(ctx context.Context, q *corev1.ResourceQuota, name corev1.ResourceName) (total int64, err error) {
	if r.start(); !toolscache.WaitForCacheSync(ctx.Done(), r.pods.HasSynced) {
		return 0, fmt.Errorf("the cluster's pods have not been read yet: %w", ctx.Err())
	}
	holders, err := r.pods.GetIndexer().ByIndex(toolscache.NamespaceIndex, q.Namespace)
	for _, object := range holders {
		if h := object.(*holder); quotascope.Covers(q, h.Pod) {
			total += h.holds[name]
		}
	}
	return total, err
}
