package contest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	upstream "k8s.io/kubernetes/pkg/scheduler"

	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/recorder"
)

// The contestants.
const (
	Inlay         = "inlay"
	KubeScheduler = "kube-scheduler"
	BindOnly      = "bind-only"
)

// CheckRivals refuses a name that Inlay cannot be run against.
func CheckRivals(names []string) error {
	for i, name := range names {
		if name != KubeScheduler && name != BindOnly || slices.Contains(names[:i], name) {
			return fmt.Errorf("--against has %q; write %s, %s or both, each once", name, KubeScheduler, BindOnly)
		}
	}
	return nil
}

// runRival schedules the pods that name the default scheduler, until ctx ends.
func runRival(ctx context.Context, name string, client kubernetes.Interface, withEvents bool) error {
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
	sched, err := upstream.New(ctx, client, factory, nil, recorders)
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

// bindAll is the ceiling: it plans every pod's node first, and then makes nothing but the Binding calls.
func bindAll(ctx context.Context, client kubernetes.Interface, events events.EventRecorder) error {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	plan, err := planFirstFit(nodes.Items, pods.Items)
	if err != nil {
		return err
	}
	const writers = 32
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i, node := range plan {
		pod := &pods.Items[i]
		group.Go(func() error {
			defer events.Eventf(pod, nil, corev1.EventTypeNormal, "Scheduled", "Binding", "Assigned to %s", node)
			return client.CoreV1().Pods(pod.Namespace).Bind(groupCtx, &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node},
			}, metav1.CreateOptions{})
		})
	}
	if err := group.Wait(); ctx.Err() == nil && err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// planFirstFit returns a node for each pod, looking on from where the last pod went.
func planFirstFit(nodes []corev1.Node, pods []corev1.Pod) ([]string, error) {
	free := make([]map[corev1.ResourceName]int64, len(nodes))
	for i := range nodes {
		free[i] = milli(nodes[i].Status.Allocatable)
	}
	plan, at := make([]string, len(pods)), 0
	for p := range pods {
		wants := milli(pods[p].Spec.Containers[0].Resources.Requests)
		wants[corev1.ResourcePods] = 1000
		for tried := 0; tried < len(nodes) && !take(free[at], wants); tried++ {
			if at = (at + 1) % len(nodes); tried == len(nodes)-1 {
				return nil, errors.New(BindOnly + " needs all pods to fit at once, with a whole card for each share; these do not")
			}
		}
		plan[p] = nodes[at].Name
	}
	return plan, nil
}

func milli(resources corev1.ResourceList) map[corev1.ResourceName]int64 {
	amounts := make(map[corev1.ResourceName]int64, len(resources))
	for name, quantity := range resources {
		amounts[name] = quantity.MilliValue()
	}
	return amounts
}

func take(free, wants map[corev1.ResourceName]int64) bool {
	for name, amount := range wants {
		if free[name] < amount {
			return false
		}
	}
	for name, amount := range wants {
		free[name] -= amount
	}
	return true
}

const rivalCommand = "rival"

// Commands returns the hidden commands in which contestants run as processes of their own.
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
	commands := []*cobra.Command{rival, scheduler.NewCommand()}
	for _, command := range commands {
		command.Hidden = true
		command.PreRun = func(*cobra.Command, []string) { process.ExitWithParent(func() {}) }
	}
	return commands
}

// StartInlay runs the real scheduler command against a cluster.
func StartInlay(cluster *controlplane.Cluster, options scheduler.Options, leaderElect bool) (*process.Child, error) {
	args := []string{
		"scheduler", "--kubeconfig=" + cluster.Kubeconfig, "--secure-port=0", "--metrics-bind-address=" + options.MetricsAddress,
		"--policy=" + options.Policy, "--plugin-cache-dir=" + options.CacheDir, "--scheduler-alias=" + strings.Join(options.Aliases, ","),
		fmt.Sprint("--no-events=", options.NoEvents), fmt.Sprint("--leader-elect=", leaderElect),
	}
	for _, plugin := range options.Plugins {
		args = append(args, "--plugin="+plugin)
	}
	return process.Start("the scheduler", args...)
}
