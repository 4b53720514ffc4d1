package publish

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/notify"
)

// repairDelay is how soon the slices are back after a kubelet has deleted them, as it does whenever it starts.
const repairDelay = time.Second

// A Pool keeps a node's ResourceSlices in step with its cards. It is safe for concurrent use.
type Pool struct {
	client      kubernetes.Interface
	node        string
	changed     notify.Bell
	wanted      atomic.Pointer[poolContent]
	unshareable atomic.Bool
}

type poolContent struct {
	owner   types.UID
	devices []resourcev1.Device
}

// NewPool returns that of the node with this name.
func NewPool(client kubernetes.Interface, node string) *Pool {
	return &Pool{client: client, node: node, changed: notify.New()}
}

// Offer replaces the devices. It is for one goroutine.
func (p *Pool) Offer(node *corev1.Node, devices []resourcev1.Device) {
	if old := p.wanted.Load(); old == nil || old.owner != node.UID || !resourceslice.DevicesDeepEqual(old.devices, devices) {
		p.wanted.Store(&poolContent{node.UID, devices})
		p.changed.Ring()
	}
}

// Unshareable reports whether the API server has dropped what makes a device shareable, which leaves it a whole card.
func (p *Pool) Unshareable() bool { return p.unshareable.Load() }

// Run publishes until ctx ends.
func (p *Pool) Run(ctx context.Context) error {
	var controller *resourceslice.Controller
	var owner types.UID
	defer func() { controller.Stop() }()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.changed:
		}
		wanted := p.wanted.Load()
		// An empty slice shows that the driver runs.
		pool := resourceslice.Pool{Slices: []resourceslice.Slice{{}}}
		for i, devices := range slices.Collect(slices.Chunk(wanted.devices, resourcev1.ResourceSliceMaxDevices)) {
			pool.Slices = append(pool.Slices[:i], resourceslice.Slice{Devices: devices})
		}
		resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{p.node: pool}}
		if controller != nil && owner == wanted.owner {
			controller.Update(resources)
			continue
		}
		controller.Stop()
		owner = wanted.owner
		var err error
		controller, err = resourceslice.StartController(ctx, resourceslice.Options{
			DriverName: dra.Name, KubeClient: p.client, Resources: resources, SyncDelay: new(repairDelay), ErrorHandler: p.complain,
			Owner: &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: p.node, UID: owner},
		})
		if err != nil {
			return err
		}
	}
}

func (p *Pool) complain(ctx context.Context, err error, _ string) {
	if _, dropped := errors.AsType[*resourceslice.DroppedFieldsError](err); dropped {
		p.unshareable.Store(true)
	}
	if ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot publish the cards as they are")
	}
}

// Withdraw deletes the slices. Run must not be running.
func (p *Pool) Withdraw(ctx context.Context) error {
	own := fields.Set{resourcev1.ResourceSliceSelectorDriver: dra.Name, resourcev1.ResourceSliceSelectorNodeName: p.node}
	return p.client.ResourceV1().ResourceSlices().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: own.String()})
}
