// Package follow keeps a copy of one node and of its pods.
package follow

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// A Node is safe for concurrent use. The objects that it returns must not be changed.
type Node struct {
	latest atomic.Pointer[corev1.Node]
	pods   corelisters.PodLister
}

// Start returns once the node exists and its pods are known. It calls changed after each change, until ctx ends.
func Start(ctx context.Context, client kubernetes.Interface, name string, changed func()) (*Node, error) {
	// An informer would try for ever, and say little.
	switch _, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		return nil, fmt.Errorf("cannot read node %q: %w", name, err)
	case apierrors.IsNotFound(err):
		klog.FromContext(ctx).Info("Waiting for the node to exist. Is --node-name right?", "node", name)
	case err != nil:
		klog.FromContext(ctx).Error(err, "Waiting for the API server")
	}
	where := func(field string) func(*metav1.ListOptions) {
		return func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector(field, name).String()
		}
	}
	nodes := coreinformers.NewFilteredNodeInformer(client, 0, cache.Indexers{}, where("metadata.name"))
	pods := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{}, where("spec.nodeName"))
	n := &Node{pods: corelisters.NewPodLister(pods.GetIndexer())}
	note := func(object any) {
		if node, isNode := object.(*corev1.Node); isNode {
			n.latest.Store(node)
		}
		changed()
	}
	for _, informer := range []cache.SharedIndexInformer{nodes, pods} {
		handler := cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, object any) { note(object) }, DeleteFunc: note}
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
		go informer.RunWithContext(ctx)
	}
	return n, wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return n.Object() != nil && pods.HasSynced(), nil
	})
}

// Object returns the node as last seen, even if it has been deleted since.
func (n *Node) Object() *corev1.Node { return n.latest.Load() }

// Pods returns the node's pods, ended ones too, in no order.
func (n *Node) Pods() []*corev1.Pod {
	pods, _ := n.pods.List(labels.Everything()) // A cache's List does not fail.
	return pods
}
