package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"os"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/server/v3/embed"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
)

// ContextName names the cluster, user and context in the kubeconfig.
const ContextName = "inlay-sim"

const loopback = "127.0.0.1"

// startEtcd returns etcd's address, which is a socket in the working directory.
func startEtcd() (string, error) {
	client, peer := url.URL{Scheme: "unix", Host: "etcd-client:0"}, url.URL{Scheme: "unix", Host: "etcd-peer:0"}
	config := embed.NewConfig()
	config.Dir, config.LogLevel = "etcd", "error"
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{client}, []url.URL{client}
	config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{peer}, []url.URL{peer}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	// Nothing here outlives the process, and a lone member need not wait long to elect itself.
	config.UnsafeNoFsync, config.TickMs, config.ElectionMs = true, 20, 100
	config.QuotaBackendBytes = 8 << 30
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return "", err
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return client.String(), nil
	case err := <-etcd.Err():
		return "", err
	}
}

// prepareAPIServer makes fresh credentials and a kubeconfig, and returns what runs the server.
func prepareAPIServer(ctx context.Context, etcd string) (func(context.Context) error, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	if err := writeCredentials("https://" + listener.Addr().String()); err != nil {
		return nil, err
	}
	server := options.NewServerRunOptions()
	flags := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	for _, set := range server.Flags().FlagSets {
		flags.AddFlagSet(set)
	}
	err = flags.Parse([]string{
		"--etcd-servers=" + etcd,
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--endpoint-reconciler-type=none",
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
		"--token-auth-file=tokens.csv", "--authorization-mode=Node,RBAC",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16",
		"--allow-privileged",
		// Nothing here would take the not-ready taint off a new node.
		"--disable-admission-plugins=TaintNodesByCondition",
	})
	if err != nil {
		return nil, err
	}
	server.SecureServing.Listener, server.SecureServing.BindPort = listener, listener.Addr().(*net.TCPAddr).Port
	if err := server.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return nil, err
	}
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	completed, err := server.Complete(ctx)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return runBackdating(ctx, completed) }, utilerrors.NewAggregate(completed.Validate())
}

// LoopbackCertificate returns a fresh certificate, followed by its own authority, and its key.
func LoopbackCertificate() (certificate, key []byte, err error) {
	// A pod on a real node calls the API server by the first address of the Services' range.
	return cert.GenerateSelfSignedCertKey(loopback, []net.IP{net.IPv4(10, 96, 0, 1)}, []string{"localhost"})
}

func writeCredentials(address string) error {
	certificate, key, err := LoopbackCertificate()
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	return errors.Join(
		os.WriteFile("server.crt", certificate, 0o600),
		os.WriteFile("server.key", key, 0o600),
		os.WriteFile("accounts.key", accountKey, 0o600),
		os.WriteFile("tokens.csv", []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{ContextName: {Server: address, CertificateAuthorityData: certificate}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{ContextName: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{ContextName: {Cluster: ContextName, AuthInfo: ContextName}},
			CurrentContext: ContextName,
		}, startingFile))
}
