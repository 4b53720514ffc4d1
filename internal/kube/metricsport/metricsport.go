// Package metricsport serves a daemon's metrics as kube-scheduler does: by HTTPS, to callers whose token the API server
// knows and who may get /metrics. The series name every team's pods.
package metricsport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// Options says where and how metrics are served.
type Options struct {
	// Address is empty for nowhere.
	Address string
	// Insecure serves plain HTTP to anyone.
	Insecure bool
}

// AddFlags adds the flags, with a default address.
func (o *Options) AddFlags(flags *pflag.FlagSet, address string) {
	flags.StringVar(&o.Address, "metrics-bind-address", address, "Where to serve /metrics by HTTPS, to callers who may get that path; empty for nowhere.")
	flags.BoolVar(&o.Insecure, "metrics-insecure", false, "Serve /metrics by plain HTTP to anyone, such as a proxy of your own.")
}

// Serve serves /metrics, and /healthz to anyone, until ctx ends. It only logs a failure, because the address is a
// default and no reason to stop a daemon.
func (o Options) Serve(ctx context.Context, client kubernetes.Interface, metrics prometheus.Gatherer) {
	if o.Address == "" {
		return
	}
	if err := o.serve(ctx, client, metrics); !errors.Is(err, http.ErrServerClosed) {
		klog.FromContext(ctx).Error(err, "Metrics are not served; choose another --metrics-bind-address")
	}
}

func (o Options) serve(ctx context.Context, client kubernetes.Interface, metrics prometheus.Gatherer) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	server := &http.Server{Addr: o.Address, Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	handler := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4})
	if o.Insecure {
		mux.Handle("GET /metrics", handler)
		return server.ListenAndServe()
	}
	handler, err := protect(handler, client)
	if err != nil {
		return err
	}
	mux.Handle("GET /metrics", handler)
	certificate, err := selfSigned()
	if err != nil {
		return err
	}
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return server.ListenAndServeTLS("", "")
}

// protect asks the API server about each caller. It keeps the answers for several scrapes, since every node asks.
func protect(handler http.Handler, client kubernetes.Interface) (http.Handler, error) {
	const allowedFor, deniedFor, timeout = 2 * time.Minute, 10 * time.Second, 10 * time.Second
	retries := &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 1.5, Steps: 3}
	authenticator, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		TokenAccessReviewClient: client.AuthenticationV1(), TokenAccessReviewTimeout: timeout, CacheTTL: allowedFor, WebhookRetryBackoff: retries,
	}.New()
	if err != nil {
		return nil, err
	}
	authorizer, err := authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: client.AuthorizationV1(), AllowCacheTTL: allowedFor, DenyCacheTTL: deniedFor, WebhookRetryBackoff: retries,
	}.New()
	if err != nil {
		return nil, err
	}
	handler = filters.WithAuthorization(handler, authorizer, scheme.Codecs)
	handler = filters.WithAuthentication(handler, authenticator, filters.Unauthorized(scheme.Codecs), nil, nil)
	return filters.WithRequestInfo(handler, &request.RequestInfoFactory{}), nil
}

func selfSigned() (tls.Certificate, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}
