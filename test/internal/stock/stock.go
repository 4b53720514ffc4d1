// Package stock runs Kubernetes' own binaries and Helm, from the PATH. That API server is older than the embedded
// one, and can be restarted alone.
package stock

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Namespace is where the tests install the chart.
const Namespace = "inlay-system"

// A Cluster is a connection as its administrator.
type Cluster struct {
	kubernetes.Interface
	Dynamic    dynamic.Interface
	Config     *rest.Config
	Kubeconfig string
}

// Connect makes no request.
func Connect(t testing.TB, kubeconfig string) *Cluster {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)
	config.QPS = -1
	return &Cluster{Interface: kubernetes.NewForConfigOrDie(config), Dynamic: dynamic.NewForConfigOrDie(config), Config: config, Kubeconfig: kubeconfig}
}

// Start runs etcd and kube-apiserver on loopback, without controllers, and returns once they are ready. The flags
// are the API server's.
func Start(t testing.TB, flags ...string) (c *Cluster, apiServer *Process) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.IPv4(10, 96, 0, 1)}, nil)
	require.NoError(t, err)
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	token, accounts, ports := rand.Text(), File(t, accountKey), freePorts(t, 3)
	etcd, peer := fmt.Sprint("http://127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1])
	// This etcd is too old to report its progress when asked, which the API server's cache would wait for.
	Run(t, "etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls="+peer, "--unsafe-no-fsync",
		"--experimental-watch-progress-notify-interval=500ms")
	apiServer = Run(t, append([]string{
		"kube-apiserver", "--etcd-servers=" + etcd, fmt.Sprint("--secure-port=", ports[2]),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + File(t, certificate), "--tls-private-key-file=" + File(t, key),
		"--token-auth-file=" + File(t, []byte(token+",admin,admin,system:masters\n")), "--authorization-mode=Node,RBAC",
		"--service-account-key-file=" + accounts, "--service-account-signing-key-file=" + accounts,
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged",
		"--disable-admission-plugins=TaintNodesByCondition",
	}, flags...)...)
	server := &rest.Config{Host: fmt.Sprint("https://127.0.0.1:", ports[2]), TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
	c = Connect(t, Kubeconfig(t, server, token))
	apiServer.Await(t, "the API server is ready", func() bool { return c.Ready(t) })
	return c, apiServer
}

// Ready reports whether the API server is.
func (c *Cluster) Ready(t testing.TB) bool {
	return c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
}

func freePorts(t testing.TB, count int) (ports []int) {
	for range count {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// File returns the path of a new file.
func File(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// Kubeconfig returns the path of one for a server and a token.
func Kubeconfig(t testing.TB, server *rest.Config, token string) string {
	const name = "test"
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server.Host, CertificateAuthorityData: server.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	require.NoError(t, err)
	return File(t, text)
}

// Helm returns a command that knows no cluster, and runs in the repository's root.
func Helm(t testing.TB, args ...string) *exec.Cmd {
	helm := exec.CommandContext(t.Context(), "helm", append(args, "--namespace", Namespace)...)
	helm.Dir, helm.Env = "../..", []string{"HOME=" + t.TempDir()}
	return helm
}

// Helm runs a command that must succeed.
func (c *Cluster) Helm(t testing.TB, args ...string) {
	t.Helper()
	output, err := Helm(t, append(args, "--kubeconfig", c.Kubeconfig)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
