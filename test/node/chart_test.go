//go:build linux

package node

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

const wholeCluster = "--values=deploy/whole-cluster.yaml"

// likeGKE admits the critical priority classes only in a namespace that has a quota for them.
const likeGKE = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]`

// A release is the chart in a cluster that has the real node and a default scheduler.
type release struct {
	*rig
	*stock.Cluster
	t     *testing.T
	began time.Time
}

func newRelease(t *testing.T, n *rig, c *stock.Cluster) *release {
	r := &release{Cluster: c, t: t, began: time.Now()}
	stock.Run(t, "kube-scheduler", "--kubeconfig="+c.Kubeconfig, "--secure-port=0", "--leader-elect=false")
	load(t, binary("inlay-image.tar"))
	r.rig = n.join(t, c)
	_, err := c.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: stock.Namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	label := []byte(`{"metadata": {"labels": {"inlay.dev/enabled": "true"}}}`)
	_, err = c.CoreV1().Nodes().Patch(t.Context(), nodeName, types.MergePatchType, label, metav1.PatchOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			for _, pod := range r.own() {
				log := r.log(pod)
				t.Logf("%s has status %v, and ends with:\n%s", pod.Name, pod.Status.ContainerStatuses, log[max(0, len(log)-2000):])
			}
		}
	})
	return r
}

func (r *release) step(what string) { r.t.Logf("%5.1f s: %s", time.Since(r.began).Seconds(), what) }

// apply installs or upgrades, and returns once only the new pods are left.
func (r *release) apply(flags ...string) {
	r.step("helm upgrade --install " + strings.Join(flags, " "))
	r.Helm(r.t, append([]string{
		"upgrade", "--install", "inlay", "deploy/chart", "--wait", "--timeout=3m", "--set=image.pullPolicy=Never",
		"--set=agent.backend=fake,agent.args={--fake-card=MI210,--fake-count=2},agent.stateDir=/var/lib/inlay-chart",
	}, flags...)...)
	eventually(r.t, "the old pods have gone", func() bool { return len(r.own()) == 5 })
}

func (r *release) own() []corev1.Pod {
	list, err := r.CoreV1().Pods(stock.Namespace).List(context.WithoutCancel(r.t.Context()), metav1.ListOptions{})
	require.NoError(r.t, err)
	return list.Items
}

func (r *release) log(pod corev1.Pod) (log string) {
	paths, _ := filepath.Glob("/var/log/pods/*_" + string(pod.UID) + "/*/*.log")
	for _, path := range paths {
		text, _ := os.ReadFile(path) // The kubelet may have removed it since.
		log += string(text)
	}
	return log
}

// requireHealthy shows that the roles are enough for all that has been done so far.
func (r *release) requireHealthy() {
	for _, pod := range r.own() {
		status := pod.Status.ContainerStatuses[0]
		require.Equal(r.t, "inlay-"+status.Name, pod.Spec.ServiceAccountName)
		require.True(r.t, status.Ready && status.RestartCount == 0, pod.Name)
		log := r.log(pod)
		require.NotContains(r.t, log, "forbidden", pod.Name)
		require.True(r.t, log != "" || status.Name == "agent", "%s has no log", pod.Name)
	}
}

func (r *release) webhooks() (names []string, configurations int) {
	mutating, err := r.AdmissionregistrationV1().MutatingWebhookConfigurations().List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	validating, err := r.AdmissionregistrationV1().ValidatingWebhookConfigurations().List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, configuration := range validating.Items {
		for _, hook := range configuration.Webhooks {
			names = append(names, hook.Name)
		}
	}
	return names, len(mutating.Items) + len(validating.Items)
}

// uninstall leaves the users' pods and quotas, and nothing that could refuse a request.
func (r *release) uninstall(running []corev1.Pod) {
	r.requireHealthy()
	r.step("helm uninstall")
	r.Helm(r.t, "uninstall", "inlay")
	eventually(r.t, "Inlay's pods have gone", func() bool { return len(r.own()) == 0 })
	_, configurations := r.webhooks()
	require.Zero(r.t, configurations)
	_, err := r.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(r.t.Context(), "inlay-agent", metav1.GetOptions{})
	require.True(r.t, apierrors.IsNotFound(err), "%v", err)
	require.NotNil(r.t, r.quota("team"))
	require.NoError(r.t, r.createQuota(ElasticQuota("late", "", "cpu=1")))
	r.awaitNoCards(r.t)
	r.requireUndisturbed(running)
	r.step("done")
}

func (r *release) requireUndisturbed(before []corev1.Pod) {
	now := r.pods(r.t)
	for _, was := range before {
		at := slices.IndexFunc(now, func(pod corev1.Pod) bool { return pod.UID == was.UID && pod.DeletionTimestamp == nil })
		require.GreaterOrEqual(r.t, at, 0, "%s has gone", was.Name)
		require.Equal(r.t, containerID(&was, "a"), containerID(&now[at], "a"), "%s was restarted", was.Name)
		require.Equal(r.t, "alive\n", r.exec(r.t, &was, "a", "echo alive"))
	}
}

func (r *release) definition() metav1.Object {
	resource := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	object, err := r.Dynamic.Resource(resource).Get(r.t.Context(), elasticquota.Resource.GroupResource().String(), metav1.GetOptions{})
	require.NoError(r.t, err)
	return object
}

func TestTheChartInstallsUpgradesAndUninstalls(t *testing.T) {
	n, kubeconfig := theNode(t), filepath.Join(t.TempDir(), "kubeconfig")
	sim := stock.Run(t, binary("inlayctl"), "sim", "--profile=empty", "--no-scheduler", "--no-manager", "--write-kubeconfig="+kubeconfig)
	sim.Await(t, "the cluster is ready", func() bool {
		_, err := os.Stat(kubeconfig)
		return err == nil
	})
	r := newRelease(t, n, stock.Connect(t, kubeconfig))
	// The embedded cluster lacks the controller that does this.
	authority := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": string(r.Config.CAData)}}
	_, err := r.CoreV1().ConfigMaps(stock.Namespace).Create(t.Context(), authority, metav1.CreateOptions{})
	require.NoError(t, err)
	// It has the definitions already, as if from Koordinator.
	foreign := r.definition()

	r.serveNVIDIA()
	r.apply()
	first := r.deploy("named", "inlay", nil)
	names, configurations := r.webhooks()
	require.Subset(t, []string{"pod-resize.inlay.dev", "lenient.pod-resize.inlay.dev"}, names)
	require.Equal(t, 2, configurations)
	r.requireHealthy()

	old := r.own()
	r.apply(wholeCluster, "--set=agent.podAnnotations.upgraded=once,deviceConfig.enabled=true")
	for _, pod := range r.own() {
		replaced := !slices.ContainsFunc(old, func(was corev1.Pod) bool { return was.UID == pod.UID })
		require.True(t, replaced, pod.Name)
	}
	r.requireUndisturbed(first)
	r.uninstall(r.use())
	require.Equal(t, foreign.GetResourceVersion(), r.definition().GetResourceVersion())
}

func TestAllComponentsWorkOnKubernetes134(t *testing.T) {
	n := theNode(t)
	c, _ := stock.Start(t, "--admission-control-config-file="+stock.File(t, []byte(likeGKE)))
	server, err := c.Discovery().ServerVersion()
	require.NoError(t, err)
	require.Contains(t, server.GitVersion, "v1.34.")
	stock.Run(t, "kube-controller-manager", "--kubeconfig="+c.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--root-ca-file="+stock.File(t, c.Config.CAData), "--flex-volume-plugin-dir="+t.TempDir())
	r := newRelease(t, n, c)
	r.apply(wholeCluster)
	require.Equal(t, "inlay", r.definition().GetAnnotations()["meta.helm.sh/release-name"])
	r.uninstall(r.use())
}
