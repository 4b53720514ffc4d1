// Package dashboard serves a live page about a cluster. It writes nothing there but questions for the scheduler.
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
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// DefaultAddress takes any free port.
const DefaultAddress = "127.0.0.1:0"

//go:embed static
var files embed.FS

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
	// Now is time.Now if nil.
	Now func() time.Time

	changes atomic.Uint64
	nodes   feed[*node]
	pods    feed[*pod]
	quotas  feed[*elasticquota.ElasticQuota]
	plugins feed[plugin]
	slices  feed[*slice]
	claims  feed[*claim]

	pulse inquiry[struct{}]
	queue inquiry[*explanation.Queue]
	usage inquiry[*history]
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
		d.pulse.renew(d, func() (struct{}, time.Duration, error) { return struct{}{}, patience, d.ping(ctx) })
		d.queue.renew(d, func() (*explanation.Queue, time.Duration, error) { return d.askQueue(ctx) })
		d.usage.renew(d, func() (*history, time.Duration, error) { return d.askUsage(ctx) })
		tag := fmt.Sprintf(`"%s-%d"`, run, d.changes.Load())
		w.Header().Set("ETag", tag)
		if r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		reply(w, d.state(view{r.FormValue("filter"), r.FormValue("node"), r.FormValue("pod")}))
	})
	// Each question stops the scheduler for a moment, so other sites' pages may put none.
	mux.Handle("POST /explain", http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply(w, d.explain(r.Context(), r.FormValue("pod")))
	})))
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

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The page asks again.
}

// ping fails if the API server is away. The watches alone cannot tell one that hangs from a quiet cluster.
func (d *Dashboard) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	_, err := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) { // The watches say that better.
		return nil
	}
	return err
}

func (d *Dashboard) follow(ctx context.Context) {
	if d.Now == nil {
		d.Now = time.Now
	}
	if d.Vendors == nil {
		d.Vendors = hami.DefaultVendors()
	}
	ctx = logr.NewContext(ctx, logr.Discard()) // Failures are shown on the page.
	d.quotas.custom, d.plugins.custom, d.slices.custom, d.claims.custom = true, true, true, true
	follow(ctx, d.nodes.init("nodes", &d.changes), d.Client, d.Client.CoreV1().Nodes(), &corev1.Node{}, d.readNode)
	follow(ctx, d.pods.init("pods", &d.changes), d.Client, d.Client.CoreV1().Pods(""), &corev1.Pod{}, d.readPod)
	follow(ctx, d.quotas.init("quotas", &d.changes), d.Dynamic, d.Dynamic.Resource(elasticquota.Resource), &unstructured.Unstructured{}, readQuota)
	follow(ctx, d.plugins.init("plugins", &d.changes), d.Dynamic, d.Dynamic.Resource(pluginResource), &unstructured.Unstructured{}, readPlugin)
	follow(ctx, d.slices.init("resource slices", &d.changes), d.Client, d.Client.ResourceV1().ResourceSlices(), &resourcev1.ResourceSlice{}, d.readSlice)
	follow(ctx, d.claims.init(claimsFeed, &d.changes), d.Client, d.Client.ResourceV1().ResourceClaims(""), &resourcev1.ResourceClaim{}, d.readClaim)
}
