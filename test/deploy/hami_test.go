package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// These are spelled out, since they are HAMi's and not Inlay's to change.
const (
	hamiName     = "hami-scheduler"
	registerKey  = "hami.io/node-nvidia-register"
	allocatedKey = "hami.io/vgpu-devices-allocated"
	lockKey      = "hami.io/mutex.lock"
)

// A hamiScheduler stands in for HAMi's on the nodes labelled gpu=on. It knows only pods that want a fifth.
type hamiScheduler struct {
	// The mutex is held while it places a pod.
	sync.Mutex
	client kubernetes.Interface
	placed int
}

func hamiAnnotations(node, card, phase string) map[string]string {
	return map[string]string{
		"hami.io/vgpu-node": node, "hami.io/bind-phase": phase, "hami.io/bind-time": fmt.Sprint(time.Now().Unix()),
		allocatedKey: card + ",NVIDIA,3072,20:;", "hami.io/vgpu-devices-to-allocate": ";",
	}
}

func (h *hamiScheduler) run(ctx context.Context) error {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if err := h.placeOne(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (h *hamiScheduler) placeOne(ctx context.Context) error {
	h.Lock()
	defer h.Unlock()
	pods, podsErr := h.client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	nodes, nodesErr := h.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "gpu=on"})
	if err := cmp.Or(podsErr, nodesErr); err != nil {
		return err
	}
	var next *corev1.Pod
	tenants := map[string]int{}
	for _, pod := range pods.Items {
		card, _, _ := strings.Cut(pod.Annotations[allocatedKey], ",")
		if tenants[card]++; pod.Spec.NodeName == "" && pod.Spec.SchedulerName == hamiName {
			next = &pod
		}
	}
	for _, node := range nodes.Items {
		cards, err := hami.DecodeCards(node.Annotations[registerKey])
		if err != nil {
			return err
		}
		for _, card := range cards {
			if next != nil && tenants[card.ID] < 5 && node.Annotations[lockKey] == "" {
				h.placed++
				return h.place(ctx, next, node.Name, card.ID)
			}
		}
	}
	return nil
}

// place reserves by annotation, locks the node and binds, as three writes.
func (h *hamiScheduler) place(ctx context.Context, pod *corev1.Pod, node, card string) error {
	pods := h.client.CoreV1().Pods(pod.Namespace)
	pod.Annotations = hamiAnnotations(node, card, "allocating")
	_, reserveErr := pods.Update(ctx, pod, metav1.UpdateOptions{})
	lock := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "%s,%s,%s"}}}`, lockKey, time.Now().Format(time.RFC3339), pod.Namespace, pod.Name)
	_, lockErr := h.client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, lock, metav1.PatchOptions{})
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: node}}
	return errors.Join(reserveErr, lockErr, pods.Bind(ctx, binding, metav1.CreateOptions{}))
}
