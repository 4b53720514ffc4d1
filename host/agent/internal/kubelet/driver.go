package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// healthInterval is well within the 30 s after which the kubelet no longer trusts a report.
const healthInterval = 5 * time.Second

// A Preparer makes a claim's cards ready for its containers, and takes them back. Both calls may be repeated.
type Preparer interface {
	Prepare(context.Context, *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error)
	Unprepare(claim types.UID) error
}

// A Driver is the kubelet's DRA plugin for the agent's cards.
type Driver struct {
	Client kubernetes.Interface
	// Root is the kubelet's folder.
	Root     string
	Preparer Preparer
	// Health is what the kubelet shows in the status of the pods on each card.
	Health func() []kubeletplugin.DeviceHealth

	fail context.CancelCauseFunc
}

// Run serves until ctx ends, and then returns nil. The kubelet finds the socket by itself, also after a restart.
func (d *Driver) Run(ctx context.Context) error {
	serving, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d.fail = fail
	own := filepath.Join(d.Root, "plugins", dra.Name)
	if err := os.MkdirAll(own, 0o750); err != nil {
		return err
	}
	helper, err := kubeletplugin.Start(serving, d, kubeletplugin.DriverName(dra.Name), kubeletplugin.KubeClient(d.Client),
		kubeletplugin.PluginDataDirectoryPath(own), kubeletplugin.RegistrarDirectoryPath(filepath.Join(d.Root, "plugins_registry")))
	if err != nil {
		return fmt.Errorf("cannot serve claims (%w); is --kubelet-dir right, with its folders plugins and plugins_registry?", err)
	}
	defer helper.Stop()
	<-serving.Done()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(serving)
}

// PrepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d *Driver) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		devices, err := d.Preparer.Prepare(ctx, claim)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Refused a claim", "claim", klog.KObj(claim))
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

// UnprepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d *Driver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = d.Preparer.Unprepare(claim.UID)
	}
	return results, nil
}

// HandleError implements kubeletplugin.DRAPlugin.
func (d *Driver) HandleError(ctx context.Context, err error, message string) {
	if errors.Is(err, kubeletplugin.ErrRecoverable) {
		klog.FromContext(ctx).Error(err, message)
	} else {
		d.fail(fmt.Errorf("%s: %w", message, err))
	}
}

// WatchHealthStatus implements kubeletplugin.DRAPlugin.
func (d *Driver) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case reports <- kubeletplugin.DeviceHealthReport{Devices: d.Health()}:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(healthInterval):
		}
	}
}
