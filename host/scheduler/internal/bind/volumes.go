package bind

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
)

// Unpin takes back the choice of a node for a pod's claims that have no volume yet. They would else tie the next attempt
// to a node that the rest of its group may not get again.
func (w *Writer) Unpin(ctx context.Context, pod *corev1.Pod, node string) {
	claims := w.client.CoreV1().PersistentVolumeClaims(pod.Namespace)
	for i, v := range pod.Spec.Volumes {
		var name string
		switch {
		case v.PersistentVolumeClaim != nil:
			name = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			name = ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i])
		default:
			continue
		}
		unpin := func(ctx context.Context) error {
			claim, err := claims.Get(ctx, name, metav1.GetOptions{})
			if err == nil && claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnSelectedNode] == node {
				delete(claim.Annotations, volume.AnnSelectedNode)
				_, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
			}
			return err
		}
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return w.do(ctx, unpin) }); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot release a claim from its node", "pod", klog.KObj(pod), "claim", name)
		}
	}
}
