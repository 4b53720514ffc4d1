package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/inlay-scheduler/inlay/host/manager/internal/capacity"
	"github.com/inlay-scheduler/inlay/host/manager/internal/certs"
	"github.com/inlay-scheduler/inlay/host/manager/internal/claims"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/nvidiahook"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podhook"
	"github.com/inlay-scheduler/inlay/host/manager/internal/qoshook"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotahook"
	"github.com/inlay-scheduler/inlay/host/manager/internal/workloadhook"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// The families of webhooks.
const (
	quotaFamily     = "quota"
	podsFamily      = "pods"
	workloadsFamily = "workloads"
	qosFamily       = "qos"
	nvidiaFamily    = "nvidia"
	resizeFamily    = "resize"
)

var families = []string{quotaFamily, podsFamily, workloadsFamily, qosFamily, resizeFamily, nvidiaFamily}

const defaultSchedulerName = "inlay"

// Admission configures the webhooks. The zero value has them all, with HAMi's and Kaiwo's defaults.
type Admission struct {
	// Disabled lists the families that are neither served nor registered: quota, pods, workloads, qos, resize and nvidia.
	Disabled []string

	// SchedulerName is given to pods, and defaults to inlay. Those that name one of SchedulerAliases keep it.
	SchedulerName    string
	SchedulerAliases []string
	// KeepDefaultScheduler leaves it the pods that want cards. TakeOverQuotaPods takes all those of a quota from it.
	KeepDefaultScheduler, TakeOverQuotaPods bool
	// EnforceGPUWorkloads manages every workload that reserves GPUs, whatever its labels.
	EnforceGPUWorkloads bool
	// NVIDIARuntimeClass is given to Inlay's pods that have NVIDIA cards and no class.
	NVIDIARuntimeClass string

	// PodFailurePolicy is Ignore, the default, or Fail: what an outage does to pods that want cards.
	PodFailurePolicy string
	// SystemNamespaces may use the system quota, and are never refused anything by an outage.
	// Kubernetes' own and the Service's always count.
	SystemNamespaces []string
}

// addFlags returns what completes the options once the flags are parsed.
func (a *Admission) addFlags(flags *pflag.FlagSet) (complete func()) {
	flags.StringSliceVar(&a.Disabled, "disable-webhooks", nil, "Families of webhooks to leave out: "+strings.Join(families, ", ")+".")
	flags.StringVar(&a.SchedulerName, "scheduler-name", defaultSchedulerName, "The schedulerName to give pods.")
	flags.StringSliceVar(&a.SchedulerAliases, "scheduler-alias", nil, "Further schedulerNames that are Inlay's, the same as the scheduler's.")
	overwrite := flags.Bool("force-overwrite-default-scheduler", true, "Take pods that want cards from default-scheduler.")
	flags.BoolVar(&a.TakeOverQuotaPods, "take-over-quota-pods", false, "Also take from default-scheduler every pod of an ElasticQuota, with or without cards.")
	flags.BoolVar(&a.EnforceGPUWorkloads, "enforce-gpu-workloads", false, "Manage every Job, Deployment, RayJob and RayService that reserves GPUs, not only those labelled so.")
	flags.StringVar(&a.NVIDIARuntimeClass, "nvidia-runtime-class", "", "The RuntimeClass to give Inlay's pods that have NVIDIA cards and no class of their own.")
	flags.StringVar(&a.PodFailurePolicy, "pod-failure-policy", "Ignore", "What happens to a pod that wants cards while no manager answers: Ignore lets it in as it is, Fail refuses it.")
	flags.StringSliceVar(&a.SystemNamespaces, "system-namespaces", nil, "Namespaces that may use the system quota, and in which an outage refuses no pod or workload, besides Kubernetes' own and that of --webhook-service.")
	return func() { a.KeepDefaultScheduler = !*overwrite }
}

func (a *Admission) check() error {
	for _, family := range a.Disabled {
		if !slices.Contains(families, family) {
			return fmt.Errorf("--disable-webhooks has %.40q; write any of %s", family, strings.Join(families, ", "))
		}
	}
	for _, name := range append([]string{cmp.Or(a.SchedulerName, defaultSchedulerName)}, a.SchedulerAliases...) {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("--scheduler-name or --scheduler-alias has %.80q; write a name like hami-scheduler", name)
		}
	}
	if err := elasticquota.CheckSystemNamespaces(a.SystemNamespaces); err != nil {
		return err
	}
	switch {
	case !slices.Contains([]string{"", "Ignore", "Fail"}, a.PodFailurePolicy):
		return fmt.Errorf("--pod-failure-policy is %.40q; write Ignore or Fail", a.PodFailurePolicy)
	case a.NVIDIARuntimeClass != "" && len(validation.IsDNS1123Subdomain(a.NVIDIARuntimeClass)) > 0:
		return fmt.Errorf("--nvidia-runtime-class is %.80q; write the name of a RuntimeClass, such as nvidia", a.NVIDIARuntimeClass)
	case a.NVIDIARuntimeClass != "" && !a.has(nvidiaFamily):
		return errors.New("--nvidia-runtime-class needs the nvidia webhook, which --disable-webhooks leaves out")
	case a.TakeOverQuotaPods && !a.has(podsFamily):
		return errors.New("--take-over-quota-pods needs the pods' webhook, which --disable-webhooks leaves out")
	case a.EnforceGPUWorkloads && !a.has(workloadsFamily):
		return errors.New("--enforce-gpu-workloads needs the workloads' webhooks, which --disable-webhooks leaves out")
	}
	return nil
}

