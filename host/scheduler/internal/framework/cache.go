package framework

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
)

// A lazyCache is upstream's, but holds new pods back from it until somebody needs all of it. Upstream adds up a pod's resources
// afresh each time that it hears of it, and most pods need only one node. It also gives an index the same nodes and pods.
type lazyCache struct {
	cache.Cache
	index  *affinity.Index
	shapes shapes

	mu     sync.Mutex
	held   map[types.UID]*heldPod
	onNode map[string][]*heldPod
}

type heldPod struct {
	framework.PodInfo
	assumed bool
}

func newLazyCache(upstream cache.Cache, index *affinity.Index) *lazyCache {
	return &lazyCache{
		Cache: upstream, index: index, shapes: shapes{compact.NewTable[*shape]()},
		held: map[types.UID]*heldPod{}, onNode: map[string][]*heldPod{},
	}
}

func (c *lazyCache) hold(pod *corev1.Pod, assumed bool) {
	h, node := &heldPod{c.shapes.infoOf(pod), assumed}, pod.Spec.NodeName
	c.held[pod.UID], c.onNode[node] = h, append(c.onNode[node], h)
	c.index.SetPod(pod)
}

func (c *lazyCache) drop(h *heldPod) {
	node := h.Pod.Spec.NodeName
	delete(c.held, h.Pod.UID)
	if c.onNode[node] = slices.DeleteFunc(c.onNode[node], func(other *heldPod) bool { return other == h }); len(c.onNode[node]) == 0 {
		delete(c.onNode, node)
	}
}

// pass makes a change in upstream's cache, which may fail, and gives the index the pod as it then is there.
func (c *lazyCache) pass(pod *corev1.Pod, change func() error) error {
	err := change()
	if cached, absent := c.Cache.GetPod(pod); absent == nil {
		c.index.SetPod(cached)
	} else {
		c.index.RemovePod(pod)
	}
	return err
}

// set holds a pod back, unless upstream has it or keeps count of its group.
func (c *lazyCache) set(pod *corev1.Pod, assumed bool, change func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch h := c.held[pod.UID]; {
	case h != nil && assumed:
		return fmt.Errorf("pod %s has a node already", klog.KObj(pod))
	case h != nil:
		c.drop(h)
	case pod.Spec.SchedulingGroup != nil || c.index.Has(pod):
		return c.pass(pod, change)
	}
	c.hold(pod, assumed)
	return nil
}

func (c *lazyCache) remove(pod *corev1.Pod, onlyAssumed bool, change func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch h := c.held[pod.UID]; {
	case h == nil:
		return c.pass(pod, change)
	case onlyAssumed && (!h.assumed || h.Pod.Spec.NodeName != pod.Spec.NodeName):
		return fmt.Errorf("pod %s is not assumed on node %s", klog.KObj(pod), pod.Spec.NodeName)
	default:
		c.drop(h)
		c.index.RemovePod(pod)
		return nil
	}
}

func (c *lazyCache) AssumePod(logger klog.Logger, pod *corev1.Pod) error {
	return c.set(pod, true, func() error { return c.Cache.AssumePod(logger, pod) })
}

func (c *lazyCache) AddPod(logger klog.Logger, pod *corev1.Pod) error {
	return c.set(pod, false, func() error { return c.Cache.AddPod(logger, pod) })
}

func (c *lazyCache) UpdatePod(logger klog.Logger, old, pod *corev1.Pod) error {
	// A pod of the same name can take another's place while a watch is away.
	if old.UID != pod.UID && pod.Spec.NodeName == "" {
		return c.RemovePod(logger, old)
	} else if old.UID != pod.UID {
		return errors.Join(c.RemovePod(logger, old), c.AddPod(logger, pod))
	}
	return c.set(pod, false, func() error { return c.Cache.UpdatePod(logger, old, pod) })
}

func (c *lazyCache) ForgetPod(logger klog.Logger, pod *corev1.Pod) error {
	return c.remove(pod, true, func() error { return c.Cache.ForgetPod(logger, pod) })
}

func (c *lazyCache) RemoveAssumedPod(logger klog.Logger, pod *corev1.Pod) error {
	return c.remove(pod, true, func() error { return c.Cache.RemoveAssumedPod(logger, pod) })
}

func (c *lazyCache) RemovePod(logger klog.Logger, pod *corev1.Pod) error {
	return c.remove(pod, false, func() error { return c.Cache.RemovePod(logger, pod) })
}

func (c *lazyCache) GetPod(pod *corev1.Pod) (*corev1.Pod, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.held[pod.UID]; h != nil {
		return h.Pod, nil
	}
	return c.Cache.GetPod(pod)
}

func (c *lazyCache) IsAssumedPod(pod *corev1.Pod) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.held[pod.UID]; h != nil {
		return h.assumed, nil
	}
	return c.Cache.IsAssumedPod(pod)
}

// GetNode's pods may lack their terms of affinity, which are the index's business.
func (c *lazyCache) GetNode(name string) (*framework.NodeInfo, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := c.Cache.GetNode(name)
	if err != nil {
		return nil, err
	}
	info.Pods = slices.Grow(info.Pods, len(c.onNode[name]))
	for _, h := range c.onNode[name] {
		info.AddPodInfo(&h.PodInfo)
	}
	return info, nil
}

// catchUp gives upstream all pods.
func (c *lazyCache) catchUp(logger klog.Logger) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held) == 0 {
		return nil
	}
	for _, pods := range c.onNode {
		for _, h := range pods {
			add := c.Cache.AddPod
			if h.assumed {
				add = c.Cache.AssumePod
			}
			err = errors.Join(err, add(logger, h.Pod))
		}
	}
	c.held, c.onNode = map[types.UID]*heldPod{}, map[string][]*heldPod{}
	return err
}

func (c *lazyCache) UpdateSnapshot(logger klog.Logger, snapshot *cache.Snapshot) error {
	return errors.Join(c.catchUp(logger), c.Cache.UpdateSnapshot(logger, snapshot))
}

func (c *lazyCache) AddNode(logger klog.Logger, node *corev1.Node) {
	c.Cache.AddNode(logger, node)
	c.index.SetNode(node.Name, node)
}

func (c *lazyCache) UpdateNode(logger klog.Logger, old, node *corev1.Node) {
	c.Cache.UpdateNode(logger, old, node)
	c.index.SetNode(node.Name, node)
}

func (c *lazyCache) RemoveNode(logger klog.Logger, node *corev1.Node) error {
	c.index.SetNode(node.Name, nil)
	return c.Cache.RemoveNode(logger, node)
}
