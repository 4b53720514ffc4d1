// Package remotecluster is a benchmark's own part of somebody else's KWOK cluster: a namespace, and nodes that only its
// pods tolerate. The namespace, the label, the taint and the schedulerName all have one random name.
package remotecluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	// Key is of the label and the taint.
	Key = "inlay.dev/bench"

	requestTimeout = time.Minute
)

// Check refuses a cluster that cannot hold the benchmark, or, unless allowed, one that has real nodes.
func Check(ctx context.Context, config *rest.Config, allowReal, withQuotas bool) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	var found []string
	nodes := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().Nodes().List(ctx, options)
	})
	err = nodes.EachListItem(ctx, metav1.ListOptions{}, func(o runtime.Object) error {
		if node := o.(*corev1.Node); !simulated(node) {
			found = append(found, node.Name)
		}
		return nil
	})
	switch {
	case err != nil:
		return fmt.Errorf("listing nodes: %w", err)
	case len(found) > 0 && !allowReal:
		return fmt.Errorf("the cluster has real nodes (%d, such as %s), and a benchmark would load its control plane; add --allow-real-nodes to run anyway", len(found), found[0])
	case !withQuotas:
		return nil
	}
	custom, err := dynamic.NewForConfig(config)
	if err == nil {
		_, err = custom.Resource(elasticquota.Resource).List(ctx, metav1.ListOptions{Limit: 1})
	}
	if apierrors.IsNotFound(err) {
		return errors.New("the profile has quotas, but the cluster does not serve ElasticQuotas; install the CRDs with kubectl apply -f deploy/chart/definitions")
	}
	return err
}

// simulated also knows the nodes of a KWOK that manages all nodes, which need no annotation.
func simulated(node *corev1.Node) bool {
	kubelet := node.Status.NodeInfo.KubeletVersion
	return node.Annotations[hami.KWOKKey] == hami.KWOKValue || kubelet == "fake" || strings.HasPrefix(kubelet, "kwok-")
}

// A Lodging must be closed.
type Lodging struct {
	Name string
	// These make the lodging look like a cluster of its own: every namespace is its namespace, and what is created
	// is marked, and renamed where names are cluster-wide.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	// whole is not fenced.
	whole kubernetes.Interface
}

// Selector selects all that has been made.
func (l *Lodging) Selector() string { return selector(l.Name) }

func selector(name string) string { return Key + "=" + name }

// Open makes the namespace.
func Open(ctx context.Context, config *rest.Config) (*Lodging, error) {
	l := &Lodging{Name: "inlay-bench-" + rand.String(8)}
	fenced, custom, err := Connect(config, l.Name)
	if err != nil {
		return nil, err
	}
	if l.whole, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	l.Client, l.Dynamic = client{fenced, l}, customClient{custom, l}
	creating, cancel := toTheEnd(ctx)
	defer cancel()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.Name, Labels: map[string]string{Key: l.Name}}}
	if _, err := l.whole.CoreV1().Namespaces().Create(creating, namespace, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("creating namespace %s: %w", l.Name, err)
	}
	// No pod is admitted without it, and the cluster may have no controller that makes it.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := fenced.CoreV1().ServiceAccounts(l.Name).Create(creating, account, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, errors.Join(err, l.Close(ctx))
	}
	return l, nil
}

// toTheEnd is for a request that creates something. If it were abandoned, it could take effect after the cleaning.
func toTheEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
}
