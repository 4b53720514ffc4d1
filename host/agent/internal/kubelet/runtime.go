package kubelet

import (
	"context"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RuntimeSockets are where container runtimes usually listen.
var RuntimeSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock", "/run/k3s/containerd/containerd.sock", "/run/cri-dockerd.sock"}

// RuntimeConfig returns the configuration that a container runtime shows, as JSON of its own design.
func RuntimeConfig(ctx context.Context, socket string) (config string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err = call(ctx, socket, func(ctx context.Context, connection *grpc.ClientConn) error {
		status, err := cri.NewRuntimeServiceClient(connection).Status(ctx, &cri.StatusRequest{Verbose: true})
		config = status.GetInfo()["config"]
		return err
	})
	return config, err
}
