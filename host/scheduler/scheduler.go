package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	upstream "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/core"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/explain"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/handshake"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/resquota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/usage"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/notify"
	"github.com/inlay-scheduler/inlay/internal/sim/stepping"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

// Run schedules until ctx ends.
func Run(ctx context.Context, client kubernetes.Interface, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := prepare(ctx, options, "", options.CustomResources != nil)
	if err != nil {
		return err
	}
	if driver, ok := client.(stepping.Driver); ok {
		settle, err := s.connectStepped(ctx, driver, recorder.Silent)
		if err != nil {
			return err
		}
		return driver.Drive(ctx, settle)
	}
	run, err := s.connectClient(ctx, client)
	if err == nil {
		run()
	}
	return err
}

// connectClient returns what schedules until ctx ends.
func (s *scheduler) connectClient(ctx context.Context, client kubernetes.Interface) (func(), error) {
	const longestWait = 5 * time.Minute // As upstream's default.
	recorders, err := recorder.Start(ctx, client)
	if err != nil {
		return nil, err
	}
	c := s.watch(client, nil)
	c.custom.Interface, c.recorders, c.longestWait = s.options.CustomResources, recorders, longestWait
	return func() {
		var running sync.WaitGroup
		running.Go(func() { s.loop.Run(ctx, s.core.Work) })
		if s.awaitInformers(ctx, c.informers) {
			s.upstream.Run(ctx)
		}
		running.Wait()
	}, s.connect(ctx, c)
}

// watch begins the description of a real cluster.
func (s *scheduler) watch(client kubernetes.Interface, name *cache.InformerName) cluster {
	s.loop = loop.New()
	watched := watches.New(client)
	watching := upstream.NewInformerFactory(watched.Client(), 0, name)
	core := watching.Core().V1()
	factory := onLoop(s.loop, watched.Client(), core.Pods().Informer(), core.Nodes().Informer(), informers.WithInformerName(name))
	return cluster{client: client, informers: factory, watching: watching, watches: watched}
}

// A scheduler is assembled in two steps, so that a bad file or flag is reported before any connection is made.
type scheduler struct {
	options   Options
	config    *config.KubeSchedulerConfiguration
	profiles  profiles
	vendors   hami.Vendors
	selector  labels.Selector
	quotaArgs quota.Args
	gates     elasticquota.Gates
	pluginSet *pluginset.Set

	loop     *loop.Loop
	core     *core.Core
	usage    *usage.Store
	upstream *upstream.Scheduler
	// synced tells when Inlay's own parts have read the cluster.
	synced []cache.InformerSynced
}

// A cluster is what a scheduler is connected to.
type cluster struct {
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
	watches   *watches.Watches
	recorders recorder.Factory
	custom    custom.Client
	// longestWait is as in core.Options.
	longestWait time.Duration

	// Optional.
	// watching makes the informers that are put on the loop. It is never started itself.
	watching         informers.SharedInformerFactory
	lease            *lease
	dynamicInformers dynamicinformer.DynamicSharedInformerFactory
	restConfig       *rest.Config
	options          []upstream.Option
}

// mayAct returns an error once another scheduler may have taken over, or while this one's view may be out of date.
func (c cluster) mayAct() error {
	if c.lease == nil {
		return c.watches.Check()
	}
	return cmp.Or(c.lease.check(), c.watches.Check())
}

