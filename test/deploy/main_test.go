// Package deploy tests Inlay as it is installed: the chart's flags and rights against Kubernetes' own API server,
// and the release. It is slow and needs the programs of .ci/node-tools, so it runs only with `make test-deploy`.
package deploy

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

func enabled(t *testing.T) {
	if os.Getenv("INLAY_TEST_DEPLOY") == "" {
		t.Skip("run `make test-deploy`")
	}
}

func binary(name string) string { return filepath.Join(os.Getenv("INLAY_BIN"), name) }

// fifth is a fifth of a T4.
var fifth = testkit.GPU(1, 3072, 20)

// A cluster has the chart but no kubelet, so the tests run its processes themselves.
type cluster struct {
	*stock.Cluster
	t         *testing.T
	apiServer *stock.Process
	cache     string
}

func newCluster(t *testing.T, values ...string) *cluster {
	enabled(t)
	c := &cluster{t: t, cache: t.TempDir()}
	c.Cluster, c.apiServer = stock.Start(t)
	c.install(values...)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := c.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(t.Context(), account, metav1.CreateOptions{})
	require.NoError(t, err)
	return c
}

func (c *cluster) install(values ...string) {
	c.Helm(c.t, append([]string{"upgrade", "--install", "inlay", "deploy/chart", "--create-namespace"}, values...)...)
}

// scheduler runs a replica with the chart's flags, configuration and account.
func (c *cluster) scheduler(flags ...string) *stock.Process {
	const name = "inlay-scheduler"
	ctx := c.t.Context()
	deployment, err := c.AppsV1().Deployments(stock.Namespace).Get(ctx, name, metav1.GetOptions{})
	require.NoError(c.t, err)
	files, err := c.CoreV1().ConfigMaps(stock.Namespace).Get(ctx, "inlay-config", metav1.GetOptions{})
	require.NoError(c.t, err)
	token, err := c.CoreV1().ServiceAccounts(stock.Namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	args := append([]string{binary("inlay")}, deployment.Spec.Template.Spec.Containers[0].Args...)
	args = append(args, "--config="+stock.File(c.t, []byte(files.Data["scheduler.yaml"])), "--plugin-cache-dir="+c.cache,
		"--kubeconfig="+stock.Kubeconfig(c.t, c.Config, token.Status.Token), "--secure-port=0", "--metrics-bind-address=")
	p := stock.Run(c.t, append(args, flags...)...)
	c.awaitCandidate(p)
	return p
}

func (c *cluster) awaitCandidate(p *stock.Process) {
	p.Await(c.t, "the scheduler has read the cluster", func() bool { return bytes.Contains(p.Log(), []byte("to acquire leader lease")) })
}

// devicePlugins answers for all nodes until it is stopped.
func (c *cluster) devicePlugins() (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = simnode.AnswerHandOvers(ctx, c) }) // If it fails, no pod is served.
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return stop
}

func (c *cluster) pods() []corev1.Pod {
	list, err := c.CoreV1().Pods(metav1.NamespaceDefault).List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	return list.Items
}

// watchPods starts now, and goes on when the API server drops it for being slow.
func (c *cluster) watchPods(selector string) watch.Interface {
	list, err := c.CoreV1().Pods(metav1.NamespaceDefault).List(c.t.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(c.t, err)
	source := cache.NewListWatchFromClient(c.CoreV1().RESTClient(), "pods", metav1.NamespaceDefault, fields.ParseSelectorOrDie(selector))
	changes, err := watchtools.NewRetryWatcherWithContext(c.t.Context(), list.ResourceVersion, source)
	require.NoError(c.t, err)
	return changes
}

func requireNothingForbidden(t *testing.T, p *stock.Process) {
	for line := range strings.Lines(string(p.Log())) {
		require.NotContains(t, line, "forbidden")
	}
}
