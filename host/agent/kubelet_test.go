package agent

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// A fakeKubelet serves the kubelet's two sockets, and watches the plugins that register.
type fakeKubelet struct {
	pluginapi.UnimplementedRegistrationServer
	podresources.UnimplementedPodResourcesListerServer
	dir  string
	ctx  context.Context
	stop func()

	mu      sync.Mutex
	plugins map[string]pluginapi.DevicePluginClient
	slots   map[string][]*pluginapi.Device
	holders []*podresources.PodResources
}

// startKubelet deletes the plugins' sockets, as the real one does.
func startKubelet(t *testing.T, root string) *fakeKubelet {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	k := &fakeKubelet{dir: filepath.Join(root, "device-plugins"), ctx: ctx, plugins: map[string]pluginapi.DevicePluginClient{}, slots: map[string][]*pluginapi.Device{}}
	sockets, _ := filepath.Glob(filepath.Join(root, "*", "*.sock"))
	for _, socket := range sockets {
		require.NoError(t, os.RemoveAll(socket))
	}
	server := grpc.NewServer()
	pluginapi.RegisterRegistrationServer(server, k)
	podresources.RegisterPodResourcesListerServer(server, k)
	var serving sync.WaitGroup
	for _, dir := range []string{filepath.Join(root, "pod-resources"), k.dir} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
		listener, err := net.Listen("unix", filepath.Join(dir, "kubelet.sock"))
		require.NoError(t, err)
		serving.Go(func() { _ = server.Serve(listener) })
	}
	k.stop = func() { server.Stop(); serving.Wait(); cancel() }
	t.Cleanup(k.stop)
	return k
}

func (k *fakeKubelet) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	connection, err := grpc.NewClient("unix://"+filepath.Join(k.dir, request.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(k.ctx, func() { _ = connection.Close() })
	plugin := pluginapi.NewDevicePluginClient(connection)
	stream, err := plugin.ListAndWatch(k.ctx, &pluginapi.Empty{})
	if err != nil {
		return nil, err
	}
	go func() {
		for list, err := stream.Recv(); err == nil; list, err = stream.Recv() {
			k.mu.Lock()
			k.plugins[request.ResourceName], k.slots[request.ResourceName] = plugin, list.Devices
			k.mu.Unlock()
		}
	}()
	return &pluginapi.Empty{}, nil
}

func (k *fakeKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &podresources.ListPodResourcesResponse{PodResources: k.holders}, nil
}

// reach adds a pod of the default namespace to those that the kubelet has come to.
func (k *fakeKubelet) reach(name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holders = append(k.holders, &podresources.PodResources{Namespace: "default", Name: name})
}

// forget drops what an agent that has stopped had said.
func (k *fakeKubelet) forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.plugins)
	clear(k.slots)
}

func (k *fakeKubelet) plugin(resource string) pluginapi.DevicePluginClient {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.plugins[resource]
}

func (k *fakeKubelet) healthy(resource string) (ids []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, slot := range k.slots[resource] {
		if slot.Health == pluginapi.Healthy {
			ids = append(ids, slot.ID)
		}
	}
	return ids
}

func (k *fakeKubelet) allocate(resource string, ids ...string) (*pluginapi.ContainerAllocateResponse, error) {
	request := &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}}
	response, err := k.plugin(resource).Allocate(k.ctx, request)
	if err != nil {
		return nil, err
	}
	return response.ContainerResponses[0], nil
}
