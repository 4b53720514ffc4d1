package compare

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// StartManager runs the real manager command against a cluster, with its webhooks on loopback.
func StartManager(cluster *controlplane.Cluster, extra ...string) (*process.Child, error) {
	dir := filepath.Join(cluster.Dir, "webhooks")
	certificate, key, err := controlplane.LoopbackCertificate()
	if err == nil {
		err = errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
	}
	if err != nil {
		return nil, err
	}
	return process.Start("the manager", append([]string{
		"manager", "--kubeconfig=" + cluster.Kubeconfig, "--cert-dir=" + dir,
		"--webhook-bind-address=127.0.0.1:0", "--webhook-url=https://127.0.0.1:0",
		"--leader-elect=false", "--metrics-bind-address=", "--health-probe-bind-address=",
	}, extra...)...)
}

// AwaitWebhooks returns once the API server calls both kinds of webhook, which is a moment after they are registered.
func AwaitWebhooks(ctx context.Context, cluster *controlplane.Cluster) error {
	// It applies, because the API server delays each create by two seconds while a CRD is new.
	try := func(ctx context.Context, most string) (*unstructured.Unstructured, error) {
		q := elasticquota.New(metav1.NamespaceSystem, "inlay-sim-probe")
		q.Spec.Max = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(most)}
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
		if err != nil {
			return nil, err
		}
		return cluster.Dynamic.Resource(elasticquota.Resource).Namespace(q.Namespace).Apply(ctx, q.Name, &unstructured.Unstructured{Object: object},
			metav1.ApplyOptions{FieldManager: "inlayctl", DryRun: []string{metav1.DryRunAll}})
	}
	return controlplane.Await(ctx, "the manager", func(ctx context.Context) bool {
		if good, err := try(ctx, "1"); err != nil || good.GetLabels()[elasticquota.ParentLabel] == "" {
			return false
		}
		_, err := try(ctx, "-1")
		return apierrors.IsForbidden(err)
	})
}
