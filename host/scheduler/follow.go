package scheduler

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/wake"
	"github.com/inlay-scheduler/inlay/internal/bell"
)

// follow feeds the API's changes to the scheduler's parts, and returns what tells when they have caught up.
func (s *scheduler) follow(c cluster, nodeAdded bell.Bell) ([]cache.InformerSynced, error) {
	p, core := s.plugin, c.informers.Core().V1()
	if err := core.Nodes().Informer().SetTransform(shareLabelKeys()); err != nil {
		return nil, err
	}
	var synced []cache.InformerSynced
	for informer, handler := range map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		core.Nodes().Informer(): onChange(func(old, node *corev1.Node, _ bool) {
			if node == nil {
				p.Ledger.RemoveNode(old.Name)
				p.Waker.Forget(wake.Place{Node: old.Name})
			} else {
				p.Ledger.SetNode(node)
			}
			if old == nil {
				nodeAdded.Ring()
			}
			p.Books.SetNode(cmp.Or(node, old).Name)
			p.HandOver.Changed(cmp.Or(node, old).Name)
			if old == nil || node == nil || !maps.Equal(old.Labels, node.Labels) || len(old.Spec.Taints) != len(node.Spec.Taints) {
				s.groups.Changed()
			}
			c.watches.HandledNode(old, node)
		}),

		core.Pods().Informer(): onChange(func(old, pod *corev1.Pod, initial bool) {
			if old != nil && (pod == nil || pod.UID != old.UID) {
				p.Waker.Done(old.UID)
				p.Books.RemovePod(old.UID)
				p.Ledger.RemovePod(old.UID)
				p.HandOver.Changed(old.Spec.NodeName)
			}
			if s.groups.SetPod(old, pod); pod == nil {
				return
			}
			// Pods that were placed before the start tell the mix; later ones are counted when they are tried.
			if placed := p.Ledger.SetPod(pod); placed != nil && initial {
				p.Ranker.Arrive(placed)
			}
			p.Books.SetPod(pod)
			if pod.Spec.NodeName != "" {
				p.Waker.Done(pod.UID)
				p.HandOver.Changed(pod.Spec.NodeName)
			}
		}),

		core.ResourceQuotas().Informer(): onChange(func(old, quota *corev1.ResourceQuota, _ bool) {
			if old != nil && (quota == nil || !apiequality.Semantic.DeepEqual(old.Spec, quota.Spec)) {
				s.freed(wake.Place{Namespace: old.Namespace})
			}
		}),

		core.Namespaces().Informer(): onChange(func(old, namespace *corev1.Namespace, _ bool) {
			if namespace == nil {
				p.Waker.Forget(wake.Place{Namespace: old.Name})
			}
		}),
	} {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return nil, err
		}
		synced = append(synced, registration.HasSynced)
	}
	return synced, nil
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
