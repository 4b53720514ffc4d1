package kubelet

import (
	"context"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

func podResources(ctx context.Context, root string) (pods []*podresources.PodResources, err error) {
	err = call(ctx, filepath.Join(root, "pod-resources", "kubelet.sock"), func(ctx context.Context, connection *grpc.ClientConn) error {
		list, err := podresources.NewPodResourcesListerClient(connection).List(ctx, &podresources.ListPodResourcesRequest{})
		pods = list.GetPodResources()
		return err
	})
	return pods, err
}

// Reached returns the pods that the kubelet has come to. It admits them one by one, so during an Allocate call these
// include the pod that is meant and none that waits behind it. The set is empty if the kubelet does not say.
func Reached(ctx context.Context, root string) sets.Set[types.NamespacedName] {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	pods, _ := podResources(ctx, root) // A kubelet that starts admits pods before it serves this.
	reached := sets.New[types.NamespacedName]()
	for _, pod := range pods {
		reached.Insert(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
	}
	return reached
}

// A Holder is a container that the kubelet gave a slot.
type Holder struct {
	Namespace, Pod, Container string
	Resource                  corev1.ResourceName
	Slot                      string
}

// Holders asks the kubelet who has which slots.
func (ps *Plugins) Holders(ctx context.Context) (holders []Holder, err error) {
	pods, err := podResources(ctx, ps.root)
	for _, pod := range pods {
		for _, container := range pod.Containers {
			for _, devices := range container.Devices {
				for _, slot := range devices.DeviceIds {
					holders = append(holders, Holder{pod.Namespace, pod.Name, container.Name, corev1.ResourceName(devices.ResourceName), slot})
				}
			}
		}
	}
	return holders, err
}
