package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// Take only lists. It keeps the extra annotations too, which users' plugins may read.
func Take(ctx context.Context, client kubernetes.Interface, custom dynamic.Interface, extra []string) (*Snapshot, error) {
	if slices.Contains(extra, corev1.LastAppliedConfigAnnotation) {
		return nil, fmt.Errorf("annotation %s holds whole manifests, with their environments and commands, so it is never saved", corev1.LastAppliedConfigAnnotation)
	}
	s, allow, core := &Snapshot{header: header{kind, version}, Taken: metav1.Now()}, newAllowList(extra), client.CoreV1()
	var err error
	nodes, gaps := sets.New[string](), map[string]int{}
	each(ctx, &err, "nodes", core.Nodes().List, func(node *corev1.Node) error {
		s.Nodes = append(s.Nodes, allow.node(node))
		nodes.Insert(node.Name)
		return s.checkSize()
	})
	declarations := newDeclarer(ctx, custom, gaps)
	each(ctx, &err, "pods", core.Pods("").List, func(live *corev1.Pod) error {
		switch {
		case podutil.IsPodTerminal(live):
		case live.DeletionTimestamp != nil:
			gaps["are being deleted, and are left out"]++
		case live.Spec.NodeName != "" && !nodes.Has(live.Spec.NodeName):
			gaps["are on nodes that do not exist, and are left out"]++
		default:
			pod := allow.pod(live)
			if err := declarations.write(live, pod); err != nil {
				return err
			}
			s.Pods = append(s.Pods, pod)
			if hasVolumeClaims(live) {
				gaps["have volume claims, which are left out and so do not limit where they go"]++
			}
		}
		return s.checkSize()
	})
	if err == nil {
		each(ctx, &err, "ElasticQuotas", custom.Resource(elasticquota.Resource).List, func(object *unstructured.Unstructured) error {
			var q elasticquota.ElasticQuota
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &q); err != nil {
				return fmt.Errorf("quota %s: %w", key(object), err)
			}
			s.Quotas = append(s.Quotas, allow.quota(&q))
			return nil
		})
		if apierrors.IsNotFound(err) {
			err = nil
		}
	}
	if err == nil {
		err = s.takePodGroups(ctx, custom, gaps)
	}
	if err == nil {
		err = s.takeDRA(ctx, client, gaps)
	}
	if err == nil {
		each(ctx, &err, "PodDisruptionBudgets", client.PolicyV1().PodDisruptionBudgets("").List, into(&s.DisruptionBudgets, disruptionBudget))
		if apierrors.IsForbidden(err) {
			s.Notes, err = append(s.Notes, "You may not list PodDisruptionBudgets, so none protects a pod"), nil
		}
	}
	each(ctx, &err, "ResourceQuotas", core.ResourceQuotas("").List, into(&s.ResourceQuotas, resourceQuota))
	each(ctx, &err, "PriorityClasses", client.SchedulingV1().PriorityClasses().List, into(&s.PriorityClasses, priorityClass))
	each(ctx, &err, "namespaces", core.Namespaces().List, into(&s.Namespaces, namespace))
	for _, gap := range slices.Sorted(maps.Keys(gaps)) {
		s.Notes = append(s.Notes, fmt.Sprintf("Pods that %s: %d", gap, gaps[gap]))
	}
	s.addNamespaces()
	return s, err
}

func hasVolumeClaims(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// each lists in pages, to spare the API server, unless err is set already.
func each[L, T runtime.Object](ctx context.Context, err *error, what string, list func(context.Context, metav1.ListOptions) (L, error), keep func(T) error) {
	if *err != nil {
		return
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	if failed := pages.EachListItem(ctx, metav1.ListOptions{}, func(o runtime.Object) error { return keep(o.(T)) }); failed != nil {
		*err = fmt.Errorf("listing %s: %w", what, failed)
	}
}

func into[T runtime.Object](list *[]T, allowed func(T) T) func(T) error {
	return func(live T) error {
		*list = append(*list, allowed(live))
		return nil
	}
}

// addNamespaces adds those that objects are in but the list lacks, as when one was deleted meanwhile.
func (s *Snapshot) addNamespaces() {
	missing := sets.New[string]()
	for _, pod := range s.Pods {
		missing.Insert(pod.Namespace)
	}
	for _, q := range s.Quotas {
		missing.Insert(q.Namespace)
	}
	for _, q := range s.ResourceQuotas {
		missing.Insert(q.Namespace)
	}
	for _, group := range s.PodGroups {
		missing.Insert(group.Namespace)
	}
	for _, budget := range s.DisruptionBudgets {
		missing.Insert(budget.Namespace)
	}
	for _, claim := range s.ResourceClaims {
		missing.Insert(claim.Namespace)
	}
	for _, namespace := range s.Namespaces {
		missing.Delete(namespace.Name)
	}
	for _, name := range sets.List(missing) {
		s.Namespaces = append(s.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
}
