package scheduler

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	serverfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/client-go/kubernetes/scheme"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
)

// likeMetrics has the routes under /apis authorized as /metrics is. Every signed-in user may get /apis/*, which the
// API server uses for discovery.
type likeMetrics struct{ request.RequestInfoFactory }

func (l *likeMetrics) NewRequestInfo(r *http.Request) (*request.RequestInfo, error) {
	info, err := l.RequestInfoFactory.NewRequestInfo(r)
	if err == nil && strings.HasPrefix(info.Path, "/apis/") {
		info.Path = "/metrics"
	}
	return info, err
}

// addSecureRoutes serves further routes on the secure port. Upstream's mux is private, so the port is served here,
// with upstream's authentication and authorization, and its own server moves behind it onto a listener in memory.
func addSecureRoutes(ctx context.Context, c *appconfig.Config, routes *http.ServeMux, unready func() error) error {
	const bufferBytes, shutdownTimeout = 64 << 10, 5 * time.Second
	outer := c.SecureServing
	if outer == nil {
		return nil
	}
	certificate, key := outer.Cert.CurrentCertKeyContent()
	static, err := dynamiccertificates.NewStaticCertKeyContent("in-memory", certificate, key)
	if err != nil {
		return err
	}
	listener := bufconn.Listen(bufferBytes)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: "localhost"})
	proxy.Transport = &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // The peer is this process.
	}
	routes.Handle("/", proxy)
	routes.HandleFunc("/readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := unready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			proxy.ServeHTTP(w, r)
		}
	})

	resolver := &likeMetrics{}
	handler := filters.WithAuthorization(routes, c.Authorization.Authorizer, scheme.Codecs)
	handler = filters.WithAuthentication(handler, c.Authentication.Authenticator, filters.Unauthorized(scheme.Codecs), nil, nil)
	handler = serverfilters.WithPanicRecovery(filters.WithCacheControl(filters.WithRequestInfo(handler, resolver)), resolver)
	if _, _, err := outer.Serve(handler, shutdownTimeout, ctx.Done()); err != nil {
		return fmt.Errorf("serving the secure port: %w", err)
	}
	c.SecureServing = &server.SecureServingInfo{Listener: listener, Cert: static, DisableHTTP2: true}
	c.Authentication.Authenticator, c.Authorization.Authorizer = anonymous.NewAuthenticator(nil), authorizerfactory.NewAlwaysAllowAuthorizer()
	return nil
}
