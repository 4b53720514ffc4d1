// Package affinity answers what kube-scheduler's plugins for affinity, spreading, taints and images would, from counts that
// it keeps as pods come and go. Those plugins go through every pod of the cluster for each new one.
//
// An [Index] follows kube-scheduler's cache, and reads a pod into its [Rules]. Nodes are known by their position in the ranker.
package affinity

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// An Index is safe for concurrent use, but only one pod's Rules may be in use at a time.
type Index struct {
	namespaces corelisters.NamespaceLister
	ranked     func() []*ledger.Node

	mu    sync.Mutex
	nodes map[string]*node
	// pods are by namespace.
	pods map[string]map[types.UID]*placed
	// selections count the pods that waiting ones select, and terms those that select others.
	selections map[string]*selection
	terms      map[string]*heldTerm
	// images has each image's size on the nodes that hold it.
	images map[string]tally
	reads  uint64

	// order has the nodes by position. It is nil once one has come or gone, and the two maps are emptied when they are outdated.
	order      []*corev1.Node
	topologies map[string]*topology
	fits       map[string][]fit
	scratch
}

// A node has no object while pods name one that is unknown. It then has no position either.
type node struct {
	object         *corev1.Node
	position, pods int
}

type placed struct {
	pod   *corev1.Pod
	node  *node
	terms []*heldTerm
}

// A tally has no zeros.
type tally map[*node]int64

func (t tally) add(n *node, amount int64) {
	if t[n] += amount; t[n] == 0 {
		delete(t, n)
	}
}

// New returns an empty index. ranked returns the nodes by position.
func New(namespaces corelisters.NamespaceLister, ranked func() []*ledger.Node) *Index {
	return &Index{
		namespaces: namespaces, ranked: ranked, nodes: map[string]*node{}, pods: map[string]map[types.UID]*placed{},
		selections: map[string]*selection{}, terms: map[string]*heldTerm{}, images: map[string]tally{},
		topologies: map[string]*topology{}, fits: map[string][]fit{},
	}
}

func (x *Index) node(name string) *node {
	n := x.nodes[name]
	if n == nil {
		n = &node{position: -1}
		x.nodes[name] = n
	}
	return n
}

func (x *Index) prune(name string) {
	if n := x.nodes[name]; n.object == nil && n.pods == 0 {
		delete(x.nodes, name)
	}
}

// SetNode records a node, or with nil its removal.
func (x *Index) SetNode(name string, object *corev1.Node) {
	x.mu.Lock()
	defer x.mu.Unlock()
	n := x.node(name)
	old := n.object
	n.object = object
	x.noteImages(n, old)
	switch {
	case old == nil || object == nil:
		x.order, n.position = nil, -1
		x.prune(name)
		return
	case !maps.Equal(old.Labels, object.Labels):
		clear(x.topologies)
		clear(x.fits)
	case old.Spec.Unschedulable != object.Spec.Unschedulable || !apiequality.Semantic.DeepEqual(old.Spec.Taints, object.Spec.Taints):
		clear(x.fits)
	}
	if x.order != nil && n.position >= 0 {
		x.order[n.position] = object
	}
}

// arranged returns the nodes by position.
func (x *Index) arranged() []*corev1.Node {
	ranked := x.ranked()
	if x.order != nil && len(x.order) == len(ranked) {
		return x.order
	}
	for _, n := range x.nodes {
		n.position = -1
	}
	x.order = make([]*corev1.Node, len(ranked))
	for i, known := range ranked {
		x.order[i] = known.Object
		if n := x.nodes[known.Object.Name]; n != nil && n.object != nil {
			x.order[i], n.position = n.object, i
		}
	}
	clear(x.topologies)
	clear(x.fits)
	return x.order
}

// SetPod records a pod that has a node.
func (x *Index) SetPod(pod *corev1.Pod) {
	x.mu.Lock()
	defer x.mu.Unlock()
	p := x.pods[pod.Namespace][pod.UID]
	// A pod's terms never change.
	if p != nil && p.pod.Spec.NodeName == pod.Spec.NodeName && maps.Equal(p.pod.Labels, pod.Labels) &&
		(p.pod.DeletionTimestamp == nil) == (pod.DeletionTimestamp == nil) {
		p.pod = pod
		return
	}
	x.remove(p)
	p = &placed{pod: pod, node: x.node(pod.Spec.NodeName), terms: x.termsOf(pod)}
	if x.pods[pod.Namespace] == nil {
		x.pods[pod.Namespace] = map[types.UID]*placed{}
	}
	x.pods[pod.Namespace][pod.UID] = p
	x.count(p, 1)
}

// Has reports whether a pod has been set.
func (x *Index) Has(pod *corev1.Pod) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.pods[pod.Namespace][pod.UID] != nil
}

// RemovePod undoes SetPod.
func (x *Index) RemovePod(pod *corev1.Pod) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(x.pods[pod.Namespace][pod.UID])
}

func (x *Index) remove(p *placed) {
	if p == nil {
		return
	}
	x.count(p, -1)
	x.prune(p.pod.Spec.NodeName)
	for _, term := range p.terms {
		if len(term.holders) == 0 {
			delete(x.terms, term.key)
		}
	}
	delete(x.pods[p.pod.Namespace], p.pod.UID)
	if len(x.pods[p.pod.Namespace]) == 0 {
		delete(x.pods, p.pod.Namespace)
	}
}

func (x *Index) count(p *placed, sign int) {
	p.node.pods += sign
	for _, term := range p.terms {
		term.holders.add(p.node, int64(sign))
	}
	for _, s := range x.selections {
		if s.matches(p.pod) {
			s.pods.add(p.node, int64(sign))
		}
	}
}
