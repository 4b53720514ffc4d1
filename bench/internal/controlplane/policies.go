package controlplane

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/crds"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// InstallPolicies applies the chart's admission policies. They take effect within about a second.
func (c *Cluster) InstallPolicies(ctx context.Context) error {
	config, _, err := Connect(c.Kubeconfig)
	if err != nil {
		return err
	}
	return crds.InstallPolicies(ctx, config)
}

// AwaitPolicies returns once the API server refuses a forged allocation.
func (c *Cluster) AwaitPolicies(ctx context.Context) error {
	// Not even an administrator may give one to a pod that has an owner.
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "probe-", Annotations: map[string]string{hami.NodeKey: "probe"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "probe", UID: "probe"}},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "probe"}}},
	}
	return Await(ctx, "the admission policy", func(ctx context.Context) bool {
		_, err := c.Client.CoreV1().Pods(metav1.NamespaceSystem).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), hami.NodeKey)
	})
}
