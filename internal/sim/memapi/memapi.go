// Package memapi is an API server's stand-in that costs almost nothing, for measuring a scheduler alone.
//
// It is client-go's fake with its own pods, nodes and DRA objects, because the fake copies and records every request,
// panics when a watcher falls behind, and ignores Bindings. Claims alone are defaulted and checked, and have their
// controller. Objects that it returns from Create, List and Watch must not be changed.
package memapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
)

// A Client is an empty cluster.
type Client struct {
	*fake.Clientset
	// PassiveClock, if set before use, gives objects their times in place of the wall clock.
	clock.PassiveClock
	// OnCreate, if set before use, can change a new pod after it has been given its UID and time.
	OnCreate func(pod *corev1.Pod)
	// AroundBind, if set before use, is called in place of each Binding, and can make it with apply.
	AroundBind func(binding *corev1.Binding, apply func() error) error
	// BeforeEvict, if set before use, can refuse an eviction, as a PodDisruptionBudget would.
	BeforeEvict func(eviction *policyv1.Eviction) error
	// BeforePatchStatus, if set before use, can delay or refuse the patch of a pod's status.
	BeforePatchStatus func(pod string) error
	// AroundClaimWrite, if set before use, is called in place of each client's write to a claim, and can make it with apply.
	AroundClaimWrite func(write Write, apply func() error) error
	// AroundRelease, if set before use, is called when the claim controller would take ended pods out of a claim, and clear it
	// after the last. It can call release later, or never. It may be called again for the same claim meanwhile.
	AroundRelease func(claim *resourcev1.ResourceClaim, release func())
	// AroundWatch, if set before use, is called in place of each watch of pods, nodes or DRA objects, and can open it.
	AroundWatch func(resource string, open func() (watch.Interface, error)) (watch.Interface, error)

	enforcesBudgets bool
	spending        sync.Mutex

	custom customResources
	pods   *store[corev1.Pod, *corev1.Pod]
	nodes  *store[corev1.Node, *corev1.Node]
	dra    *dra
}

// New returns a client.
func New() *Client {
	c := &Client{Clientset: fake.NewSimpleClientset(), PassiveClock: clock.RealClock{}}
	c.pods, c.nodes, c.custom.client = newStore[corev1.Pod](c, "pods"), newStore[corev1.Node](c, "nodes"), c
	c.dra = newDRA(c)
	startClaimController(c)
	return c
}

// Follow calls f with each pod, node, DRA object or custom resource, and until ctx ends with each change while it is being
// made. f must not call the client.
func (c *Client) Follow(ctx context.Context, resource schema.GroupVersionResource, f func(object runtime.Object, deleted bool)) {
	switch resource.GroupResource() {
	case c.pods.resource:
		c.pods.follow(ctx, f)
	case c.nodes.resource:
		c.nodes.follow(ctx, f)
	case resourcev1.Resource(c.dra.claims.resource.Resource):
		c.dra.claims.follow(ctx, f)
	case resourcev1.Resource(c.dra.templates.resource.Resource):
		c.dra.templates.follow(ctx, f)
	case resourcev1.Resource(c.dra.slices.resource.Resource):
		c.dra.slices.follow(ctx, f)
	case resourcev1.Resource(c.dra.classes.resource.Resource):
		c.dra.classes.follow(ctx, f)
	case resourcev1.Resource(c.dra.taintRules.resource.Resource):
		c.dra.taintRules.follow(ctx, f)
	default:
		c.custom.Resource(resource).(custom).store.follow(ctx, f)
	}
}

func (c *Client) watch(resource string, open func() (watch.Interface, error)) (watch.Interface, error) {
	if c.AroundWatch != nil {
		return c.AroundWatch(resource, open)
	}
	return open()
}

// CoreV1 implements kubernetes.Interface.
func (c *Client) CoreV1() typedcore.CoreV1Interface { return core{c.Clientset.CoreV1(), c} }

type core struct {
	typedcore.CoreV1Interface
	client *Client
}

func (c core) Pods(namespace string) typedcore.PodInterface {
	return pods{client: c.client, namespace: namespace}
}

func (c core) Nodes() typedcore.NodeInterface { return nodes{client: c.client, store: c.client.nodes} }

func compareKeys(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// The embedded interfaces are nil, so that a method which is not implemented fails loudly.
type (
	pods struct {
		typedcore.PodInterface
		client    *Client
		namespace string
	}
	nodes struct {
		typedcore.NodeInterface
		client *Client
		store  *store[corev1.Node, *corev1.Node]
	}
)

func (p pods) Create(_ context.Context, pod *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	pod.Namespace, pod.Status.Phase = p.namespace, cmp.Or(pod.Status.Phase, corev1.PodPending)
	return p.client.pods.create(pod, p.client.OnCreate)
}

func (p pods) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Pod, error) {
	return p.client.pods.get(p.namespace, name)
}

func (p pods) Update(_ context.Context, pod *corev1.Pod, _ metav1.UpdateOptions) (*corev1.Pod, error) {
	return p.client.pods.update(pod)
}

func (p pods) UpdateStatus(_ context.Context, pod *corev1.Pod, _ metav1.UpdateOptions) (*corev1.Pod, error) {
	return p.client.pods.change(p.namespace, pod.Name, func(stored *corev1.Pod) (watch.EventType, error) {
		stored.Status, stored.ResourceVersion = *pod.Status.DeepCopy(), pod.ResourceVersion
		return watch.Modified, nil
	})
}

