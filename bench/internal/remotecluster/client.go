package remotecluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

type (
	client struct {
		kubernetes.Interface
		lodging *Lodging
	}
	core struct {
		typedcore.CoreV1Interface
		lodging *Lodging
	}
	pods struct {
		typedcore.PodInterface
		lodging *Lodging
	}
	nodes struct {
		typedcore.NodeInterface
		lodging *Lodging
	}
	customClient struct {
		dynamic.Interface
		lodging *Lodging
	}
	customResource struct {
		dynamic.NamespaceableResourceInterface
		lodging *Lodging
	}
	customObjects struct {
		dynamic.ResourceInterface
		lodging *Lodging
	}
)

func (c client) CoreV1() typedcore.CoreV1Interface { return core{c.Interface.CoreV1(), c.lodging} }

func (c core) Nodes() typedcore.NodeInterface { return nodes{c.CoreV1Interface.Nodes(), c.lodging} }

func (c core) Pods(string) typedcore.PodInterface {
	return pods{c.CoreV1Interface.Pods(c.lodging.Name), c.lodging}
}

func (c customClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return customResource{c.Interface.Resource(resource), c.lodging}
}

func (c customResource) Namespace(string) dynamic.ResourceInterface {
	return customObjects{c.NamespaceableResourceInterface.Namespace(c.lodging.Name), c.lodging}
}

// own returns the lodging's name for a node or quota. Labels hold both, so the end of a long one gives way to a digest.
func (l *Lodging) own(name string) string {
	const digestBytes = 8
	whole := l.Name + "-" + name
	if len(whole) <= validation.LabelValueMaxLength {
		return whole
	}
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%x", whole[:validation.LabelValueMaxLength-2*digestBytes], digest[:digestBytes])
}

// mark labels an object, and points it at the lodging's quotas.
func (l *Lodging) mark(o metav1.Object) {
	marked := labels.Merge(o.GetLabels(), labels.Set{Key: l.Name})
	for _, key := range []string{elasticquota.NameLabel, elasticquota.ParentLabel} {
		if quota := marked[key]; quota != "" && !elasticquota.IsBuiltIn(quota) {
			marked[key] = l.own(quota)
		}
	}
	o.SetLabels(marked)
}

func (n nodes) Create(ctx context.Context, node *corev1.Node, options metav1.CreateOptions) (*corev1.Node, error) {
	l := n.lodging
	node = node.DeepCopy()
	l.mark(node)
	node.Name = l.own(node.Name)
	node.Labels[corev1.LabelHostname] = node.Name
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: Key, Value: l.Name, Effect: corev1.TaintEffectNoSchedule})
	ctx, cancel := toTheEnd(ctx)
	defer cancel()
	return l.whole.CoreV1().Nodes().Create(ctx, node, options)
}

func (p pods) Create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
	l := p.lodging
	pod = pod.DeepCopy()
	l.mark(pod)
	pod.Namespace, pod.Spec.SchedulerName, pod.Spec.NodeSelector = l.Name, l.Name, labels.Merge(pod.Spec.NodeSelector, labels.Set{Key: l.Name})
	pod.Spec.Tolerations = append(pod.Spec.Tolerations,
		corev1.Toleration{Key: Key, Value: l.Name},
		// A cluster taints each new node, and may take its time to see that it is ready.
		corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists},
		corev1.Toleration{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists})
	ctx, cancel := toTheEnd(ctx)
	defer cancel()
	stored, err := p.PodInterface.Create(ctx, pod, options)
	if err == nil && stored.Spec.SchedulerName != l.Name {
		err = fmt.Errorf("a webhook of the cluster gave pod %s to scheduler %s; exempt namespaces with the label %s from it", pod.Name, stored.Spec.SchedulerName, Key)
	}
	return stored, err
}

func (c customObjects) Create(ctx context.Context, o *unstructured.Unstructured, options metav1.CreateOptions, subresources ...string) (stored *unstructured.Unstructured, err error) {
	o = o.DeepCopy()
	c.lodging.mark(o)
	o.SetNamespace(c.lodging.Name)
	o.SetName(c.lodging.own(o.GetName()))
	err = pastWebhook(ctx, func() (err error) {
		ctx, cancel := toTheEnd(ctx)
		defer cancel()
		stored, err = c.ResourceInterface.Create(ctx, o, options, subresources...)
		return err
	})
	return stored, err
}

// pastWebhook repeats a refused write for some 25 seconds. A webhook judges a quota by its relatives, which may
// still be on their way to the API server or to the webhook's cache.
func pastWebhook(ctx context.Context, write func() error) error {
	patience := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Steps: 10}
	return retry.OnError(patience, func(err error) bool {
		return ctx.Err() == nil && (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err))
	}, write)
}
