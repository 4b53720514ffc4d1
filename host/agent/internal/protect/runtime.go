package protect

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// A runtime is the acting half of a qos.Machine. It connects when the first quota is to be set.
type runtime struct {
	endpoint   string
	connection *grpc.ClientConn
}

func (r *runtime) connect() (err error) {
	if r.connection != nil {
		return nil
	}
	socket := strings.TrimPrefix(r.endpoint, "unix://")
	if socket == "" {
		i := slices.IndexFunc(kubelet.RuntimeSockets, func(path string) bool {
			_, err := os.Stat(path)
			return err == nil
		})
		if i < 0 {
			return fmt.Errorf("there is no container runtime at %s; give --runtime-endpoint", strings.Join(kubelet.RuntimeSockets, ", "))
		}
		socket = kubelet.RuntimeSockets[i]
	}
	r.connection, err = grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return err
}

// SetQuota sends the period too, since under cgroup v2 a quota alone resets it.
func (r *runtime) SetQuota(ctx context.Context, container *qos.Container, quota int64) error {
	const timeout = 10 * time.Second
	if err := r.connect(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := cri.NewRuntimeServiceClient(r.connection).UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{
		ContainerId: container.ID, Linux: &cri.LinuxContainerResources{CpuQuota: quota, CpuPeriod: container.Period},
	})
	return err
}

func (r *runtime) close() {
	if r.connection != nil {
		_ = r.connection.Close() // Nothing is in flight.
	}
}