func (p pods) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, subresources ...string) (*corev1.Pod, error) {
	ofStatus := slices.Contains(subresources, "status")
	if ofStatus && p.client.BeforePatchStatus != nil {
		if err := p.client.BeforePatchStatus(name); err != nil {
			return nil, err
		}
	}
	return p.client.pods.change(p.namespace, name, func(pod *corev1.Pod) (watch.EventType, error) {
		if !ofStatus {
			return watch.Modified, applyPatch(pod, patch)
		}
		if patchConditions(pod, patch) {
			return watch.Modified, nil
		}
		status := &corev1.Pod{Status: pod.Status}
		err := applyPatch(status, patch)
		// As on the API server, this cannot be cleared.
		status.Status.ExtendedResourceClaimStatus = cmp.Or(status.Status.ExtendedResourceClaimStatus, pod.Status.ExtendedResourceClaimStatus)
		pod.Status, pod.ResourceVersion = status.Status, status.ResourceVersion
		return watch.Modified, err
	})
}

// Delete takes a grace period only from the pod. With one, a bound pod stays as terminating until it is deleted
// with a period of zero.
func (p pods) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	_, err := p.client.pods.change(p.namespace, name, func(pod *corev1.Pod) (watch.EventType, error) {
		grace := cmp.Or(options.GracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds)
		if grace == nil || *grace == 0 || pod.Spec.NodeName == "" {
			return watch.Deleted, nil
		}
		if pod.DeletionTimestamp == nil {
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(p.client.Now().Add(time.Duration(*grace)*time.Second))), grace
		}
		return watch.Modified, nil
	})
	return err
}

func (p pods) EvictV1(ctx context.Context, eviction *policyv1.Eviction) error {
	if p.client.BeforeEvict != nil {
		if err := p.client.BeforeEvict(eviction); err != nil {
			return err
		}
	}
	dryRun := eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
	if p.client.enforcesBudgets {
		if err := p.client.spendBudget(ctx, p.namespace, eviction.Name, dryRun); err != nil {
			return err
		}
	}
	if dryRun {
		return nil
	}
	return p.Delete(ctx, eviction.Name, metav1.DeleteOptions{})
}

func (p pods) Bind(_ context.Context, binding *corev1.Binding, _ metav1.CreateOptions) error {
	apply := func() error {
		_, err := p.client.pods.change(p.namespace, binding.Name, func(pod *corev1.Pod) (watch.EventType, error) {
			if pod.Spec.NodeName != "" || binding.UID != "" && binding.UID != pod.UID {
				return "", apierrors.NewConflict(p.client.pods.resource, pod.Name, fmt.Errorf("pod %s is already assigned or was replaced", pod.Name))
			}
			annotations := make(map[string]string, len(pod.Annotations)+len(binding.Annotations))
			maps.Copy(annotations, pod.Annotations)
			maps.Copy(annotations, binding.Annotations)
			pod.Annotations, pod.Spec.NodeName, pod.Status.NominatedNodeName = annotations, binding.Target.Name, ""
			pod.Status.Conditions = slices.Clone(pod.Status.Conditions)
			*condition(&pod.Status, corev1.PodScheduled) = corev1.PodCondition{
				Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(p.client.Now()),
			}
			return watch.Modified, nil
		})
		return err
	}
	if p.client.AroundBind != nil {
		return p.client.AroundBind(binding, apply)
	}
	return apply()
}

// selector understands status.phase, by which the scheduler leaves out finished pods.
func (p pods) selector(options metav1.ListOptions) func(*corev1.Pod) bool {
	selector := fields.ParseSelectorOrDie(options.FieldSelector)
	return func(pod *corev1.Pod) bool {
		return (p.namespace == "" || pod.Namespace == p.namespace) &&
			(pod.Status.Phase == corev1.PodPending || selector.Matches(fields.Set{"status.phase": string(pod.Status.Phase)}))
	}
}

func (p pods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	items, meta := p.client.pods.list(p.selector(options))
	return &corev1.PodList{ListMeta: meta, Items: items}, nil
}

func (p pods) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return p.client.watch("pods", func() (watch.Interface, error) { return p.client.pods.watch(ctx, options, p.selector(options)) })
}

func anyNode(*corev1.Node) bool { return true }

func (n nodes) Create(_ context.Context, node *corev1.Node, _ metav1.CreateOptions) (*corev1.Node, error) {
	return n.store.create(node.DeepCopy(), nil)
}

func (n nodes) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Node, error) {
	return n.store.get("", name)
}

func (n nodes) Update(_ context.Context, node *corev1.Node, _ metav1.UpdateOptions) (*corev1.Node, error) {
	return n.store.update(node)
}

func (n nodes) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Node, error) {
	return n.store.change("", name, func(node *corev1.Node) (watch.EventType, error) { return watch.Modified, applyPatch(node, patch) })
}

func (n nodes) Delete(_ context.Context, name string, _ metav1.DeleteOptions) error {
	_, err := n.store.change("", name, func(*corev1.Node) (watch.EventType, error) { return watch.Deleted, nil })
	return err
}

func (n nodes) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	items, meta := n.store.list(anyNode)
	return &corev1.NodeList{ListMeta: meta, Items: items}, nil
}

func (n nodes) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return n.client.watch("nodes", func() (watch.Interface, error) { return n.store.watch(ctx, options, anyNode) })
}
