package scheduler

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/notify"
)

// follow feeds the API's changes to the core, and returns what tells when all that existed at first has been posted.
func (s *scheduler) follow(ctx context.Context, c cluster, nodeAdded notify.Bell) (synced []cache.InformerSynced, err error) {
	core, post, informers := s.core, s.loop.Post, c.informers.Core().V1()
	whole := len(s.config.Extenders) > 0
	err = errors.Join(informers.Nodes().Informer().SetTransform(compact.Nodes(whole)), informers.Pods().Informer().SetTransform(compact.Pods(whole)))
	if err != nil {
		return nil, err
	}
	dra := c.informers.Resource().V1()
	for informer, handler := range map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		// These six are called on the loop.
		dra.DeviceClasses().Informer():    onChange(func(old, class *resourcev1.DeviceClass, _ bool) { core.SetClass(old, class) }),
		dra.DeviceTaintRules().Informer(): onChange(func(old, rule *resourcev1.DeviceTaintRule, _ bool) { core.SetTaintRule(old, rule) }),
		dra.ResourceSlices().Informer():   onChange(func(old, slice *resourcev1.ResourceSlice, _ bool) { core.SetSlice(old, slice) }),
		dra.ResourceClaims().Informer():   onChange(func(old, claim *resourcev1.ResourceClaim, _ bool) { core.SetClaim(old, claim) }),
		informers.Pods().Informer():       onChange(core.SetPod),
		informers.Nodes().Informer(): onChange(func(old, node *corev1.Node, _ bool) {
			core.SetNode(old, node)
			if old == nil {
				nodeAdded.Ring()
			}
		}),
		informers.ResourceQuotas().Informer(): onChange(func(old, quota *corev1.ResourceQuota, _ bool) {
			if old != nil && (quota == nil || !apiequality.Semantic.DeepEqual(old.Spec, quota.Spec)) {
				post(func() { core.NamespaceFreed(old.Namespace) })
			}
		}),
		c.informers.Policy().V1().PodDisruptionBudgets().Informer(): onChange(func(old, _ *policyv1.PodDisruptionBudget, _ bool) {
			if old != nil {
				post(core.Changed)
			}
		}),
	} {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return nil, err
		}
		synced = append(synced, registration.HasSynced)
	}
	for resource, informer := range map[watches.Resource]cache.SharedIndexInformer{
		watches.Nodes: informers.Nodes().Informer(), watches.Slices: dra.ResourceSlices().Informer(), watches.Claims: dra.ResourceClaims().Informer(),
	} {
		if _, err := informer.AddEventHandler(c.watches.Handled(resource)); err != nil {
			return nil, err
		}
	}
	for _, api := range podgroup.APIs {
		set := func(namespace, name string, object *podgroup.PodGroup, malformed error) {
			post(func() { core.SetPodGroup(api.Key(namespace, name), object, malformed) })
		}
		synced = append(synced, custom.Follow(ctx, c.custom, api.GroupVersionResource, custom.Handler[podgroup.PodGroup]{
			Set: func(object *podgroup.PodGroup, malformed error) {
				set(object.Namespace, object.Name, object, malformed)
			},
			Remove: func(namespace, name string) { set(namespace, name, nil, nil) },
		}))
	}
	return append(synced, s.pluginSet.Follow(c.custom, c.client.CoreV1()), custom.Follow(ctx, c.custom, elasticquota.Resource, custom.Handler[elasticquota.ElasticQuota]{
		Set: func(q *elasticquota.ElasticQuota, malformed error) {
			post(func() {
				if core.Quotas.SetQuota(q, malformed) {
					core.QuotasChanged()
				}
			})
		},
		Remove: func(namespace, name string) {
			post(func() { core.Quotas.RemoveQuota(namespace, name); core.QuotasChanged() })
		},
		Synced: func() { post(func() { core.Quotas.Open(core.Latest); core.QuotasChanged() }) },
	})), nil
}

// onChange calls f with a nil old for an addition and a nil updated for a deletion.
func onChange[T any](f func(old, updated *T, initial bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { f(nil, object.(*T), initial) },
		UpdateFunc: func(old, updated any) { f(old.(*T), updated.(*T), false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if old, ok := object.(*T); ok {
				f(old, nil, false)
			}
		},
	}
}
