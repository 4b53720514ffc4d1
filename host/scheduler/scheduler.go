package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	upstream "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/explain"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/gang"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/handshake"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/plugin"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/preempt"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/resquota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/roster"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/wake"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/bell"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/hami"
	"github.com/inlay-scheduler/inlay/internal/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/recorder"
	"github.com/inlay-scheduler/inlay/internal/stepping"
)

// Run schedules until ctx ends.
func Run(ctx context.Context, client kubernetes.Interface, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if driver, ok := client.(stepping.Driver); ok {
		return runStepped(ctx, driver, options)
	}
	s, err := prepare(ctx, options, "", options.CustomResources != nil)
	if err != nil {
		return err
	}
	run, err := s.connectClient(ctx, client)
	if err == nil {
		run()
	}
	return err
}

// connectClient returns what schedules until ctx ends.
func (s *scheduler) connectClient(ctx context.Context, client kubernetes.Interface) (func(), error) {
	recorders, err := recorder.Start(ctx, client)
	if err != nil {
		return nil, err
	}
	watched := watches.New(client)
	factory := upstream.NewInformerFactory(watched.Client(), 0, nil)
	run := func() {
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		if s.upstream.WaitForHandlersSync(ctx) == nil {
			s.upstream.Run(ctx)
		}
	}
	return run, s.connect(ctx, cluster{
		client: client, custom: s.options.CustomResources, informers: factory, watches: watched, recorders: recorders,
	})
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
	roster    *roster.Roster

	ranker   *rank.Ranker
	turn     turn
	plugin   *plugin.Plugin
	groups   *gang.Groups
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

	// Optional.
	lease            *lease
	custom           dynamic.Interface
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
	plugins := roster.Options{CacheDir: options.CacheDir}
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
		plugins.Files = append(plugins.Files, roster.File{Source: source})
	}
	if plugins.DeviceConfig, err = s.options.policyConfig(); err != nil {
		return nil, err
	}
	if withQuotas {
		plugins.QuotaConfig = s.quotaArgs.PluginConfig(s.gates)
	}
	s.roster, err = roster.New(ctx, plugins)
	return s, err
}

func (s *scheduler) serves(pod *corev1.Pod) bool {
	return s.profiles.served.Has(pod.Spec.SchedulerName)
}

func (s *scheduler) connect(ctx context.Context, c cluster) error {
	logger := klog.FromContext(ctx)
	if err := skipUnserved(logger, c.client.Discovery(), c.informers); err != nil {
		return err
	}
	recorders := recorder.Verbatim(c.recorders)
	if s.options.NoEvents {
		recorders = recorder.Silent
	}
	events := recorders(s.options.Name)
	s.assemble(logger, c, events)
	p, cfg := s.plugin, s.config

	registry := frameworkruntime.Registry{
		plugin.Name: func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return p, nil }, //nolint:unparam // The registry sets the type.
		preempt.Name: func(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
			return preempt.New(ctx, preemptionArgs(cfg, handle.ProfileName()), handle, preempt.Parts{
				Vendors: s.vendors, Ledger: p.Ledger, Ranker: s.ranker, Books: p.Books, LacksCards: p.LacksCards, Companions: s.groups.Companions,
			})
		},
	}
	sched, err := upstream.New(ctx, c.client, c.informers, c.dynamicInformers, recorders, append(c.options,
		upstream.WithComponentConfigVersion(cfg.APIVersion),
		upstream.WithKubeConfig(c.restConfig),
		upstream.WithProfiles(cfg.Profiles...),
		upstream.WithPercentageOfNodesToScore(cfg.PercentageOfNodesToScore),
		upstream.WithFrameworkOutOfTreeRegistry(registry),
		upstream.WithPodInitialBackoffSeconds(cfg.PodInitialBackoffSeconds),
		upstream.WithPodMaxBackoffSeconds(cfg.PodMaxBackoffSeconds),
		upstream.WithExtenders(cfg.Extenders...),
		upstream.WithParallelism(cfg.Parallelism))...)
	if err != nil {
		return err
	}
	s.upstream, p.Nominator = sched, sched.SchedulingQueue
	sched.SchedulePod = p.ShortCut(sched.SchedulePod, s.profiles.shortCut)
	sched.FailureHandler = p.AfterFailure(ctx, sched.FailureHandler)
	s.groups.Attach(sched)

	err = s.roster.Start(roster.Host{
		Ranker: s.ranker, Books: p.Books, Ledger: p.Ledger, Recorder: events, Between: s.turn.between,
		Swapped: func() { s.freed(wake.Place{Swapped: true}) }, Told: func() { p.Waker.Freed(wake.Place{Told: true}) },
	})
	if err == nil {
		err = s.takeOverLoop(ctx, c)
	}
	if err != nil {
		return err
	}
	return s.serve(ctx, c.client)
}

