package test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// account makes a service account in the default namespace with those rights there, and returns its token and kubeconfig.
func (s *sim) account(name string, rules ...rbacv1.PolicyRule) (token, kubeconfig string) {
	ctx, meta, create := s.t.Context(), metav1.ObjectMeta{Name: name}, metav1.CreateOptions{}
	must(s.CoreV1().ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create))
	must(s.RbacV1().Roles("default").Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, create))
	must(s.RbacV1().RoleBindings("default").Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: name}},
	}, create))
	token = must(s.CoreV1().ServiceAccounts("default").CreateToken(ctx, name, &authenticationv1.TokenRequest{}, create)).Status.Token
	config := must(clientcmd.LoadFromFile(s.kubeconfig))
	for _, user := range config.AuthInfos {
		user.Token = token
	}
	return token, write(s.t, name, string(must(clientcmd.Write(*config))))
}

func TestExplainAndTheSecurePort(t *testing.T) {
	s := startSim(t, "--profile", "empty", "--no-scheduler", "--no-manager")
	ctx := t.Context()
	must(s.CoreV1().Nodes().Create(ctx, Node("only", "T4", 1), metav1.CreateOptions{}))
	s.eventually("pods can be made", func() bool {
		_, err := s.CoreV1().Pods("default").Create(ctx, Pod("first", GPU(1, 10000, 0)), metav1.CreateOptions{})
		return err == nil
	})
	readerToken, reader := s.account("reader", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}})
	_, stranger := s.account("stranger")
	explain := func(kubeconfig string, args ...string) string {
		stdout, stderr, _ := inlayctl(t, append([]string{"explain", "--kubeconfig", kubeconfig}, args...)...)
		return stdout + stderr
	}
	s.eventually("the reader's rights", func() bool {
		return strings.Contains(explain(reader, "first", "--timeout=300ms"), "no scheduler answered within 300ms")
	})

	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	require.NoError(t, listener.Close())
	background(t, "inlay", "scheduler", "--kubeconfig", s.kubeconfig, "--authentication-kubeconfig", s.kubeconfig, "--authorization-kubeconfig", s.kubeconfig,
		"--authentication-skip-lookup", "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", port), "--metrics-bind-address=")
	s.eventually("the first pod runs", func() bool { return len(s.pods("default", "", running)) == 1 })
	must(s.CoreV1().Pods("default").Create(ctx, Pod("second", GPU(1, 10000, 0)), metav1.CreateOptions{}))

	require.Regexp(t, `(?s)default/first is on node only\..*NODE +TOTAL +device\nonly `, explain(reader, "first", "-n", "default"))
	waiting := explain(reader, "second")
	require.Regexp(t, `1 +plugin device +only +1/1 CardInsufficientMemory`, waiting)
	require.Contains(t, waiting, "it needs 10000 MiB and 0 cores, and 5360 MiB")
	require.Contains(t, explain(reader, "-f", write(t, "pod.yaml", `{kind: Pod, metadata: {name: small}, spec: {schedulerName: inlay,
  containers: [{name: a, image: a, resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 100}}}]}}`)), "default/small would go to node only.")
	require.Len(t, s.pods("default", "", func(corev1.Pod) bool { return true }), 2)
	const manifest = "../examples/deployment.yaml"
	require.Contains(t, explain(stranger, "-f", manifest), "only those who may get pods in this namespace")
	require.Contains(t, explain(reader, "-f", manifest, "-n", "kube-system"), "only those who may get pods in this namespace")
	require.Contains(t, explain(reader, "nobody"), `pods "nobody" not found`)

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	get := func(token, path string) string {
		request := must(http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", port, path), nil))
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return fmt.Sprintf("%d %s", response.StatusCode, must(io.ReadAll(response.Body)))
	}
	admin := must(clientcmd.BuildConfigFromFlags("", s.kubeconfig)).BearerToken
	for path, want := range map[string]string{
		"/apis/v1/plugins/ElasticQuota/quotas?includePods=true": `"default/second":{"isAssigned":false`,
		"/apis/v1/plugins/Inlay/plugins":                        `"source":"builtin:quota"`,
		"/metrics":                                              `inlay_plugin_calls_total{plugin="device"`,
		"/configz":                                              "componentconfig",
	} {
		require.Contains(t, get(admin, path), want)
		require.Regexp(t, "^403", get("", path))
		require.Regexp(t, "^403", get(readerToken, path))
	}
	require.Equal(t, "200 ok", get("", "/readyz"))
}
