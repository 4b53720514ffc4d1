// Package agent is the daemon on each node. It registers the node's cards for the scheduler, reports their health,
// and is their device plugin or their DRA driver.
//
// It has separate loops, so that a driver, an API server or a kubelet that does not answer stalls only its own: they
// read the cards, write to the cluster, stay registered with the kubelet, run node QoS, and find idle pods.
package agent

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/allocate"
	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/host/agent/internal/follow"
	"github.com/inlay-scheduler/inlay/host/agent/internal/gauges"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/idle"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/host/agent/internal/protect"
	"github.com/inlay-scheduler/inlay/host/agent/internal/publish"
	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/internal/notify"
)

// patience is how long the kubelet may be kept waiting while it is unclear which pod it asks about.
const patience = 10 * time.Second

type agent struct {
	options  Options
	client   kubernetes.Interface
	events   events.EventRecorder
	registry *prometheus.Registry
	backend  *backends.Patient
	rules    inventory.Rules
	host     *containerspec.Host

	cluster   *follow.Node
	inventory atomic.Pointer[inventory.Inventory]
	status    atomic.Pointer[agentstatus.Status]
	serving   atomic.Pointer[duties]
	pool      *publish.Pool
	allocator *allocate.Allocator
	plugins   *kubelet.Plugins
	protector *protect.Protector
	idle      *idle.Tracker
	// stale tells report that the cluster may be out of date.
	stale notify.Bell
}

// Run serves a node until ctx ends, and then returns nil.
func Run(ctx context.Context, client kubernetes.Interface, options Options) error {
	if err := start(ctx, client, options); ctx.Err() == nil {
		return err
	}
	return nil
}

func start(ctx context.Context, client kubernetes.Interface, options Options) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := options.complete(); err != nil {
		return err
	}
	a := &agent{options: options, client: client, registry: prometheus.NewRegistry(), host: options.host(), stale: notify.New()}
	if a.rules, err = options.rules(); err != nil {
		return err
	}
	options.Hardware.Warn = func(err error) { klog.FromContext(ctx).Error(err, "Some cards cannot be used") }
	if a.backend, err = options.Hardware.OpenPatiently(ctx); err != nil {
		return err
	}
	defer a.backend.Close()
	store, grants, err := grant.Open(options.StateDir)
	if err != nil {
		return fmt.Errorf("--state-dir: %w", err)
	}
	defer store.Close()
	recorders, err := recorder.Start(ctx, client)
	if err != nil {
		return err
	}
	a.events = recorder.Verbatim(recorders)("inlay-agent")
	if a.protector, err = a.openQoS(ctx, recorder.Verbatim(recorders)(qos.EventSource)); err != nil {
		return err
	}
	defer a.protector.Close()
	if a.cluster, err = follow.Start(ctx, client, options.NodeName, a.stale.Ring); err != nil {
		return err
	}
	a.allocator = allocate.New(allocate.Config{
		Client: client, NodeName: options.NodeName, KubeletDir: options.KubeletDir, Vendors: a.rules.Vendors, Host: a.host, Store: store,
		Cards: a.cards, Pods: a.cluster.Pods, Changed: a.stale.Ring, Patience: patience,
	}, grants)
	a.plugins, a.pool = kubelet.New(options.KubeletDir, a.allocator, a.stale.Ring), publish.NewPool(client, options.NodeName)
	measured := gauges.Collector{Node: options.NodeName, Meter: a.backend, Cards: a.cards, Pods: a.cluster.Pods, Tenants: a.tenants, ProcDir: "/proc"}
	a.registry.MustRegister(measured)
	a.idle = &idle.Tracker{Nodes: client.CoreV1().Nodes(), Node: a.cluster.Object, Resting: measured.Resting}
	return a.run(ctx)
}

func (a *agent) run(ctx context.Context) error {
	survey := &survey{agent: a, nvidia: a.options.nvidiaNode()}
	if err := survey.take(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	// The kubelet fails any pod that it is sent while the plugins are gone, so they outlast the cards' withdrawal.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { a.plugins.Run(serving); return nil })
	group.Go(func() error { defer stopServing(); a.report(ctx); return nil })
	group.Go(func() error { return a.serveClaims(serving) })
	group.Go(func() error { return a.publishPool(ctx) })
	group.Go(func() error { return a.backend.Await(ctx) })
	group.Go(func() error { survey.repeat(ctx); return nil })
	group.Go(func() error { a.idle.Run(ctx); return nil })
	a.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	group.Go(func() error { a.options.Metrics.Serve(ctx, a.client, a.registry); return nil })
	group.Go(func() error { return a.protector.Run(ctx, a.cluster) })
	return group.Wait()
}

func (a *agent) cards() inventory.Inventory { return *a.inventory.Load() }

// tenants lists which container has what of which card. With an error, those of cards that the kubelet picks are missing.
func (a *agent) tenants(ctx context.Context) ([]allocate.Tenant, error) {
	tenants, cards := a.allocator.Tenants(), a.cards()
	if !slices.ContainsFunc(cards, (*inventory.Card).Counted) {
		return tenants, nil
	}
	holders, err := a.plugins.Holders(ctx)
	pods := a.cluster.Pods()
	for _, holder := range holders {
		i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Namespace == holder.Namespace && pod.Name == holder.Pod })
		if card := cards.Find(holder.Slot); i >= 0 && card != nil && card.Resource == holder.Resource {
			whole := grant.Part{CardID: card.Entry.ID, MemoryMiB: int64(card.Memory.Value), Cores: card.FullCores()}
			tenants = append(tenants, allocate.Tenant{Pod: pods[i], Container: holder.Container, Part: whole})
		}
	}
	return tenants, err
}
