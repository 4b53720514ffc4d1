package compare

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	upstream "k8s.io/kubernetes/pkg/scheduler"

	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/host/manager"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
)

// The contestants.
const (
	Inlay         = "inlay"
	KubeScheduler = "kube-scheduler"
	BindOnly      = "bind-only"
	// WithoutQuotas is Inlay on a cluster that has no quota objects.
	WithoutQuotas = "inlay-without-quotas"
	// WithoutGroups is Inlay with the same pods, each on its own.
	WithoutGroups = "inlay-without-groups"
	// WithoutPlugins is Inlay with only its built-in plugins.
	WithoutPlugins = "inlay-without-plugins"
)

// Rivals lists what Inlay can be run against.
var Rivals = []string{KubeScheduler, BindOnly, WithoutQuotas, WithoutGroups, WithoutPlugins}

// CheckRivals refuses a name that Inlay cannot be run against.
func CheckRivals(names []string) error {
	for i, name := range names {
		if !slices.Contains(Rivals, name) || slices.Contains(names[:i], name) {
			return fmt.Errorf("--against has %q; write any of %s, each once", name, strings.Join(Rivals, ", "))
		}
	}
	return nil
}

// runRival schedules until ctx ends.
func runRival(ctx context.Context, name string, client kubernetes.Interface, withEvents bool, options ...upstream.Option) error {
	recorders := recorder.Silent
	if withEvents {
		var err error
		if recorders, err = recorder.Start(ctx, client); err != nil {
			return err
		}
	}
	if name == BindOnly {
		return bindAll(ctx, client, recorders(name))
	}
	// With no options this is upstream's default profile, node sampling included.
	factory := upstream.NewInformerFactory(client, 0, nil)
	sched, err := upstream.New(ctx, client, factory, nil, recorders, options...)
	if err != nil {
		return err
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	if sched.WaitForHandlersSync(ctx) == nil {
		sched.Run(ctx)
	}
	return nil
}

const rivalCommand = "rival"

// Commands returns the hidden commands in which contestants and the manager run as processes of their own.
func Commands() []*cobra.Command {
	withEvents := false
	rival := &cobra.Command{
		Use: rivalCommand + " NAME KUBECONFIG", Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			_, client, err := controlplane.Connect(args[1])
			if err != nil {
				return err
			}
			return runRival(command.Context(), args[0], client, withEvents)
		},
	}
	rival.Flags().BoolVar(&withEvents, "events", false, "")
	commands := []*cobra.Command{rival, lodger(), scheduler.NewCommand(), manager.NewCommand()}
	for _, command := range commands {
		command.Hidden = true
		command.PreRun = func(*cobra.Command, []string) { process.ExitWithParent(func() {}) }
	}
	return commands
}

// StartInlay runs the real scheduler command against a cluster. Extra arguments override the others.
func StartInlay(cluster *controlplane.Cluster, options scheduler.Options, extra ...string) (*process.Child, error) {
	args := []string{
		"scheduler", "--kubeconfig=" + cluster.Kubeconfig, "--secure-port=0", "--metrics-bind-address=" + options.Metrics.Address,
		"--scheduler-alias=" + strings.Join(options.Aliases, ","), "--leader-elect=false",
	}
	return process.Start("the scheduler", slices.Concat(args, policyFlags(options), extra)...)
}

// policyFlags are those that both the scheduler and a lodger take.
func policyFlags(options scheduler.Options) []string {
	flags := []string{
		"--policy=" + options.Policy, "--queue-policy=" + options.QueuePolicy,
		"--plugin-cache-dir=" + options.CacheDir, fmt.Sprint("--no-events=", options.NoEvents),
	}
	for _, plugin := range options.Plugins {
		flags = append(flags, "--plugin="+plugin)
	}
	return flags
}
