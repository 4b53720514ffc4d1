package compare

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	upstream "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"

	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/bench/internal/remotecluster"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

const lodgerCommand = "lodger"

// start returns a fresh cluster, or a fresh part of the existing one.
func (c Contest) start(ctx context.Context, cancel context.CancelCauseFunc, w *workload.Workload) (*arena, error) {
	if c.Kubeconfig == "" {
		return c.Engine.start(ctx, cancel, w)
	}
	config, _, err := controlplane.Connect(c.Kubeconfig)
	if err != nil {
		return nil, err
	}
	l, err := remotecluster.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	c.Display.Printf("all that this run makes has the label %s", l.Selector())
	var running sync.WaitGroup
	// These stand in for stages that the cluster's KWOK lacks.
	if w.HandOver != hami.HandOverNone {
		running.Go(func() { cancel(simnode.AnswerHandOvers(ctx, l.Client)) })
	}
	if w.Finishes() {
		running.Go(func() { cancel(finishPods(ctx, l.Client)) })
	}
	a := &arena{client: l.Client, custom: l.Dynamic}
	a.stop = func() error {
		running.Wait()
		c.Display.Begin("removing what this run made", 0)
		err := l.Close(ctx)
		if err != nil {
			// After an interruption the command reports only that.
			c.Display.Printf("some objects are left; remove them with: kubectl delete nodes,namespaces -l %s", l.Selector())
		}
		return err
	}
	a.enter = func(name string, options scheduler.Options) (func() process.Usage, error) {
		child, err := process.Start(name, append([]string{lodgerCommand, name, c.Kubeconfig, l.Name}, policyFlags(options)...)...)
		if err != nil {
			return nil, err
		}
		return a.adopt(child, cancel), nil
	}
	return a, nil
}

func finishPods(ctx context.Context, client kubernetes.Interface) error {
	feed, err := OpenFeed(ctx, client)
	for started := sets.New[types.UID](); err == nil || errors.Is(err, ErrQuiet); {
		var change Change
		if change, err = feed.Next(ctx, time.Hour); err == nil && change.Pod.Spec.NodeName != "" && !started.Has(change.Pod.UID) {
			started.Insert(change.Pod.UID)
			go finishLater(ctx, client, change.Pod.Name)
		}
	}
	return err
}

// lodger runs a contestant that sees and changes only one lodging, and serves the schedulerName of that.
func lodger() *cobra.Command {
	options := scheduler.Options{NoQuotaStatus: true}
	command := &cobra.Command{
		Use: lodgerCommand + " CONTESTANT KUBECONFIG NAME", Args: cobra.ExactArgs(3),
		RunE: func(command *cobra.Command, args []string) error {
			config, _, err := controlplane.Connect(args[1])
			if err != nil {
				return err
			}
			client, custom, err := remotecluster.Connect(config, args[2])
			if err != nil {
				return err
			}
			if options.Name, options.CustomResources = args[2], custom; args[0] == Inlay {
				return scheduler.Run(command.Context(), client, options)
			}
			defaults, err := latest.Default()
			if err != nil {
				return err
			}
			defaults.Profiles[0].SchedulerName = options.Name
			return runRival(command.Context(), args[0], client, !options.NoEvents, upstream.WithProfiles(defaults.Profiles...))
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Policy, "policy", "", "")
	flags.StringVar(&options.QueuePolicy, "queue-policy", "", "")
	flags.StringVar(&options.CacheDir, "plugin-cache-dir", "", "")
	flags.StringArrayVar(&options.Plugins, "plugin", nil, "")
	flags.BoolVar(&options.NoEvents, "no-events", false, "")
	return command
}
