// Package dashboard serves a live, read-only page about a cluster, from the API's objects alone.
package dashboard

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// DefaultAddress takes any free port.
const DefaultAddress = "127.0.0.1:0"

//go:embed static
var files embed.FS

var pluginResource = schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "plugins"}

// A Dashboard asks nothing of its cluster until its page is first opened.
type Dashboard struct {
	// Name is the cluster's.
	Name    string
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Vendors are the default ones if nil.
	Vendors hami.Vendors
	// Plugins are the values of the scheduler's --plugin, if they are known.
	Plugins []string

	changes atomic.Uint64
	nodes   feed[*node]
	pods    feed[*pod]
	quotas  feed[*elasticquota.ElasticQuota]
	plugins feed[plugin]
}

func loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// Listen refuses any address but loopback, because the page has no login.
func Listen(address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || !loopback(host) {
		return nil, fmt.Errorf("%.80q is not a loopback address with a port; write one such as 127.0.0.1:8080, and reach it from elsewhere with ssh -L", address)
	}
	if strings.EqualFold(host, "localhost") { // A resolver may say otherwise.
		host = "127.0.0.1"
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

// Serve runs until ctx ends.
func (d *Dashboard) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: d.Handler(ctx), ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("serving the dashboard: %w", err)
	}
	return nil
}

// Handler may be called once. It follows the cluster until ctx ends.
func (d *Dashboard) Handler(ctx context.Context) http.Handler {
	static, _ := fs.Sub(files, "static") // The name is valid.
	start, run := sync.OnceFunc(func() { d.follow(ctx) }), rand.Text()
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(static))
	mux.HandleFunc("GET /state", func(w http.ResponseWriter, r *http.Request) {
		start()
		tag := fmt.Sprintf(`"%s-%d"`, run, d.changes.Load())
		if w.Header().Set("ETag", tag); r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(d.state(r.FormValue("filter"), r.FormValue("node"))) // The page asks again.
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any site can point a name of its own at loopback, and would then be allowed to read the answers.
		if !loopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "The dashboard answers only as localhost or a loopback address.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "+
			"frame-ancestors 'none'; require-trusted-types-for 'script'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (d *Dashboard) follow(ctx context.Context) {
	if d.Vendors == nil {
		d.Vendors = hami.DefaultVendors()
	}
	ctx = logr.NewContext(ctx, logr.Discard()) // Failures are shown on the page.
	d.quotas.custom, d.plugins.custom = true, true
	follow(ctx, d.nodes.init("nodes", &d.changes), d.Client, d.Client.CoreV1().Nodes(), &corev1.Node{}, d.readNode)
	follow(ctx, d.pods.init("pods", &d.changes), d.Client, d.Client.CoreV1().Pods(""), &corev1.Pod{}, d.readPod)
	follow(ctx, d.quotas.init("quotas", &d.changes), d.Dynamic, d.Dynamic.Resource(elasticquota.Resource), &unstructured.Unstructured{}, readQuota)
	follow(ctx, d.plugins.init("plugins", &d.changes), d.Dynamic, d.Dynamic.Resource(pluginResource), &unstructured.Unstructured{}, readPlugin)
}
