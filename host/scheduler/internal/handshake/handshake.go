// Package handshake plays the scheduler's part in HAMi's handshake with each node's device plugin: it asks for
// a report, and cleans up after a plugin that has gone. The ledger does not wait for it: it drops a vendor's
// cards as soon as the kubelet stops advertising them.
package handshake

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	interval = 15 * time.Second
	patience = 60 * time.Second

	requesting = "Requesting"
	// HAMi writes its local time, and wrote UTC with dots in v2.4.0.
	layout, oldLayout = time.DateTime, "2006.01.02 15:04:05"
)

// A Loop checks all nodes. Only the leader may run it.
type Loop struct {
	Client    kubernetes.Interface
	Nodes     corelisters.NodeLister
	VendorsOn func(*corev1.Node) hami.Vendors
	// Added starts a check early.
	Added <-chan struct{}
}

// Run checks until ctx ends.
func (l Loop) Run(ctx context.Context) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		l.check(ctx)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-l.Added:
			time.Sleep(time.Second) // Nodes tend to come in batches.
		}
	}
}

func (l Loop) check(ctx context.Context) {
	nodes, _ := l.Nodes.List(labels.Everything()) // A cache's List does not fail.
	for _, node := range nodes {
		changes := changes(l.VendorsOn(node), node, time.Now())
		if len(changes) == 0 || ctx.Err() != nil {
			continue
		}
		patch := hami.MetadataPatch{ResourceVersion: node.ResourceVersion, Annotations: changes}
		_, err := l.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Error(err, "Cannot write the handshake", "node", node.Name)
		}
	}
}

// changes returns the annotations to set, with nil for those to remove.
func changes(vendors hami.Vendors, node *corev1.Node, now time.Time) map[string]*string {
	// Inlay's agent reports by itself, and asking it would cost two writes a node in every round.
	if kind := hami.HandOver(node.Annotations[hami.HandOverKey]); kind == hami.HandOverNone || kind == hami.HandOverAgent {
		return nil
	}
	changes := map[string]*string{}
	for _, vendor := range vendors {
		if node.Annotations[vendor.RegisterKey] == "" {
			continue
		}
		value, alive := node.Annotations[vendor.HandshakeKey], vendor.Allocatable(node) > 0
		switch capacity, advertised := node.Status.Capacity[vendor.Count]; {
		case vendor.HandshakeKey == "":
			// A plugin that has just started registers before the kubelet advertises anything for it.
			if advertised && capacity.IsZero() {
				changes[vendor.RegisterKey] = nil
			}
		case !strings.Contains(value, requesting):
			// Asking again after a clean-up would go on for ever.
			if alive || value != "" {
				request := requesting + "_" + now.Local().Format(layout)
				changes[vendor.HandshakeKey] = &request
			}
		case !alive && expired(value, now):
			changes[vendor.HandshakeKey] = nil
		}
	}
	return changes
}

func expired(value string, now time.Time) bool {
	_, text, _ := strings.Cut(value, "_")
	at, err := time.ParseInLocation(layout, text, time.Local)
	if err != nil {
		at, err = time.Parse(oldLayout, text)
	}
	return err == nil && now.Sub(at) > patience
}
