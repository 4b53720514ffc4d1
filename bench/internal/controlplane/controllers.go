package controlplane

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/namespace"
	"k8s.io/kubernetes/pkg/controller/podgc"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/resourceclaim"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controller/statefulset"
)

const (
	workers         = 5
	claimWorkers    = 50 // As in kube-controller-manager.
	discoveryPeriod = 30 * time.Second
)

// startControllers always runs the service account controller, and the others that the options name.
func startControllers(ctx context.Context, config *rest.Config, client kubernetes.Interface, options Options) error {
	factory := informers.NewSharedInformerFactory(client, 0)
	core := factory.Core().V1()
	accounts, err := serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), core.ServiceAccounts(), core.Namespaces(),
		client, serviceaccount.DefaultServiceAccountsControllerOptions())
	if err != nil {
		return err
	}
	go accounts.Run(ctx, 1)

	if options.Claims || options.Controllers {
		resources := factory.Resource().V1()
		claims, err := resourceclaim.NewController(klog.FromContext(ctx), client, core.Pods(), factory.Scheduling().V1beta1().PodGroups(),
			resources.ResourceClaims(), resources.ResourceClaimTemplates())
		if err != nil {
			return err
		}
		go claims.Run(ctx, claimWorkers)
	}

	started := make(chan struct{})
	if options.Controllers {
		mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))
		if err := startWorkloads(ctx, config, client, factory, mapper); err != nil {
			return err
		}
		if err := startCleaners(ctx, config, client, factory, mapper, started); err != nil {
			return err
		}
	}
	factory.Start(ctx.Done())
	close(started)
	return nil
}

func startWorkloads(ctx context.Context, config *rest.Config, client kubernetes.Interface, factory informers.SharedInformerFactory,
	mapper *restmapper.DeferredDiscoveryRESTMapper,
) error {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	deployments, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), core.Pods(), client)
	if err != nil {
		return err
	}
	daemons, err := daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(),
		client, flowcontrol.NewBackOff(time.Second, 15*time.Minute))
	if err != nil {
		return err
	}
	jobs, err := job.NewController(ctx, client, core.Pods(), factory.Batch().V1().Jobs(), nil, nil)
	if err != nil {
		return err
	}
	scales, err := scale.NewForConfig(rest.CopyConfig(config), mapper, dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(client.Discovery()))
	if err != nil {
		return err
	}
	replicas := replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), core.Pods(), client, replicaset.BurstReplicas)
	sets := statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(), apps.ControllerRevisions(), client)
	budgets := disruption.NewDisruptionController(ctx, core.Pods(), factory.Policy().V1().PodDisruptionBudgets(), core.ReplicationControllers(),
		apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(), client, mapper, scales, client.Discovery())
	for _, run := range []func(context.Context, int){deployments.Run, daemons.Run, jobs.Run, replicas.Run, sets.Run, budgets.Run} {
		go run(ctx, workers)
	}
	return nil
}

func startCleaners(ctx context.Context, config *rest.Config, client kubernetes.Interface, factory informers.SharedInformerFactory,
	mapper *restmapper.DeferredDiscoveryRESTMapper, started <-chan struct{},
) error {
	core := factory.Core().V1()
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return err
	}
	// The collector resets its mapper's cache, so it must discover with another client.
	discoverer, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	everything := informerfactory.NewInformerFactory(factory, metadatainformer.NewSharedInformerFactory(objects, 0))
	collector, err := garbagecollector.NewGarbageCollector(ctx, client, objects, mapper, garbagecollector.DefaultIgnoredResources(), everything, started)
	if err != nil {
		return err
	}
	namespaces := namespace.NewNamespaceController(ctx, client, objects, discoverer.ServerPreferredNamespacedResources,
		core.Namespaces(), 5*time.Minute, corev1.FinalizerKubernetes)
	const keptFinishedPods = 12_500
	orphans := podgc.NewPodGC(ctx, client, core.Pods(), core.Nodes(), keptFinishedPods)
	go collector.Run(ctx, workers, discoveryPeriod)
	go collector.Sync(ctx, discoverer, discoveryPeriod)
	go namespaces.Run(ctx, workers)
	go orphans.Run(ctx)
	return nil
}
