package simnode

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// AnswerHandOvers does what every node's device plugin would, until ctx ends: it marks each newly bound pod as
// served and releases that pod's node lock.
func AnswerHandOvers(ctx context.Context, client kubernetes.Interface) error {
	informer := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{})
	allocating := func(object any) bool {
		pod, ok := object.(*corev1.Pod)
		return ok && pod.Spec.NodeName != "" && pod.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating
	}
	_, err := informer.AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: allocating,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
			go func() {
				if err := answer(ctx, client, object.(*corev1.Pod)); err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
					klog.FromContext(ctx).Error(err, "Cannot answer a hand-over")
				}
			}()
		}},
	})
	if err == nil {
		informer.RunWithContext(ctx)
	}
	return err
}

func answer(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	served := hami.MetadataPatch{Annotations: map[string]*string{hami.BindPhaseKey: new(hami.PhaseSuccess)}}
	if _, err := client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, served.JSON(), metav1.PatchOptions{}); err != nil {
		return err
	}
	return hami.ReleaseLock(ctx, client.CoreV1().Nodes(), pod)
}
