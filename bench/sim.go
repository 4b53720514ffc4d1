package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/simqos"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli/dashboard"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// systemNamespaces is what the chart gives both daemons when it is installed as the guide says.
const systemNamespaces = "--system-namespaces=inlay-system"

type simulation struct {
	profile, kubeconfig    string
	dashboard              string
	noScheduler, noManager bool
	inlay                  scheduler.Options
	interval               time.Duration
	origin                 origin
	// These reach the daemons as they were written.
	gates, schedulerFlags []string
}

func simCommand() *cobra.Command {
	var s simulation
	command := &cobra.Command{
		Use:     "sim [flags] [-- SCHEDULER FLAGS]",
		Short:   "Run a simulated GPU cluster with Inlay until interrupted",
		Example: "  inlayctl sim --profile empty -- --config scheduler.yaml --quota-reclaim preview",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return fmt.Errorf("sim takes no argument such as %.60q; name a profile with --profile, and put the scheduler's flags after --", args[0])
			}
			if s.origin.file != "" && !command.Flags().Changed("profile") {
				s.profile = "empty"
			}
			s.schedulerFlags = args
			ctx := command.Context()
			return withScratch(ctx, &s.inlay, func() error {
				// An interruption is how a simulation is meant to end.
				if err := s.run(ctx, command.ErrOrStderr()); ctx.Err() == nil {
					return err
				}
				return nil
			})
		},
	}
	flags := command.Flags()
	flags.StringVar(&s.profile, "profile", "demo", "a profile's file, or one of "+strings.Join(workload.ProfileNames(), ", "))
	flags.StringVar(&s.kubeconfig, "write-kubeconfig", "inlay.kubeconfig", "the file that appears once all is ready, and is removed at the end")
	flags.StringVar(&s.dashboard, "dashboard-address", dashboard.DefaultAddress, "where to serve the dashboard, on loopback; port 0 takes any that is free")
	flags.BoolVar(&s.noScheduler, "no-scheduler", false, "run no scheduler, so that you can start your own")
	flags.BoolVar(&s.noManager, "no-manager", false, "run no manager, and so no webhooks, so that you can start your own")
	flags.StringSliceVar(&s.inlay.Aliases, "scheduler-alias", nil, "further schedulerNames to serve, such as hami-scheduler")
	flags.StringVar(&s.inlay.Policy, "policy", "", policyNames)
	flags.StringVar(&s.inlay.QueuePolicy, "queue-policy", "", queuePolicyUsage)
	flags.StringVar(&s.inlay.Metrics.Address, "metrics-bind-address", "", "where to serve HAMi's gauges, by HTTPS and to the kubeconfig's token")
	flags.StringSliceVar(&s.gates, "feature-gates", nil, "gates for the scheduler and the manager, as NAME=true")
	flags.DurationVar(&s.interval, "collect-interval", time.Second, "the time between the simulated nodes' QoS samples")
	s.origin.addFlags(flags)
	addPluginFlag(flags, &s.inlay)
	return command
}

// managerGates leaves Kubernetes' own gates to the scheduler, if there is one to judge them.
func (s *simulation) managerGates() (string, error) {
	var gates elasticquota.Gates
	for _, gate := range s.gates {
		if name, _, _ := strings.Cut(gate, "="); s.noScheduler || slices.Contains(elasticquota.GateNames(), strings.TrimSpace(name)) {
			if err := gates.Set(gate); err != nil {
				return "", fmt.Errorf("--feature-gates: %w", err)
			}
		}
	}
	return gates.String(), nil
}

func (s *simulation) startScheduler(cluster *controlplane.Cluster, w *workload.Workload) (*process.Child, error) {
	args := []string{systemNamespaces}
	if len(s.gates) > 0 {
		args = append(args, "--feature-gates="+strings.Join(s.gates, ","))
	}
	// The lease tells when the scheduler is ready, so neither a flag nor a configuration file may move it.
	args = slices.Concat(args, s.schedulerFlags, []string{
		"--leader-elect", "--leader-elect-resource-name=" + scheduler.DefaultName, "--leader-elect-resource-namespace=" + metav1.NamespaceSystem,
		// A scheduler that loses its lease exits, and the simulation with it, so the lease must outlast a laptop's sleep.
		"--leader-elect-lease-duration=10000h", "--leader-elect-renew-deadline=9000h",
	})
	s.inlay.Aliases, s.inlay.NoEvents = append(s.inlay.Aliases, corev1.DefaultSchedulerName), !w.Events
	return compare.StartInlay(cluster, s.inlay, args...)
}