func (a *Admission) has(family string) bool { return !slices.Contains(a.Disabled, family) }

// systemNamespaces leaves out Kubernetes' own.
func (o *Options) systemNamespaces() []string {
	if own, _, found := strings.Cut(o.WebhookService, "/"); found {
		return append([]string{own}, o.Admission.SystemNamespaces...)
	}
	return o.Admission.SystemNamespaces
}

// webhooks returns those of the families that are on. All read what the quotas' checker does.
func webhooks(ctx context.Context, m manager.Manager, live kubernetes.Interface, options Options, quotas *quotahook.Checker) (all []hooks.Hook, err error) {
	a := &options.Admission
	rules := &podhook.Rules{
		Vendors: quotas.Vendors, Scheduler: cmp.Or(a.SchedulerName, defaultSchedulerName), Aliases: a.SchedulerAliases,
		Claims:      claims.Finder{Live: m.GetAPIReader(), Vendors: quotas.Vendors},
		KeepDefault: a.KeepDefaultScheduler || !a.has(podsFamily), QuotaPods: a.TakeOverQuotaPods,
		System: slices.Concat(elasticquota.KubernetesNamespaces, options.systemNamespaces()),
	}
	if a.has(resizeFamily) {
		// Another scheduler's pods are Koordinator's to check, until Inlay has its webhooks.
		resize := quotas.ResizeHook(hooks.Any(fmt.Sprint(a.has(quotaFamily)), rules.Names("object")))
		resize.Strict = rules.OutsideSystem()
		all = append(all, resize)
	}
	if a.has(quotaFamily) {
		for _, hook := range quotas.Hooks() {
			if hook.Resource.Resource == "pods" {
				hook.Strict = hooks.All(rules.OutsideSystem(), rules.Reserves("object"))
			}
			all = append(all, hook)
		}
	}
	if a.has(qosFamily) {
		all = append(all, qoshook.Hooks(m.GetAPIReader())...)
	}
	// The API server calls the hooks in this order, and these must see the counts that the pods' webhook adds.
	var last []hooks.Hook
	if a.has(nvidiaFamily) {
		last = (&nvidiahook.Guard{Rules: rules, RuntimeClass: a.NVIDIARuntimeClass, Nodes: m.GetCache()}).Hooks()
	}
	if options.WebhookAddress == "" || !a.has(podsFamily) && !a.has(workloadsFamily) {
		return append(all, last...), nil
	}
	nodes := capacity.New(rules.Vendors)
	if err := nodes.Follow(ctx, m.GetCache()); err != nil {
		return nil, err
	}
	if a.has(podsFamily) {
		pods := &podhook.Checker{Rules: rules, Quotas: quotas.Store.Cached, FailClosed: a.PodFailurePolicy == "Fail"}
		if pods.ResourceQuotas, err = podhook.NewResourceQuotas(ctx, rules.Vendors, m.GetCache(), live, nodes); err != nil {
			return nil, err
		}
		all = append(all, pods.Hooks()...)
	}
	if a.has(workloadsFamily) {
		workloads := &workloadhook.Checker{
			Rules: rules, Enforce: a.EnforceGPUWorkloads, Nodes: nodes,
			Quotas: quotas.Store.Cached, Cached: m.GetCache(), Live: quotas.Live, Gates: quotas.Gates,
		}
		all = append(all, workloads.Hooks()...)
	}
	return append(all, last...), nil
}

// keepCertificate returns once the folder holds a certificate from the Secret. If that later fails, it calls fail.
func keepCertificate(ctx context.Context, connection *rest.Config, served hooks.Options, secret string, fail context.CancelCauseFunc) error {
	namespace, name, _ := strings.Cut(secret, "/")
	host, err := served.Host()
	switch {
	case err != nil:
		return err
	case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf("--cert-secret is %.80q; write NAMESPACE/NAME", secret)
	case host == "" || net.ParseIP(host) != nil:
		return errors.New("--cert-secret makes a certificate for a DNS name; give --webhook-service, or a --webhook-url with a name")
	}
	ready := make(chan struct{})
	go func() {
		options := certs.Options{Secret: types.NamespacedName{Namespace: namespace, Name: name}, Dir: served.CertDir, Host: host}
		fail(certs.Keep(ctx, connection, options, func() { close(ready) }))
	}()
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
