package watches

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/watchlist"

	"github.com/inlay-scheduler/inlay/internal/kube/relay"
)

// Client returns the client for the informers. It serves one watch of nodes and one of pods at a time.
func (w *Watches) Client() kubernetes.Interface { return client{w.client, w} }

type (
	client struct {
		kubernetes.Interface
		watches *Watches
	}
	core struct {
		typedcore.CoreV1Interface
		watches *Watches
	}
	nodes struct {
		typedcore.NodeInterface
		watches *Watches
	}
	pods struct {
		typedcore.PodInterface
		watches *Watches
	}
)

// IsWatchListSemanticsUnSupported is how an informer asks whether it must list before it watches.
func (c client) IsWatchListSemanticsUnSupported() bool {
	return watchlist.DoesClientNotSupportWatchListSemantics(c.Interface)
}

func (c client) CoreV1() typedcore.CoreV1Interface { return core{c.Interface.CoreV1(), c.watches} }

func (c core) Nodes() typedcore.NodeInterface { return nodes{c.CoreV1Interface.Nodes(), c.watches} }

func (c core) Pods(namespace string) typedcore.PodInterface {
	return pods{c.CoreV1Interface.Pods(namespace), c.watches}
}

func (n nodes) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	inner, err := n.NodeInterface.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	return n.watches.relay(nodeWatch, inner), nil
}

func (p pods) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	inner, err := p.PodInterface.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	return p.watches.relay(podWatch, inner), nil
}

// relay passes a watch on. An informer stops each one before it opens the next.
func (w *Watches) relay(r resource, inner watch.Interface) watch.Interface {
	return relay.Watch(inner, func(event watch.Event) bool { return !severed(event) }, w.opened(r))
}

// severed reports whether an event is client-go's word that the stream broke, as when a proxy resets it. Told of that,
// an informer would back off and list anew. If the watch just ends, it resumes at once, and still backs off if the next
// one brings nothing.
func severed(event watch.Event) bool {
	return event.Type == watch.Error && apierrors.HasStatusCause(apierrors.FromObject(event.Object), "ClientWatchDecoding")
}
