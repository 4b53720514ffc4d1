// Package controlplane is a cluster in one child process: etcd, the real kube-apiserver, Inlay's CRDs, KWOK and
// the stock controllers. All its state is in one private folder.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/internal/apis/crds"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

const (
	commandName = "control-plane"
	// The kubeconfig has the first name until the cluster is ready.
	startingFile, readyFile = "kubeconfig.starting", "kubeconfig"

	startTimeout = 3 * time.Minute
	pollInterval = 25 * time.Millisecond
)

// Options says how alive the cluster is. The zero value only stores objects and keeps nodes ready.
type Options struct {
	// RunPods lets KWOK run, finish and delete pods.
	RunPods bool
	// Controllers runs the stock controllers.
	Controllers bool
	// Claims runs the claim controller even without the others.
	Claims bool
	// HandOver answers for the nodes' device plugins.
	HandOver bool
	// Large skips KWOK's listing of pods for each new node, which takes a core at thousands of nodes.
	Large bool
}

// A Cluster is a running control plane.
type Cluster struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Kubeconfig is a file's path.
	Kubeconfig string
	// Dir is removed with the cluster.
	Dir string

	child *process.Child
}

// Start returns a ready cluster. If the cluster later fails it calls cancel, which must be ctx's.
func Start(ctx context.Context, cancel context.CancelCauseFunc, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "inlay-cluster-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, Kubeconfig: filepath.Join(dir, readyFile)}
	c.child, err = process.Start("the control plane", commandName, dir,
		fmt.Sprint("--run-pods=", options.RunPods), fmt.Sprint("--controllers=", options.Controllers),
		fmt.Sprint("--claims=", options.Claims), fmt.Sprint("--hand-over=", options.HandOver), fmt.Sprint("--large=", options.Large))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	c.child.Watch(cancel)
	err = Await(ctx, "the control plane", func(context.Context) bool {
		_, err := os.Stat(c.Kubeconfig)
		return err == nil
	})
	var config *rest.Config
	if err == nil {
		config, c.Client, err = Connect(c.Kubeconfig)
	}
	if err == nil {
		c.Dynamic, err = dynamic.NewForConfig(config)
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

// Stop ends the cluster and removes its files.
func (c *Cluster) Stop() error {
	c.child.Stop()
	return os.RemoveAll(c.Dir)
}

// Await polls until something is ready, and otherwise returns why ctx ended.
func Await(ctx context.Context, what string, ready func(context.Context) bool) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) { return ready(ctx), nil })
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%s was not ready within %v", what, startTimeout)
}

// Connect returns a client that speaks protobuf and has no rate limit.
func Connect(kubeconfig string) (*rest.Config, kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	config.QPS, config.ContentType, config.DisableCompression = -1, runtime.ContentTypeProtobuf, true
	client, err := kubernetes.NewForConfig(config)
	return config, client, err
}

// Command returns the hidden command that Start runs.
func Command() *cobra.Command {
	var options Options
	command := &cobra.Command{
		Use: commandName + " DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return serve(command.Context(), args[0], options) },
	}
	command.Flags().BoolVar(&options.RunPods, "run-pods", false, "")
	command.Flags().BoolVar(&options.Controllers, "controllers", false, "")
	command.Flags().BoolVar(&options.Claims, "claims", false, "")
	command.Flags().BoolVar(&options.HandOver, "hand-over", false, "")
	command.Flags().BoolVar(&options.Large, "large", false, "")
	return command
}

func serve(ctx context.Context, dir string, options Options) error {
	// The folder is removed at the end, so it must hold nothing of anyone's.
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 || !filepath.IsAbs(dir) {
		return errors.Join(fmt.Errorf("%s must be the absolute path of an empty folder", dir), err)
	}
	process.ExitWithParent(func() { _ = os.RemoveAll(dir) })
	// A socket's path has room for about a hundred bytes, so all paths here are relative.
	if err := os.Chdir(dir); err != nil {
		return err
	}
	etcd, err := startEtcd()
	if err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	runAPIServer, err := prepareAPIServer(ctx, etcd)
	if err != nil {
		return fmt.Errorf("kube-apiserver: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return runAPIServer(ctx) })
	group.Go(func() error { return complete(ctx, options) })
	return group.Wait()
}

// complete starts the API server's clients once it answers, and then says that the cluster is ready.
func complete(ctx context.Context, options Options) error {
	config, client, err := Connect(startingFile)
	if err != nil {
		return err
	}
	err = Await(ctx, "kube-apiserver", func(ctx context.Context) bool {
		return client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
	})
	if err != nil {
		return err
	}
	// The garbage collector follows at once the kinds that are served when it starts.
	if err := crds.Install(ctx, config); err != nil {
		return err
	}
	if err := startControllers(ctx, config, client, options); err != nil {
		return fmt.Errorf("controllers: %w", err)
	}
	if err := startKWOK(ctx, startingFile, client, options); err != nil {
		return fmt.Errorf("KWOK: %w", err)
	}
	// No pod is admitted to a namespace before this exists.
	err = Await(ctx, "the default service account", func(ctx context.Context) bool {
		_, err := client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err == nil
	})
	if err != nil {
		return err
	}
	if err := os.Link(startingFile, readyFile); err != nil || !options.HandOver {
		return err
	}
	return simnode.AnswerHandOvers(ctx, client)
}
