package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// The chart's defaults, names and labels.
const (
	defaultNamespace = "inlay-system"
	enabledLabel     = "inlay.dev/enabled"
	configMapName    = "inlay-config"
	leaseName        = "inlay"

	nameLabel, componentLabel = "app.kubernetes.io/name", "app.kubernetes.io/component"
	ownPods                   = nameLabel + "=inlay"
	// deviceConfigLabel is on the nodes and the pods of a DeviceConfig.
	deviceConfigLabel = "inlay.dev/device-config"
)

// A cluster is what several checks look at. They do not change it.
type cluster struct {
	client kubernetes.Interface
	custom dynamic.Interface
	server *version.Info

	namespace string
	// scheduler and manager are nil unless the chart is installed.
	scheduler, manager *appsv1.Deployment
	daemonSets         []appsv1.DaemonSet
	agents             []*appsv1.DaemonSet
	// external is set if a scheduler runs without the chart, as in a simulation.
	external bool
	vendors  hami.Vendors

	selector labels.Selector
	// nodes are those whose cards are Inlay's, or would be. others have cards and are not selected.
	nodes, others []*node
	slices        []resourcev1.ResourceSlice

	// installErr is set if the install could not be seen, and nodesErr if that or the nodes could not.
	installErr, nodesErr error
}

func (c *cluster) connect(ctx context.Context) (err error) {
	c.server, err = discovery.ToDiscoveryInterfaceWithContext(c.client.Discovery()).ServerVersionWithContext(ctx)
	return err
}

// cannot words the failure of a request, such as "list nodes". It returns nil for nil.
func cannot(request string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you lack the right to %s; get it, or use another kubeconfig: %w", request, err)
	}
	return fmt.Errorf("cannot %s: %w", request, err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *cluster) read(ctx context.Context, options Options) {
	var all []*corev1.Node
	var listing sync.WaitGroup
	listing.Go(func() { all, c.nodesErr = c.listNodes(ctx) })
	c.namespace, c.selector, c.vendors = cmp.Or(options.Namespace, defaultNamespace), options.Nodes, hami.DefaultVendors()
	c.installErr = c.readInstall(ctx, options)
	slicesErr := c.listSlices(ctx)
	listing.Wait()
	if c.nodesErr = cmp.Or(c.nodesErr, c.installErr, slicesErr); c.nodesErr == nil {
		c.selectNodes(all)
	}
}

func (c *cluster) installed() bool {
	return c.scheduler != nil || c.manager != nil || len(c.agents) > 0
}

// runsAgents is false only for an install that keeps the nodes' device plugins.
func (c *cluster) runsAgents() bool { return !c.installed() || len(c.agents) > 0 }

func isAgent(podLabels map[string]string) bool {
	return podLabels[nameLabel] == "inlay" && podLabels[componentLabel] == "agent"
}

func (c *cluster) readInstall(ctx context.Context, options Options) error {
	deployments, err := c.client.AppsV1().Deployments(options.Namespace).List(ctx, metav1.ListOptions{LabelSelector: ownPods})
	if err != nil {
		return cannot("list deployments", err)
	}
	daemonSets, err := c.client.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return cannot("list daemonsets", err)
	}
	c.daemonSets = daemonSets.Items
	for i := range c.daemonSets {
		if ds := &c.daemonSets[i]; isAgent(ds.Spec.Template.Labels) {
			c.agents = append(c.agents, ds)
		}
	}
	for i := range deployments.Items {
		switch d := &deployments.Items[i]; d.Labels[componentLabel] {
		case "scheduler":
			c.scheduler, c.namespace = d, d.Namespace
		case "manager":
			c.manager, c.namespace = d, d.Namespace
		}
	}
	if c.scheduler == nil {
		return c.readLease(ctx)
	}
	if c.selector == nil {
		if c.selector, err = labels.Parse(flagOf(c.scheduler, "--node-label-selector")); err != nil {
			return fmt.Errorf("the scheduler's --node-label-selector is malformed; correct the chart's nodeSelector: %w", err)
		}
	}
	if flagOf(c.scheduler, "--device-config-file") == "" {
		return nil
	}
	config, err := c.client.CoreV1().ConfigMaps(c.namespace).Get(ctx, configMapName, metav1.GetOptions{})
	if err != nil {
		return cannot("get configmap "+c.namespace+"/"+configMapName, err)
	}
	vendors, err := c.vendors.WithConfig("the chart's hamiConfig", []byte(config.Data["devices.yaml"]))
	if err == nil {
		c.vendors = vendors
	}
	return err
}

func (c *cluster) readLease(ctx context.Context) error {
	// This leaves room for clocks that differ.
	const stale = 5 * time.Minute
	lease, err := c.client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil {
		return cannot("get lease kube-system/"+leaseName, ignoreNotFound(err))
	}
	spec := lease.Spec
	c.external = spec.HolderIdentity != nil && *spec.HolderIdentity != "" && spec.RenewTime != nil && time.Since(spec.RenewTime.Time) < stale
	if c.external && c.selector == nil {
		c.selector = labels.Everything()
	}
	return nil
}

// flagOf returns the value that a component's flag has last, or "".
func flagOf(d *appsv1.Deployment, flag string) (value string) {
	if d == nil {
		return ""
	}
	for _, container := range d.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if given, found := strings.CutPrefix(arg, flag+"="); found {
				value = given
			}
		}
	}
	return value
}

func (c *cluster) selectNodes(all []*corev1.Node) {
	guessed := c.selector == nil
	if guessed {
		c.selector = labels.SelectorFromSet(labels.Set{enabledLabel: "true"})
	}
	slices.SortFunc(all, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	sliced := c.vendors.Drivers().CardsByNode(c.slices)
	for _, object := range all {
		if n := describe(object, c.vendors, sliced[object.Name]); c.selector.Matches(labels.Set(object.Labels)) {
			c.nodes = append(c.nodes, n)
		} else if len(n.vendors) > 0 {
			c.others = append(c.others, n)
		}
	}
	// Before any node has the label, each one with cards is a candidate for it.
	if guessed && len(c.nodes) == 0 {
		c.nodes, c.others = c.others, nil
	}
}
