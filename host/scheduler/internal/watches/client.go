package watches

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	typedresource "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/util/watchlist"

	"github.com/inlay-scheduler/inlay/internal/kube/relay"
)

// Client returns the client for the informers. It serves one watch of each resource at a time.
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
	dra struct {
		typedresource.ResourceV1Interface
		watches *Watches
	}
	claims struct {
		typedresource.ResourceClaimInterface
		watches *Watches
	}
	slices struct {
		typedresource.ResourceSliceInterface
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

func (c client) ResourceV1() typedresource.ResourceV1Interface {
	return dra{c.Interface.ResourceV1(), c.watches}
}

func (d dra) ResourceClaims(namespace string) typedresource.ResourceClaimInterface {
	return claims{d.ResourceV1Interface.ResourceClaims(namespace), d.watches}
}

func (d dra) ResourceSlices() typedresource.ResourceSliceInterface {
	return slices{d.ResourceV1Interface.ResourceSlices(), d.watches}
}

func (n nodes) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return n.watches.relay(Nodes)(n.NodeInterface.Watch(ctx, options))
}

func (p pods) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return p.watches.relay(Pods)(p.PodInterface.Watch(ctx, options))
}

func (c claims) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return c.watches.relay(Claims)(c.ResourceClaimInterface.Watch(ctx, options))
}

func (s slices) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return s.watches.relay(Slices)(s.ResourceSliceInterface.Watch(ctx, options))
}

// relay returns what passes a watch on. An informer stops each one before it opens the next.
func (w *Watches) relay(r Resource) func(watch.Interface, error) (watch.Interface, error) {
	return func(inner watch.Interface, err error) (watch.Interface, error) {
		if err != nil {
			return nil, err
		}
		return relay.Watch(inner, func(event watch.Event) bool { return !severed(event) }, w.opened(r)), nil
	}
}

// severed reports whether an event is client-go's word that the stream broke, as when a proxy resets it. Told of that,
// an informer would back off and list anew. If the watch just ends, it resumes at once, and still backs off if the next
// one brings nothing.
func severed(event watch.Event) bool {
	return event.Type == watch.Error && apierrors.HasStatusCause(apierrors.FromObject(event.Object), "ClientWatchDecoding")
}