func prepare(ctx context.Context, options Options, configFile string, withQuotas bool) (s *scheduler, err error) {
	s = &scheduler{options: options}
	if err = s.options.complete(); err != nil {
		return nil, err
	}
	if s.selector, err = labels.Parse(options.NodeSelector); err != nil {
		return nil, fmt.Errorf("--node-label-selector: %w", err)
	}
	if s.vendors, err = options.vendors(); err != nil {
		return nil, err
	}
	if s.config, err = loadConfig(klog.FromContext(ctx), configFile, &s.options); err != nil {
		return nil, err
	}
	if err = s.gates.Set(options.QuotaGates); err != nil {
		return nil, err
	}
	plugins := pluginset.Options{CacheDir: options.CacheDir, Runtime: options.runtime, QueueConfig: s.options.queueConfig()}
	if s.quotaArgs, err = takeQuotaArgs(s.config); err == nil {
		plugins.Files, err = takePlugins(s.config, configFile)
	}
	if err == nil {
		s.profiles, err = adapt(s.config, s.vendors)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	for _, flag := range options.Plugins {
		source, err := pluginfile.Parse(flag)
		if err != nil {
			return nil, err
		}
		plugins.Files = append(plugins.Files, pluginset.File{Source: source})
	}
	if plugins.DeviceConfig, err = s.options.policyConfig(); err != nil {
		return nil, err
	}
	if withQuotas {
		plugins.QuotaConfig = s.quotaArgs.PluginConfig(s.gates)
	}
	s.pluginSet, err = pluginset.New(ctx, plugins)
	return s, err
}

func (s *scheduler) serves(pod *corev1.Pod) bool {
	return s.profiles.served.Has(pod.Spec.SchedulerName)
}

// connect assembles a scheduler whose loop has yet to run.
func (s *scheduler) connect(ctx context.Context, c cluster) (err error) {
	c.custom.Discovery = c.client.Discovery()
	if err := s.addDRAInformers(klog.FromContext(ctx), c); err != nil {
		return err
	}
	recorders := recorder.Verbatim(c.recorders)
	if s.options.NoEvents {
		recorders = recorder.Silent
	}
	s.assemble(ctx, c, recorders(s.options.Name))
	options := slices.Concat(c.options, s.core.Framework.UpstreamOptions(), []upstream.Option{upstream.WithKubeConfig(c.restConfig)})
	if s.upstream, err = upstream.New(ctx, c.client, c.informers, c.dynamicInformers, recorders, options...); err != nil {
		return err
	}
	err = s.pluginSet.Start(pluginset.Host{
		Ranker: s.core.Ranker, Quotas: s.core.Quotas, Ledger: s.core.Ledger, Queue: s.core.Policy, Recorder: s.core.Recorder, Between: s.loop.Between,
		Swapped: func() { s.loop.Post(s.core.PluginsChanged) },
	})
	nodeAdded := notify.New()
	if err == nil {
		s.synced, err = s.follow(ctx, c, nodeAdded)
	}
	if err != nil {
		return err
	}
	leads := sync.OnceValue(func() bool { return s.lead(ctx, c, nodeAdded) })
	err = s.core.Framework.Attach(ctx, s.upstream, s.core, func() bool {
		defer c.watches.Await(ctx)
		return leads()
	})
	if err != nil {
		return err
	}
	return s.serve(ctx, c.client)
}

// lead starts what only the leader may do, and reports whether it has read the whole cluster.
func (s *scheduler) lead(ctx context.Context, c cluster, nodeAdded notify.Bell) bool {
	go handshake.Loop{Client: c.client, Nodes: s.core.HandOver.Nodes, VendorsOn: s.core.Ledger.VendorsOn, Added: nodeAdded}.Run(ctx)
	go s.pluginSet.Publish(ctx, c.custom)
	held := func(pod types.UID) bool { return s.core.Ledger.PlacedPod(pod) != nil }
	go c.watches.Run(ctx, held)
	// A standby's watch can be behind for longer than a lease lasts, and so lack pods and claims that the last leader wrote.
	if !cache.WaitForCacheSync(ctx.Done(), s.synced...) ||
		c.lease != nil && cmp.Or(c.watches.AwaitBoundPods(ctx, held), c.watches.AwaitAll(ctx, watches.Slices, watches.Claims)) != nil {
		return false
	}
	if s.loop.Between(ctx, s.core.MeterAll) != nil {
		return false
	}
	s.usage.Load(ctx)
	// Until their workloads are read, running groups look like single pods, and waiting ones cannot claim the room that they had.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) { return s.core.Owners.Idle(), nil })
	led := make(chan struct{})
	s.loop.Post(func() { s.core.Lead(); close(led) })
	select {
	case <-led:
	case <-ctx.Done():
		return false
	}
	go s.core.Quotas.Publish(ctx)
	go wait.UntilWithContext(ctx, func(context.Context) { s.loop.Post(s.core.PublishPending) }, time.Second)
	go s.usage.Run(ctx)
	go explain.Service{Client: c.client, Custom: c.custom, Try: s.explain, Line: s.line, SaveUsage: s.usage.Save}.Run(ctx)
	return true
}

func (s *scheduler) line(ctx context.Context) (line []explanation.Waiter, err error) {
	err = s.loop.Between(ctx, func() { line = s.core.Line() })
	return line, err
}

// assemble makes the core and its parts.
func (s *scheduler) assemble(ctx context.Context, c cluster, recorder events.EventRecorder) {
	o, listers := &s.options, c.informers.Core().V1()
	problem := func(object runtime.Object, name klog.ObjectRef, reason, message string) {
		klog.FromContext(ctx).Info("Cannot use what an object says of its cards", "object", name, "problem", message)
		recorder.Eventf(object, nil, corev1.EventTypeWarning, reason, "Read", "%s", message)
	}
	parts := txn.Cluster{Vendors: s.vendors, Ranker: rank.New(s.loop.Now), Budgets: c.informers.Policy().V1().PodDisruptionBudgets().Lister()}
	parts.Ledger = ledger.New(ledger.Options{
		Vendors: s.vendors, Selector: s.selector, Serves: s.serves, Matters: parts.Ranker.Distinguishes,
		Claims:      func(pod *ledger.Pod) error { return parts.Claims.Complete(pod) },
		NodeFreed:   func(node string) { s.core.NodeFreed(node) },
		QuotaFreed:  func(namespace string) { s.core.NamespaceFreed(namespace) },
		NodeProblem: func(node *corev1.Node, text string) { problem(node, klog.KObj(node), "InvalidRegistration", text) },
		PodProblem:  func(pod *corev1.Pod, text string) { problem(pod, klog.KObj(pod), "InvalidAllocation", text) },
	})
	parts.Claims = claims.New(ctx, claims.Options{
		Vendors: s.vendors, Ledger: parts.Ledger, Features: framework.AllocatorFeatures(), PluginKnows: parts.Ranker.KnowsClaims,
	})
	parts.ResourceQuotas = resquota.New(s.vendors, parts.Ledger, listers.ResourceQuotas().Lister())
	parts.Quotas = quota.New(quota.Options{
		Args: s.quotaArgs, Gates: s.gates, NoStatus: o.NoQuotaStatus, SystemNamespaces: o.SystemNamespaces, Clock: s.loop,
		Vendors: s.vendors, Ledger: parts.Ledger, Client: c.client, Custom: c.custom.Interface, Recorder: recorder, MayAct: c.mayAct,
	})
	hamiEvents := framework.Events{Successes: o.SuccessEvents}
	if !o.NoEvents {
		hamiEvents.Recorder = recorder
	}
	parts.Framework = framework.New(framework.Options{
		Loop: s.loop, Ranker: parts.Ranker, Namespaces: listers.Namespaces().Lister(), Events: hamiEvents,
		Config: s.config, Served: s.profiles.served, ShortCut: s.profiles.shortCut,
	})
	s.core = core.New(ctx, core.Options{
		Loop: s.loop, Client: c.client, Custom: c.custom.Interface, Recorder: recorder, MayAct: c.mayAct, Meter: usage.New(s.loop),
		WatchedClaims: c.informers.Resource().V1().ResourceClaims().Lister(),
		HandOver: &bind.HandOver{
			Writer: bind.NewWriter(c.client, s.loop, o.MaxWrites, c.mayAct), Ledger: parts.Ledger,
			Nodes: listers.Nodes().Lister(), Pods: listers.Pods().Lister(), Serves: s.serves, Timeout: o.NodeLockTimeout, Now: s.loop.Now,
		},
		Reclaim: core.ReclaimMode(o.QuotaReclaim), ReclaimDelay: o.QuotaReclaimDelay, ReclaimRate: o.QuotaReclaimRate,
		MoveRate: *o.MoveRate, GroupTimeout: o.GroupTimeout, LongestWait: c.longestWait,
		FirstBackOff:   time.Duration(s.config.PodInitialBackoffSeconds) * time.Second,
		LongestBackOff: time.Duration(s.config.PodMaxBackoffSeconds) * time.Second,
	}, parts)
	// Only the daemon has a connection of its own. A benchmark's scheduler must leave the cluster's usage alone.
	var records dynamic.Interface
	if c.restConfig != nil {
		records = c.custom.Interface
	}
	s.usage = usage.NewStore(s.core.Meter, records, c.mayAct)
}

// collectors are served on both metrics ports.
func (s *scheduler) collectors() []prometheus.Collector {
	return []prometheus.Collector{s.pluginSet, s.core.Quotas, s.core.Evictor, s.core.Evictor.Moves, s.core.Reservations, s.core.Claims, s.core.Meter}
}
