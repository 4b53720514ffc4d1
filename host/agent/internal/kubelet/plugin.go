package kubelet

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// A plugin serves one resource.
type plugin struct {
	pluginapi.UnimplementedDevicePluginServer
	owner    *Plugins
	resource corev1.ResourceName

	// Only the goroutine of Plugins.Run uses these. The files are the sockets as they were when last used.
	stop                 func()
	ownFile, kubeletFile fs.FileInfo

	mu    sync.Mutex
	slots []*pluginapi.Device
	// replaced is closed when slots changes.
	replaced   chan struct{}
	streams    int
	registered bool
	// session counts registrations that the kubelet may have seen.
	session int
}

var options = &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true}

func (p *plugin) socket() string {
	return filepath.Join(pluginDir(p.owner.root), "inlay-"+strings.ReplaceAll(string(p.resource), "/", "-")+".sock")
}

func (p *plugin) offer(slots []*pluginapi.Device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.EqualFunc(slots, p.slots, func(a, b *pluginapi.Device) bool { return a.ID == b.ID && a.Health == b.Health }) {
		close(p.replaced)
		p.slots, p.replaced = slots, make(chan struct{})
	}
}

// unchanged also compares times, since a new socket tends to get the old one's inode.
func unchanged(path string, was fs.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && was != nil && os.SameFile(now, was) && now.ModTime().Equal(was.ModTime())
}

func (p *plugin) isRegistered() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.registered
}

// connect serves and registers, unless both are still in force. A kubelet that starts deletes every plugin's socket.
func (p *plugin) connect(ctx context.Context) error {
	kubeletSocket := filepath.Join(pluginDir(p.owner.root), "kubelet.sock")
	serving := unchanged(p.socket(), p.ownFile)
	if serving && p.isRegistered() && unchanged(kubeletSocket, p.kubeletFile) {
		return nil
	}
	var err error
	if p.kubeletFile, err = os.Stat(kubeletSocket); err != nil {
		return err
	}
	if !serving {
		if err := p.serve(ctx); err != nil {
			return err
		}
	}
	// The kubelet may call, or hang up, before it answers.
	p.mu.Lock()
	p.registered, p.session = true, p.session+1
	p.mu.Unlock()
	err = call(ctx, kubeletSocket, func(ctx context.Context, connection *grpc.ClientConn) error {
		_, err := pluginapi.NewRegistrationClient(connection).Register(ctx, &pluginapi.RegisterRequest{
			Version: pluginapi.Version, Endpoint: filepath.Base(p.socket()), ResourceName: string(p.resource), Options: options,
		})
		return err
	})
	if err != nil {
		p.kubeletFile = nil
		return err
	}
	klog.FromContext(ctx).Info("Registered with the kubelet", "resource", p.resource)
	return nil
}

func (p *plugin) serve(ctx context.Context) error {
	p.stop()
	if err := os.Remove(p.socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", p.socket())
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pluginapi.RegisterDevicePluginServer(server, p)
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(listener) // It removes the socket when it fails, which starts another.
	}()
	p.stop = func() { server.Stop(); <-served }
	p.ownFile, err = os.Stat(p.socket())
	return err
}

func (*plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return options, nil
}

func (p *plugin) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	p.countStream(+1)
	defer p.countStream(-1)
	for {
		p.mu.Lock()
		slots, replaced := p.slots, p.replaced
		p.mu.Unlock()
		if err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: slots}); err != nil {
			return err
		}
		select {
		case <-replaced:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (p *plugin) countStream(change int) {
	p.mu.Lock()
	p.streams += change
	p.registered = p.streams > 0
	p.mu.Unlock()
	p.owner.woken.Ring()
}

func (p *plugin) origin() Origin {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Origin{Resource: p.resource, Session: p.session}
}

func (p *plugin) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	response := &pluginapi.PreferredAllocationResponse{}
	for _, container := range request.ContainerRequests {
		preferred := &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: p.owner.allocator.Prefer(p.origin(), container)}
		response.ContainerResponses = append(response.ContainerResponses, preferred)
	}
	return response, nil
}

func (p *plugin) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	response := &pluginapi.AllocateResponse{}
	for _, container := range request.ContainerRequests {
		equipment, err := p.owner.allocator.Allocate(ctx, p.origin(), container.DevicesIds)
		if err != nil {
			return nil, err
		}
		response.ContainerResponses = append(response.ContainerResponses, equipment)
	}
	return response, nil
}
