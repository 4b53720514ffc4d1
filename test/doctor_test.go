package test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// doctor returns the advice of the checks that fail, by name.
func doctor(t *testing.T, kubeconfig string) map[string]string {
	t.Helper()
	stdout, stderr, err := inlayctl(t, "doctor", "--kubeconfig", kubeconfig, "--json")
	var report struct {
		Checks []struct {
			Name, Advice string
			OK           bool
		}
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report), stderr)
	require.NotEmpty(t, report.Checks)
	failed := map[string]string{}
	for _, check := range report.Checks {
		if !check.OK {
			failed[check.Name] = check.Advice
			require.Contains(t, stderr, check.Name)
		}
	}
	require.Equal(t, len(failed) == 0, err == nil, stderr)
	return failed
}

func TestDoctor(t *testing.T) {
	s := startSim(t, "--profile", write(t, "profile.yaml", "version: 1\nnodes: [{name: a100, card: A100, cpu: 8, memory: 8Gi}, {name: k100, card: K100, cpu: 8, memory: 8Gi}]"))
	ctx, create := t.Context(), metav1.CreateOptions{}
	s.eventually("pods can be created", func() bool {
		_, err := s.CoreV1().ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{})
		return err == nil
	})
	require.Empty(t, doctor(t, s.kubeconfig))
	text, _, err := inlayctl(t, "doctor", "--kubeconfig", s.kubeconfig)
	require.NoError(t, err)
	require.Regexp(t, `(?m)^ok +cards +2 nodes with cards: 8 x DCU-K100, 8 x NVIDIA A100`, text)
	require.NotContains(t, text, "unknown", "both dry runs are admitted")
	require.Empty(t, must(s.CoreV1().Pods("").List(ctx, metav1.ListOptions{})).Items)

	stranger, config := filepath.Join(t.TempDir(), "kubeconfig"), must(clientcmd.LoadFromFile(s.kubeconfig))
	for _, user := range config.AuthInfos {
		user.Impersonate = "stranger"
	}
	require.NoError(t, clientcmd.WriteToFile(*config, stranger))
	require.Contains(t, doctor(t, stranger)["cards"], "you lack the right to list nodes")

	must(s.CoreV1().Namespaces().Create(ctx, new(typed[corev1.Namespace](parse(
		"{apiVersion: v1, kind: Namespace, metadata: {name: inlay-system, labels: {pod-security.kubernetes.io/enforce: baseline}}}"))), create))
	must(s.AppsV1().DaemonSets("kube-system").Create(ctx, new(typed[appsv1.DaemonSet](parse(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvdp},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: nvidia/k8s-device-plugin}]}}}}`))), create))
	must(s.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, new(typed[registrationv1.ValidatingWebhookConfiguration](parse(
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: left-behind}, webhooks: [{
  name: gone.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: gone}},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`))), create))
	var failed map[string]string
	s.eventually("the API server calls the webhook", func() bool {
		failed = doctor(t, s.kubeconfig)
		return strings.Contains(failed["webhooks"], "No GPU pod can be created")
	})
	require.Len(t, failed, 3)
	require.Contains(t, failed["webhooks"], "default/gone has no ready pod")
	require.Contains(t, failed["pod-security"], "level baseline")
	require.Regexp(t, `^On 1 node \(a100.*kube-system/nvdp`, failed["device-plugins"])

	require.NoError(t, s.Cancel())
	require.NoError(t, s.Wait())
	failed = doctor(t, stranger)
	require.Len(t, failed, 1)
	require.Contains(t, failed["connection"], "Cannot reach the cluster")
}
