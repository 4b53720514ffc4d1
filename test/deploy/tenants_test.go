package deploy

import (
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/test/internal/stock"
	"github.com/inlay-scheduler/inlay/test/internal/tenancy"
)

// manager runs a replica with the chart's flags and account, but with its webhooks on loopback.
func (c *cluster) manager(flags ...string) *stock.Process {
	const name = "inlay-manager"
	ctx := c.t.Context()
	deployment, err := c.AppsV1().Deployments(stock.Namespace).Get(ctx, name, metav1.GetOptions{})
	require.NoError(c.t, err)
	token, err := c.CoreV1().ServiceAccounts(stock.Namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	args := append([]string{binary("inlay")}, deployment.Spec.Template.Spec.Containers[0].Args...)
	args = append(args, "--kubeconfig="+stock.Kubeconfig(c.t, c.Config, token.Status.Token), "--cert-dir="+c.t.TempDir(), "--health-probe-bind-address=",
		"--webhook-service=", "--webhook-url=https://localhost:0", "--webhook-bind-address=127.0.0.1:0")
	p := stock.Run(c.t, append(args, flags...)...)
	p.Await(c.t, "the manager has registered its webhooks", func() bool {
		registered, err := c.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
		return err == nil && len(registered.Webhooks) > 0
	})
	return p
}

func TestTenantsUnderTheChartsDefaults(t *testing.T) {
	c, schedulers, managers := newCluster(t), tenancy.FreeAddress(t), tenancy.FreeAddress(t)
	daemons := []*stock.Process{c.manager("--metrics-bind-address=" + managers), c.scheduler("--metrics-bind-address=" + schedulers)}
	tenancy.Run(t, c.Cluster, map[string]string{schedulers: `pod="secret-project"`, managers: `elasticquota_name="blue"`})
	for _, p := range daemons {
		requireNothingForbidden(t, p)
	}
}
