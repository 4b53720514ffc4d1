package scheduler

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // upstream's client metrics
	"k8s.io/component-base/term"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	appoptions "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	upstream "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// NewCommand returns "scheduler", which takes kube-scheduler's flags and Inlay's. It runs until its context ends.
func NewCommand() *cobra.Command {
	var options Options
	kube := appoptions.NewOptions()
	command := &cobra.Command{
		Use:   "scheduler",
		Short: "Schedule pods onto shared GPUs",
		Long: "Runs kube-scheduler with Inlay compiled in. It serves the schedulerName \"inlay\", holds a lease of that\n" +
			"name, and has no client rate limit unless one is given.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return runDaemon(command.Context(), options, kube) },
	}
	sets := kube.Flags
	options.addFlags(sets.FlagSet("inlay"))
	sets.Order = slices.Concat(sets.Order[len(sets.Order)-1:], sets.Order[:len(sets.Order)-1])
	globalflag.AddGlobalFlags(sets.FlagSet("global"), command.Name(), logs.SkipLoggingConfigurationFlags())
	for _, set := range sets.FlagSets {
		command.Flags().AddFlagSet(set)
	}
	flags := command.Flags()
	flags.Lookup("kubeconfig").Usage = "The kubeconfig file. Without it: the one that --config names, $KUBECONFIG, or the pod's service account."
	flags.Lookup("kube-api-qps").DefValue = "-1"
	flags.Lookup("leader-elect-resource-name").DefValue = DefaultName
	gates := flags.Lookup("feature-gates")
	gates.Value = quotaGates{gates.Value, &options.QuotaGates}
	gates.Usage += "\nKoordinator's gates for quotas, all off by default: " + strings.Join(elasticquota.GateNames(), ", ") + "."
	columns, _, _ := term.TerminalSize(command.OutOrStdout()) // Zero if it is no terminal, which means no wrapping.
	cliflag.SetUsageAndHelpFunc(command, *sets, columns)
	return command
}

// quotaGates takes Koordinator's gates out of --feature-gates.
type quotaGates struct {
	pflag.Value
	taken *string
}

func (q quotaGates) Set(text string) error {
	var others []string
	for gate := range strings.SplitSeq(text, ",") {
		if name, _, _ := strings.Cut(gate, "="); slices.Contains(elasticquota.GateNames(), strings.TrimSpace(name)) {
			*q.taken += gate + ","
		} else if gate != "" {
			others = append(others, gate)
		}
	}
	if len(others) == 0 {
		return nil
	}
	return q.Value.Set(strings.Join(others, ","))
}

// runDaemon does what upstream's Setup and Run do. Setup itself has no hook for changing the configuration.
func runDaemon(ctx context.Context, options Options, kube *appoptions.Options) error {
	if err := kube.ComponentGlobalsRegistry.Set(); err != nil {
		return err
	}
	gates := kube.ComponentGlobalsRegistry.FeatureGateFor(compatibility.DefaultKubeComponent)
	if err := logsapi.ValidateAndApply(kube.Logs, gates); err != nil {
		return err
	}
	defer logs.FlushLogs()
	// The end of this context releases the lease and stops the process, so a leader first saves its usage.
	interrupted := ctx
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	cancelEarlyStop := context.AfterFunc(interrupted, stop)
	s, err := prepare(ctx, options, kube.ConfigFile, true)
	if err != nil {
		return err
	}
	if connection := &s.config.ClientConnection; connection.Kubeconfig == "" {
		connection.Kubeconfig = os.Getenv(clientcmd.RecommendedConfigPathEnvVar)
	}
	kube.ComponentConfig, kube.ConfigFile = s.config, ""
	if err := utilerrors.NewAggregate(kube.Validate()); err != nil {
		return err
	}
	incomplete, err := kube.Config(ctx)
	if err != nil {
		return err
	}
	completed := incomplete.Complete()

	var finalProfiles []config.KubeSchedulerProfile
	c := s.watch(completed.Client, kube.InformerName)
	completed.InformerFactory = c.informers
	c.dynamicInformers, c.restConfig, c.recorders = completed.DynInformerFactory, completed.KubeConfig, completed.EventBroadcaster.NewRecorder
	c.longestWait, c.options = completed.PodMaxInUnschedulablePodsDuration, []upstream.Option{
		upstream.WithPodMaxInUnschedulablePodsDuration(completed.PodMaxInUnschedulablePodsDuration),
		upstream.WithBuildFrameworkCapturer(func(p config.KubeSchedulerProfile) { finalProfiles = append(finalProfiles, p) }),
	}
	if c.custom.Interface, err = dynamic.NewForConfig(completed.KubeConfig); err != nil {
		return err
	}
	if election := completed.LeaderElection; election != nil {
		c.lease = &lease{Interface: election.Lock, valid: election.RenewDeadline, now: time.Now}
		election.Lock = c.lease
	}
	if err := s.connect(ctx, c); err != nil {
		return err
	}
	cancelEarlyStop()
	context.AfterFunc(interrupted, func() { s.usage.Close(ctx); stop() })
	if err := appoptions.LogOrWriteConfig(klog.FromContext(ctx), kube.WriteConfigTo, &completed.ComponentConfig, finalProfiles); err != nil {
		return err
	}
	legacyregistry.Registerer().MustRegister(s.collectors()...)
	routes := http.NewServeMux()
	s.pluginSet.Register(routes)
	s.core.Quotas.Register(routes)
	if err := addSecureRoutes(ctx, completed.Config, routes, s.pluginSet.Missing); err != nil {
		return err
	}
	go s.loop.Run(ctx, s.core.Work)
	// Upstream reports even a requested stop as an error.
	if err := app.Run(ctx, &completed, s.upstream); ctx.Err() == nil {
		return err
	}
	return nil
}
