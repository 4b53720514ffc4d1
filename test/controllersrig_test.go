package test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

// A controllerRig is a simulation of eight nodes with eight cards each, in which one other project's controller runs.
type controllerRig struct {
	*sim
	*testing.T
}

// A project says how to run a controller that test/controllers/build has made.
type project struct {
	name string
	// manifests is the folder of its source that holds its definitions and webhook configurations.
	manifests string
	// config is its configuration, less the addresses.
	config string
	flags  []string
}

// start runs a project's controller, with its webhooks, until the test ends.
func (r controllerRig) start(p project) {
	program := filepath.Join(os.Getenv("INLAY_CONTROLLERS"), p.name)
	manifests := filepath.Join(program+"-source", p.manifests)
	hooks := &envtest.WebhookInstallOptions{LocalServingHost: "127.0.0.1", Paths: []string{filepath.Join(manifests, "webhook/manifests.yaml")}}
	require.NoError(r, hooks.PrepWithoutInstalling())
	r.Cleanup(func() { _ = hooks.Cleanup() })
	address := fmt.Sprint("127.0.0.1:", hooks.LocalServingPort)

	files := &envtest.CRDInstallOptions{Paths: []string{filepath.Join(manifests, "crd/bases")}, ErrorIfPathMissing: true}
	require.NoError(r, envtest.ReadCRDFiles(files))
	for _, crd := range files.CRDs {
		// Kueue does not start until it has found these. With one version they are never called.
		crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Storage })
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: new("https://" + address + "/convert")}, ConversionReviewVersions: []string{"v1"},
		}}
	}
	require.NoError(r, envtest.CreateCRDs(r.config, files.CRDs))
	require.NoError(r, envtest.WaitForCRDs(r.config, files.CRDs, envtest.CRDInstallOptions{MaxTime: 2 * time.Minute, PollInterval: 50 * time.Millisecond}))

	config := fmt.Sprintf("%s\nkind: Configuration\nleaderElection: {leaderElect: false}\nmetrics: {bindAddress: '0'}\nhealth: {healthProbeBindAddress: '0'}\n"+
		"webhook: {host: 127.0.0.1, port: %d, certDir: %q}\n", p.config, hooks.LocalServingPort, hooks.LocalServingCertDir)
	process := stock.Run(r.T, append([]string{program, "--kubeconfig", r.kubeconfig, "--config", stock.File(r.T, []byte(config))}, p.flags...)...)
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool()}}
	dialer.Config.RootCAs.AppendCertsFromPEM(hooks.LocalServingCAData)
	process.Await(r.T, "its webhooks are served", func() bool {
		connection, err := dialer.DialContext(r.Context(), "tcp", address)
		return err == nil && connection.Close() == nil && bytes.Contains(process.Log(), []byte("Starting workers"))
	})
	// The configurations have the same names in every project, and so replace the last one's.
	require.NoError(r, hooks.Install(r.config))
	r.eventually("the API server calls them", func() bool {
		_, err := r.CoreV1().Pods("default").Create(r.Context(), Pod("probe", Want{}), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		// The last project's webhooks fail it, and before the first one's nothing counts a call.
		metrics, _ := r.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(r.Context())
		return err == nil && bytes.Contains(metrics, []byte(`name="mpod.kb.io"`))
	})
}

func (r controllerRig) objects(m *manifest) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(m.GroupVersionKind())
	return dynamic.NewForConfigOrDie(r.config).Resource(resource).Namespace(m.GetNamespace())
}

// create writes POD for a pod template that wants a whole node, and does not end. It tries again while a webhook starts, or a
// definition is not yet served.
func (r controllerRig) create(text string) *manifest {
	r.Helper()
	restart := "Never"
	if strings.Contains(text, "kind: LeaderWorkerSet") {
		restart = "Always"
	}
	m := parse(strings.NewReplacer("\t", " ", "POD", "{metadata: {annotations: {inlay.dev/run-for: 1h}}, spec: {schedulerName: inlay, terminationGracePeriodSeconds: 0, "+
		"restartPolicy: "+restart+", containers: [{name: main, image: example.com/app, resources: {limits: {nvidia.com/gpu: 8}}}]}}").Replace(text))
	var err error
	r.eventually("the API server can answer", func() bool {
		_, err = r.objects(m).Create(r.Context(), m, metav1.CreateOptions{})
		return !apierrors.IsInternalError(err) && !apierrors.IsNotFound(err)
	})
	require.NoError(r, err)
	return m
}

// inNamespace gives a workload a namespace of its own, and three nodes to other pods. It returns what ends those.
func (r controllerRig) inNamespace(name string) (freeNodes func()) {
	_, err := r.CoreV1().Namespaces().Create(r.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(r, err)
	for i := range 3 {
		_, err := r.CoreV1().Pods("default").Create(r.Context(), Pod(fmt.Sprint("other-", i), GPU(8, 0, -1)), metav1.CreateOptions{})
		require.NoError(r, err)
	}
	r.awaitRunning("default", 3)
	return func() {
		require.NoError(r, r.CoreV1().Pods("default").DeleteCollection(r.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	}
}

func bound(pod corev1.Pod) bool { return pod.Spec.NodeName != "" }

func (r controllerRig) awaitRunning(namespace string, count int) {
	r.Helper()
	r.eventually(fmt.Sprint(count, " pods of ", namespace, " run"), func() bool { return len(r.pods(namespace, "", running)) == count })
}

// awaitRefusal returns once so many pods have been told a reason. At no time may more than some others have a node.
func (r controllerRig) awaitRefusal(namespace string, count int, reason string, others int) {
	r.Helper()
	r.eventually(fmt.Sprint(count, " pods are told: ", reason), func() bool {
		told := r.pods(namespace, "", func(pod corev1.Pod) bool {
			return !bound(pod) && len(pod.Status.Conditions) > 0 && strings.Contains(pod.Status.Conditions[0].Message, reason)
		})
		require.LessOrEqual(r, len(r.pods(namespace, "", bound)), others)
		return len(told) == count
	})
}

// end deletes a workload and its pods. The garbage collector would take half a minute to learn of a new kind.
func (r controllerRig) end(m *manifest) {
	ctx, namespace, all, now := r.Context(), m.GetNamespace(), metav1.ListOptions{}, *metav1.NewDeleteOptions(0)
	now.PropagationPolicy = new(metav1.DeletePropagationBackground)
	require.NoError(r, r.objects(m).Delete(ctx, m.GetName(), now))
	r.eventually("its pods are gone", func() bool {
		require.NoError(r, r.BatchV1().Jobs(namespace).DeleteCollection(ctx, now, all))
		require.NoError(r, r.AppsV1().StatefulSets(namespace).DeleteCollection(ctx, now, all))
		require.NoError(r, r.CoreV1().Pods(namespace).DeleteCollection(ctx, now, all))
		return len(r.pods(namespace, "", func(corev1.Pod) bool { return true })) == 0
	})
}

func (r controllerRig) explain(namespace, what string) string {
	output, err := command(r.T, r.TempDir(), "inlayctl", "explain", what, "-n", namespace, "--kubeconfig", r.kubeconfig).CombinedOutput()
	require.NoError(r, err, string(output))
	return string(output)
}
