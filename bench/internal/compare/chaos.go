package compare

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/bench/internal/chaos"
	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
)

// Chaos is what went wrong in a run, on purpose or not.
type Chaos struct {
	FailedNodes int `json:"failedNodes"`
	FailedCards int `json:"failedCards"`
	// PluginFailures counts the attempts that a plugin's fault ended, as pods' statuses showed.
	PluginFailures   int   `json:"pluginFailures"`
	RefusedWrites    int64 `json:"refusedWrites"`
	UnansweredWrites int64 `json:"unansweredWrites"`

	// EvictedPods were taken by reclaim or preemption, some while their Binding was still on its way.
	EvictedPods int `json:"evictedPods"`
	// LostPods had not finished when all was mended and nothing moved any more, or had vanished. LostCards then took no pod.
	LostPods           int      `json:"lostPods"`
	LostCards          int      `json:"lostCards"`
	LongestWaitSeconds float64  `json:"longestWaitSeconds"`
	Samples            []Sample `json:"samples"`
}

// A Sample is the scheduler's process just after a garbage collection.
type Sample struct {
	Seconds     int     `json:"seconds"`
	HeapMiB     float64 `json:"heapMiB"`
	ResidentMiB int64   `json:"residentMiB,omitempty"`
	Goroutines  int     `json:"goroutines"`
	// Waiting counts the pods that have no node.
	Waiting int `json:"waiting"`
}

func (c *Chaos) write(out io.Writer) {
	fmt.Fprintf(out, "\nFailed: %d nodes, %d cards, %d attempts by a plugin's fault, %d writes before taking effect and %d after\n",
		c.FailedNodes, c.FailedCards, c.PluginFailures, c.RefusedWrites, c.UnansweredWrites)
	fmt.Fprintf(out, "Lost: %d pods, %d cards. Evicted: %d pods. The longest wait for a node was %.0f s\n\n",
		c.LostPods, c.LostCards, c.EvictedPods, c.LongestWaitSeconds)
	fmt.Fprintln(out, "SECONDS   HEAP MIB   RESIDENT MIB   GOROUTINES   WAITING PODS")
	for _, s := range c.Samples {
		fmt.Fprintf(out, "%-10d%-11.1f%-15d%-13d%d\n", s.Seconds, s.HeapMiB, s.ResidentMiB, s.Goroutines, s.Waiting)
	}
}

// WriteTrials writes what a run measured of a backlog or under chaos.
func (r Run) WriteTrials(out io.Writer) {
	if r.Backlog != nil {
		r.Backlog.write(out, r.Scheduler)
	}
	if r.Chaos != nil {
		r.Chaos.write(out)
	}
}

// Lost returns an error if chaos lost a pod or a card.
func (r Run) Lost() error {
	if c := r.Chaos; c != nil && c.LostPods+c.LostCards > 0 {
		return fmt.Errorf("%s lost %d pods and %d cards under chaos", r.Scheduler, c.LostPods, c.LostCards)
	}
	return nil
}

// underChaos is once for a workload with chaos.
func (c Contest) underChaos(ctx context.Context, label string) (run Run, err error) {
	w := c.Workload
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.Display.Begin(label+": starting a cluster", 0)
	options := ClusterOptions(w)
	// Only the garbage collector removes the claims of a pod that is deleted.
	options.Controllers = options.Claims
	cluster, err := controlplane.Start(ctx, cancel, options)
	if err != nil {
		return run, err
	}
	defer func() {
		if cause := context.Cause(ctx); err != nil && cause != nil {
			err = cause
		}
		cancel(nil)
		err = errors.Join(err, cluster.Stop())
	}()
	nodes, err := w.CreateNodes(ctx, cluster.Client, func() {})
	if err != nil {
		return run, err
	}
	quotas, err := w.CreateQuotas(ctx, cluster.Dynamic, func() {})
	if err != nil {
		return run, err
	}
	published, err := w.CreateDRA(ctx, cluster.Client)
	if err != nil {
		return run, err
	}
	s := &storm{Contest: c, client: cluster.Client, fleet: chaos.NewFleet(cluster.Client, nodes), auditor: audit.New(nodes, true)}
	s.auditor.AddQuotas(quotas)
	s.auditor.AddSlices(published)
	s.fleet.AddSlices(published)
	if s.claims, err = openClaimLog(ctx, cluster.Client, published); err != nil {
		return run, err
	}
	if s.feed, err = OpenFeed(ctx, cluster.Client); err != nil {
		return run, err
	}
	kubeconfig := filepath.Join(cluster.Dir, "kubeconfig.chaos")
	if s.proxy, err = startProxy(ctx, cluster, kubeconfig); err != nil {
		return run, err
	}
	c.Inlay.Plugins = slices.Clone(c.Inlay.Plugins)
	for name, read := range map[string]func() ([]byte, error){"device": builtin.Device, "quota": builtin.Quota} {
		path := filepath.Join(cluster.Dir, "mortal-"+name+".wasm")
		wasm, err := read()
		if err == nil {
			err = os.WriteFile(path, chaos.Mortal(wasm, w.Chaos.PluginCalls), 0o600)
		}
		if err != nil {
			return run, err
		}
		c.Inlay.Plugins = append(c.Inlay.Plugins, path)
	}
	// Upstream's retry of every waiting pod would hide one that nothing wakes.
	child, err := StartInlay(cluster, c.Inlay, "--kubeconfig="+kubeconfig, "--pod-max-in-unschedulable-pods-duration=1000h")
	if err != nil {
		return run, err
	}
	child.Watch(cancel)
	s.meter = startMeter(child, c.Profile)
	run, err = s.run(ctx, label)
	if err == nil {
		run.Profiles, err = s.meter.stop()
	}
	cancel(err)
	usage := child.Stop()
	run.Scheduler, run.Nodes, run.CPUSeconds, run.PeakMemoryMiB = Inlay, len(nodes), usage.CPU.Seconds(), usage.PeakMiB
	return run, err
}

// startProxy serves a proxy on loopback until ctx ends, and writes a kubeconfig that goes through it.
func startProxy(ctx context.Context, cluster *controlplane.Cluster, kubeconfig string) (*chaos.Proxy, error) {
	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	if err != nil {
		return nil, err
	}
	entry := config.Clusters[controlplane.ContextName]
	target, err := url.Parse(entry.Server)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: entry.CertificateAuthorityData}})
	if err != nil {
		return nil, err
	}
	certificate, key, err := controlplane.LoopbackCertificate()
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	proxy := chaos.NewProxy(target, transport)
	server := &http.Server{
		Handler: proxy, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.ServeTLS(listener, "", "") }() // If it stops, so does the run.
	entry.Server, entry.CertificateAuthorityData = "https://"+listener.Addr().String(), certificate
	return proxy, clientcmd.WriteToFile(*config, kubeconfig)
}
