//go:build linux

package node

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

// deploy runs three replicas that each take a quarter of a card, and returns all users' pods.
func (r *release) deploy(name, scheduler string, labels map[string]string) (pods []corev1.Pod) {
	const replicas = 3
	r.step("a Deployment")
	container, own := AMD(1, 4096, 25).Container("a"), map[string]string{"app": name}
	container.Image, container.ImagePullPolicy = image, corev1.PullNever
	_, err := r.AppsV1().Deployments(metav1.NamespaceDefault).Create(r.t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: own},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: own}, Spec: corev1.PodSpec{
				SchedulerName: scheduler, Containers: []corev1.Container{container},
				AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(0)),
			}},
		},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	eventually(r.t, "the replicas exist", func() bool {
		return len(slices.DeleteFunc(r.pods(r.t), func(pod corev1.Pod) bool { return pod.Labels["app"] != name })) == replicas
	})
	pods = r.awaitRunning(r.t)
	for _, pod := range pods {
		require.Equal(r.t, "inlay", pod.Spec.SchedulerName)
		require.Equal(r.t, "4096m /dev/kfd\n", r.exec(r.t, &pod, "a", "echo $HIP_DEVICE_MEMORY_LIMIT $(ls /dev/kfd)"))
	}
	return pods
}

func (r *release) createQuota(q *elasticquota.ElasticQuota, dryRun ...string) error {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
	require.NoError(r.t, err)
	_, err = r.Dynamic.Resource(elasticquota.Resource).Namespace(q.Namespace).Create(r.t.Context(), &unstructured.Unstructured{Object: object}, metav1.CreateOptions{DryRun: dryRun})
	return err
}

// quota returns nil for one that does not exist.
func (r *release) quota(name string) *elasticquota.ElasticQuota {
	list, err := r.Dynamic.Resource(elasticquota.Resource).List(r.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	require.NoError(r.t, err)
	if len(list.Items) == 0 {
		return nil
	}
	var q elasticquota.ElasticQuota
	require.NoError(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[0].Object, &q))
	return &q
}

// use tries what whole-cluster.yaml turns on, and returns all users' pods.
func (r *release) use() []corev1.Pod {
	t := r.t
	eventually(t, "a webhook refuses a bad quota", func() bool {
		return apierrors.IsForbidden(r.createQuota(ElasticQuota("bad", "cpu=2", "cpu=1"), metav1.DryRunAll))
	})
	require.NoError(t, r.createQuota(ElasticQuota("team", "", "inlay.dev/gpu-milli=1000")))
	pods := r.deploy("managed", "", map[string]string{"kaiwo.silogen.ai/managed": "true", elasticquota.NameLabel: "team"})

	r.step("quotas, an explanation and metrics")
	eventually(t, "the quota's status shows three quarters of a card", func() bool {
		used := r.quota("team").Status.Used[elasticquota.GPUMilli]
		return used.Value() == 750
	})
	_, err := r.Dynamic.Resource(elasticquota.ProfileResource).Namespace(metav1.NamespaceDefault).Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": elasticquota.ProfileResource.GroupVersion().String(), "kind": "ElasticQuotaProfile",
		"metadata": map[string]any{"name": "pool"}, "spec": map[string]any{"quotaName": "pool", "nodeSelector": map[string]any{}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	eventually(t, "the profile's and the built-in quotas exist", func() bool { return r.quota("pool") != nil && r.quota("koordinator-default-quota") != nil })
	output, err := exec.CommandContext(t.Context(), binary("inlayctl"), "explain", pods[0].Name, "--kubeconfig", r.Cluster.Kubeconfig).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), nodeName)
	r.requireMetrics()
	r.requireConfined(pods[0])
	return pods
}

// requireMetrics scrapes as the ServiceMonitor does, for the series that the alerts and the dashboard read.
func (r *release) requireMetrics() {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	var all strings.Builder
	for _, pod := range r.own() {
		for _, port := range pod.Spec.Containers[0].Ports {
			if port.Name != "metrics" && port.Name != "secure" {
				continue
			}
			request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, fmt.Sprintf("https://%s:%d/metrics", pod.Status.PodIP, port.ContainerPort), nil)
			require.NoError(r.t, err)
			anonymous, err := client.Do(request)
			require.NoError(r.t, err)
			_ = anonymous.Body.Close()
			require.Contains(r.t, []int{http.StatusUnauthorized, http.StatusForbidden}, anonymous.StatusCode, pod.Name)
			request.Header.Set("Authorization", "Bearer "+r.Config.BearerToken)
			response, err := client.Do(request)
			require.NoError(r.t, err)
			_, err = io.Copy(&all, response.Body)
			_ = response.Body.Close()
			require.NoError(r.t, err)
			require.Equal(r.t, http.StatusOK, response.StatusCode, pod.Name)
		}
	}
	paths, _ := filepath.Glob("../../deploy/chart/monitoring/*")
	require.Len(r.t, paths, 2)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(r.t, err)
		for _, name := range regexp.MustCompile(`\b(inlay|hami|scheduler|leader)_\w+`).FindAllString(string(text), -1) {
			// That one appears with the first eviction.
			require.True(r.t, strings.Contains(all.String(), "\n"+name+"{") || name == "inlay_quota_evictions_total", "nothing serves %s", name)
		}
	}
}

func (r *release) requireConfined(pod corev1.Pod) {
	patch, options := []byte(`{"metadata": {"annotations": {"example.com/note": "x"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	for _, agentsNode := range []string{nodeName, "another"} {
		config := rest.CopyConfig(r.Config)
		config.Impersonate = rest.ImpersonationConfig{
			UserName: "system:serviceaccount:" + stock.Namespace + ":inlay-agent", Extra: map[string][]string{"authentication.kubernetes.io/node-name": {agentsNode}},
		}
		agent := kubernetes.NewForConfigOrDie(config).CoreV1()
		_, nodeErr := agent.Nodes().Patch(r.t.Context(), nodeName, types.MergePatchType, patch, options)
		_, podErr := agent.Pods(pod.Namespace).Patch(r.t.Context(), pod.Name, types.MergePatchType, patch, options)
		for _, err := range []error{nodeErr, podErr} {
			if agentsNode == nodeName {
				require.NoError(r.t, err)
			} else {
				require.ErrorContains(r.t, err, "only its own node")
			}
		}
	}
}