// takeOverLoop makes upstream's loop wait for Inlay's parts, for the writer and for its turn.
func (s *scheduler) takeOverLoop(ctx context.Context, c cluster) error {
	p, nodeAdded, resources := s.plugin, bell.New(), custom.Client{Interface: c.custom, Discovery: c.client.Discovery()}
	synced, err := s.follow(c, nodeAdded)
	if err != nil {
		return err
	}
	quotas := custom.Handler[elasticquota.ElasticQuota]{
		Set: func(q *elasticquota.ElasticQuota, malformed error) {
			p.Books.SetQuota(q, malformed)
			s.groups.Changed()
		},
		Remove: func(namespace, name string) { p.Books.RemoveQuota(namespace, name); s.groups.Changed() },
		Synced: p.Books.Open,
	}
	synced = append(synced, s.groups.Follow(ctx, resources)...)
	synced = append(synced, custom.Follow(ctx, resources, elasticquota.Resource, quotas), s.roster.Follow(resources, c.client.CoreV1()))
	s.synced = synced

	// Upstream asks for its first pod only once it leads, and waits only for its own handlers.
	lead := sync.OnceValue(func() bool {
		go p.Waker.Run(ctx)
		go handshake.Loop{Client: c.client, Nodes: p.HandOver.Nodes, VendorsOn: p.Ledger.VendorsOn, Added: nodeAdded}.Run(ctx)
		go s.roster.Publish(ctx, resources)
		held := func(pod types.UID) bool { return p.Ledger.Holding(pod) != nil }
		go c.watches.Run(ctx, held)
		// A standby's watch can be behind for longer than a lease lasts, and so lack pods that the last leader bound.
		if !cache.WaitForCacheSync(ctx.Done(), synced...) || c.lease != nil && c.watches.AwaitBoundPods(ctx, held) != nil {
			return false
		}
		p.Books.Lead(ctx)
		go s.groups.Run(ctx)
		go explain.Service{Client: c.client, Custom: resources, Try: s.explain}.Run(ctx)
		return true
	})
	next, holding := s.upstream.NextEntity, false
	s.upstream.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		if member := s.groups.Next(ctx); member != nil {
			return member, nil
		}
		if holding {
			s.turn.give()
		}
		if holding = false; !lead() {
			return nil, nil
		}
		p.HandOver.Writer.AwaitRoom(ctx)
		entity, err := next(logger)
		c.watches.Await(ctx)
		if holding = s.turn.take(ctx) == nil; !holding {
			return nil, nil
		}
		return s.groups.Consider(ctx, entity), err
	}
	return nil
}

// freed tells waiting pods and groups of a change that has been applied.
func (s *scheduler) freed(place wake.Place) {
	s.plugin.Waker.Freed(place)
	s.groups.Changed()
}

// assemble makes the framework plugin and its parts.
func (s *scheduler) assemble(logger klog.Logger, c cluster, recorder events.EventRecorder) {
	core := c.informers.Core().V1()
	s.ranker, s.turn = rank.New(time.Now), make(turn, 1)
	p := &plugin.Plugin{Vendors: s.vendors, Ranker: s.ranker, Events: plugin.Events{Successes: s.options.SuccessEvents}}
	if !s.options.NoEvents {
		p.Events.Recorder = recorder
	}
	problem := func(object runtime.Object, name klog.ObjectRef, reason, message string) {
		logger.Info("Cannot read an annotation", "object", name, "problem", message)
		recorder.Eventf(object, nil, corev1.EventTypeWarning, reason, "Read", "%s", message)
	}
	activate := func(pod *corev1.Pod) {
		s.upstream.SchedulingQueue.Activate(logger, map[string]*corev1.Pod{pod.Name: pod})
	}
	nodeFreed := func(node string) { s.freed(wake.Place{Node: node}) }
	s.groups = gang.New(gang.Options{
		Plugin: p, Pods: core.Pods().Lister(), Budgets: c.informers.Policy().V1().PodDisruptionBudgets().Lister(), Client: c.client,
		Recorder: recorder, Serves: s.serves, MayAct: c.mayAct, NodeFreed: nodeFreed, Timeout: s.options.GroupTimeout,
	})
	p.Kept = s.groups.Kept
	p.Waker = wake.New(p.MayFit, activate)
	p.Ledger = ledger.New(ledger.Options{
		Vendors: s.vendors, Selector: s.selector, Serves: s.serves, Matters: s.ranker.Distinguishes,
		NodeFreed:   nodeFreed,
		QuotaFreed:  func(namespace string) { p.Waker.Freed(wake.Place{Namespace: namespace}) },
		NodeProblem: func(node *corev1.Node, text string) { problem(node, klog.KObj(node), "InvalidRegistration", text) },
		PodProblem:  func(pod *corev1.Pod, text string) { problem(pod, klog.KObj(pod), "InvalidAllocation", text) },
	})
	p.Quotas = resquota.New(s.vendors, p.Ledger, core.ResourceQuotas().Lister())
	o := &s.options
	p.Books = quota.New(quota.Options{
		Args: s.quotaArgs, Gates: s.gates, NoStatus: o.NoQuotaStatus, SystemNamespaces: o.SystemNamespaces,
		Reclaim: quota.Reclaim{Mode: quota.Mode(o.QuotaReclaim), Delay: o.QuotaReclaimDelay, PerSecond: o.QuotaReclaimRate},
		Vendors: s.vendors, Ledger: p.Ledger, Pods: core.Pods().Lister(), Client: c.client, Custom: c.custom, Recorder: recorder,
		MayAct: c.mayAct, Wake: activate, NodeFreed: nodeFreed, Companions: s.groups.Companions,
	})
	p.HandOver = &bind.HandOver{
		Writer: bind.NewWriter(c.client, s.options.MaxWrites, c.mayAct),
		Ledger: p.Ledger, Nodes: core.Nodes().Lister(), Pods: core.Pods().Lister(),
		Serves: s.serves, Timeout: s.options.NodeLockTimeout, Now: time.Now,
	}
	s.plugin = p
}
