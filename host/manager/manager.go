package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/manager/internal/deviceconfig"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/profile"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotahook"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotas"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	// name is that of the lease, of the webhook configurations and of the events' source.
	name                  = "inlay-manager"
	defaultLeaseNamespace = metav1.NamespaceSystem
)

// Run manages a cluster until ctx ends. One may run in a process at a time.
func Run(ctx context.Context, connection *rest.Config, options Options) error {
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if err := run(running, fail, connection, options); ctx.Err() == nil {
		return cmp.Or(context.Cause(running), err)
	}
	return nil
}

func run(ctx context.Context, fail context.CancelCauseFunc, connection *rest.Config, options Options) (err error) {
	var gates elasticquota.Gates
	if err := cmp.Or(gates.Set(options.FeatureGates), options.Admission.check(), options.DevicePlugins.Check()); err != nil {
		return err
	}
	vendors := hami.DefaultVendors()
	if options.DeviceConfigFile != "" {
		if vendors, err = vendors.WithConfigFile(options.DeviceConfigFile); err != nil {
			return err
		}
	}
	served := hooks.Options{
		Name: name, Address: options.WebhookAddress, CertDir: options.CertDir, URL: options.WebhookURL, Service: options.WebhookService,
	}
	if options.CertSecret != "" {
		if err := keepCertificate(ctx, connection, served, options.CertSecret, fail); err != nil {
			return err
		}
	}
	server, err := hooks.Listen(ctx, served)
	if err != nil {
		return err
	}
	defer server.Close()
	m, err := newManager(connection, options)
	if err != nil {
		return err
	}
	store, err := quotas.NewStore(ctx, m.GetCache(), m.GetAPIReader(), gates, options.systemNamespaces(), server.Refresh)
	if err != nil {
		return err
	}
	if err := metrics.Registry.Register(store); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(store)
	live, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return err
	}
	go options.Metrics.Serve(ctx, live, metrics.Registry)

	if !options.NoDeviceConfigs {
		if err := deviceconfig.AddTo(m, options.DevicePlugins, vendors.Find(string(hal.AMD))); err != nil {
			return err
		}
	}

	checker := &quotahook.Checker{
		Store: store, Live: m.GetAPIReader(), Writer: m.GetClient(), Gates: gates, Vendors: vendors, SystemNamespaces: options.systemNamespaces(),
	}
	all, err := webhooks(ctx, m, live, options, checker)
	if err != nil {
		return err
	}
	if !options.NoProfiles {
		if err := profile.AddTo(m, vendors, m.GetEventRecorder(name)); err != nil {
			return err
		}
	}
	err = errors.Join(
		server.AddTo(m, all),
		m.AddHealthzCheck("ping", healthz.Ping),
		m.AddReadyzCheck("caches", func(request *http.Request) error {
			if !m.GetCache().WaitForCacheSync(request.Context()) {
				return errors.New("the cluster has not been read yet")
			}
			return nil
		}),
	)
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

func newManager(connection *rest.Config, options Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientscheme.AddToScheme(scheme), elasticquota.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	m, err := manager.New(connection, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&corev1.Node{}: {Transform: profile.SlimNode}},
		},
		LeaderElection: options.LeaderElect, LeaderElectionID: name, LeaderElectionReleaseOnCancel: true,
		LeaderElectionNamespace: cmp.Or(options.LeaseNamespace, defaultLeaseNamespace),
		Metrics:                 metricsserver.Options{BindAddress: "0"}, // All three daemons serve theirs one way.
		HealthProbeBindAddress:  options.ProbeAddress,
		// Names are checked across the process, which would refuse a second Run after the first has ended.
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, err
	}
	for _, resource := range []schema.GroupVersionResource{elasticquota.Resource, elasticquota.ProfileResource} {
		if _, err := m.GetRESTMapper().KindFor(resource); meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("the cluster does not serve %s; install the CRDs with the chart, or with kubectl create -f deploy/chart/definitions", resource.GroupResource())
		} else if err != nil {
			return nil, err
		}
	}
	return m, nil
}
