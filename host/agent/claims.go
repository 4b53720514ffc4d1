package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// servedClaims names an empty file in the state folder of a node on which the agent has been a DRA driver.
const servedClaims = "served-claims"

// serveClaims runs until ctx ends. It also does so on a node that has gone back to the device plugin, since the
// kubelet cannot end a pod without its claims' driver.
func (a *agent) serveClaims(ctx context.Context) error {
	driver := &kubelet.Driver{Client: a.client, Root: a.options.KubeletDir, Preparer: a.allocator, Health: a.health}
	marker := filepath.Join(a.options.StateDir, servedClaims)
	if a.options.Interface == draInterface {
		if err := os.WriteFile(marker, nil, 0o644); err != nil {
			return fmt.Errorf("--state-dir: %w", err)
		}
		return driver.Run(ctx)
	}
	if _, err := os.Stat(marker); err == nil {
		// An agent that was killed has left its slices, which the kubelet deletes only while no driver runs.
		a.withdrawPool(ctx)
		if err := driver.Run(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Pods that still have claims will not end")
		}
	}
	return nil
}

// publishPool runs until ctx ends, and then withdraws the cards.
func (a *agent) publishPool(ctx context.Context) error {
	if a.options.Interface != draInterface {
		return nil
	}
	defer a.withdrawPool(ctx)
	return a.pool.Run(ctx)
}

func (a *agent) withdrawPool(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawalTimeout)
	defer cancel()
	if err := a.pool.Withdraw(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot delete the node's ResourceSlices")
	}
}

func (a *agent) health() (all []kubeletplugin.DeviceHealth) {
	for _, card := range a.cards() {
		health := kubeletplugin.DeviceHealth{
			PoolName: a.options.NodeName, DeviceName: dra.DeviceName(card.Device), Health: kubeletplugin.HealthStatusHealthy, Message: card.Problem(),
		}
		if !card.Entry.Healthy {
			health.Health = kubeletplugin.HealthStatusUnhealthy
		}
		all = append(all, health)
	}
	return all
}