func (s *simulation) run(ctx context.Context, log io.Writer) (err error) {
	started := time.Now()
	w, err := workload.LoadProfile(s.profile)
	if err != nil {
		return err
	}
	if s.interval < qos.LeastInterval {
		return fmt.Errorf("--collect-interval is %v; use at least %v", s.interval, qos.LeastInterval)
	}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))
	module, others, err := simqos.OpenModule(klog.NewContext(ctx, logger), s.inlay.CacheDir, s.inlay.Plugins)
	if err != nil {
		return err
	}
	defer module.Close()
	s.inlay.Plugins = others
	if s.noScheduler && (len(s.inlay.Plugins)+len(s.schedulerFlags) > 0 || s.inlay.Policy+s.inlay.QueuePolicy != "") {
		return errors.New("--plugin, --policy, --queue-policy and the flags after -- are for the scheduler, which --no-scheduler leaves out")
	}
	_, start, err := s.origin.load(ctx, progress.New(log), w)
	if err != nil {
		return err
	}
	gates, err := s.managerGates()
	if err != nil {
		return err
	}
	listener, err := dashboard.Listen(s.dashboard)
	if err != nil {
		return fmt.Errorf("--dashboard-address: %w", err)
	}
	defer listener.Close()
	if err := makeWay(s.kubeconfig); err != nil {
		return fmt.Errorf("--write-kubeconfig: %w", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	display := progress.New(log)
	defer display.Clear()

	checked := make(chan struct{})
	go func() {
		defer close(checked)
		if !s.noScheduler {
			if err := compare.Preflight(ctx, s.inlay); err != nil {
				cancel(err)
			}
		}
	}()
	defer func() { cancel(nil); <-checked }()
	display.Begin("starting the control plane", 0)
	options := compare.ClusterOptions(w)
	options.RunPods, options.Controllers = true, true
	options.Large = options.Large || len(start.Nodes) > compare.LargeNodes
	cluster, err := controlplane.Start(ctx, cancel, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()

	display.Begin("creating nodes and pods", w.Objects()+start.Objects())
	if _, err = w.CreateNodes(ctx, cluster.Client, display.Step); err == nil {
		_, err = w.CreateDRA(ctx, cluster.Client)
	}
	if err == nil {
		err = w.CreatePods(ctx, cluster.Client, scheduler.DefaultName, display.Step)
	}
	if err == nil {
		_, err = w.CreateQuotas(ctx, cluster.Dynamic, display.Step)
	}
	if err == nil {
		err = w.QoS.Create(ctx, cluster.Dynamic)
	}
	if err == nil {
		_, err = start.Restore(ctx, cluster.Client, cluster.Dynamic, display.Step)
	}
	// The profile has been checked already, so its objects are spared the policies and the webhooks.
	if err == nil {
		err = cluster.InstallPolicies(ctx)
	}
	var manager *process.Child
	if err == nil && !s.noManager {
		display.Begin("starting the manager", 0)
		// The scheduler that a user brings may be the default one.
		overwrite := fmt.Sprint("--force-overwrite-default-scheduler=", !s.noScheduler)
		if manager, err = compare.StartManager(cluster, systemNamespaces, "--feature-gates="+gates, "--scheduler-alias="+strings.Join(s.inlay.Aliases, ","), overwrite); err == nil {
			defer manager.Stop()
			manager.Watch(cancel)
		}
	}
	if <-checked; ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}

	if !s.noScheduler {
		display.Begin("starting the scheduler", 0)
		child, err := s.startScheduler(cluster, w)
		if err != nil {
			return err
		}
		defer child.Stop()
		child.Watch(cancel)
		// It takes the lease once it has read the cluster.
		err = controlplane.Await(ctx, "the scheduler", func(ctx context.Context) bool {
			_, err := cluster.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, scheduler.DefaultName, metav1.GetOptions{})
			return err == nil
		})
		if err != nil {
			return err
		}
		child.Follow(log)
	}
	if manager != nil {
		if err := compare.AwaitWebhooks(ctx, cluster); err != nil {
			return err
		}
		manager.Follow(log)
	}
	if err := cluster.AwaitPolicies(ctx); err != nil {
		return err
	}

	if err := publish(cluster.Kubeconfig, s.kubeconfig); err != nil {
		return err
	}
	defer os.Remove(s.kubeconfig)
	display.Printf("Ready in %.1f s with %d nodes and %d pods. Ctrl-C stops it.\n\n  kubectl --kubeconfig %q get nodes,pods -o wide\n",
		time.Since(started).Seconds(), len(w.Nodes)+len(start.Nodes), len(w.Running)+len(w.Pods)+len(start.Pods), s.kubeconfig)
	display.Printf("The dashboard is at http://%s/", listener.Addr())
	page := dashboard.Dashboard{Name: "simulation: " + cmp.Or(s.origin.file, w.Name), Client: cluster.Client, Dynamic: cluster.Dynamic, Plugins: s.inlay.Plugins}
	go func() { cancel(page.Serve(ctx, listener)) }()
	go w.Repeat(ctx, cluster.Client, scheduler.DefaultName)
	cancel(simqos.Run(klog.NewContext(ctx, logger), cluster.Client, cluster.Dynamic, module, s.interval, w.Events))
	return context.Cause(ctx)
}

// makeWay removes an empty file or an earlier simulation's, and refuses to touch any other.
func makeWay(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
		return err
	} else if err != nil {
		return err
	}
	ours := info.Mode().IsRegular() && info.Size() == 0
	if info.Mode().IsRegular() && !ours {
		config, err := clientcmd.LoadFromFile(path)
		ours = err == nil && len(config.Clusters) == 1 && config.Clusters[controlplane.ContextName] != nil
	}
	if !ours {
		return fmt.Errorf("%s exists and is not a simulation's kubeconfig; choose another file", path)
	}
	return os.Remove(path)
}

// publish copies a file so that it appears whole.
func publish(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeWhole(to, 0o600, func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	})
}
