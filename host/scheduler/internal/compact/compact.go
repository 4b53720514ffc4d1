// Package compact makes the watched pods and nodes smaller. It drops what no part of the scheduler reads, and has objects share
// the parts in which they are alike, as the replicas of a Deployment and the nodes of a pool mostly are.
package compact

import (
	"encoding/binary"
	"slices"
	"strconv"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// mostParts of each kind are remembered.
const mostParts = 4096

// A Table holds one copy of each part, by its encoding. It is safe for concurrent use, and all who get a part share its changes.
type Table[T any] struct{ parts *lru.Cache }

// NewTable returns an empty one.
func NewTable[T any]() Table[T] { return Table[T]{lru.New(mostParts)} }

// Share returns the known part with a key, or else the one that create makes.
func (t Table[T]) Share(key []byte, create func() T) T {
	text := string(key)
	if known, found := t.parts.Get(text); found {
		return known.(T)
	}
	part := create()
	t.parts.Add(text, part)
	return part
}

// AppendValues appends what is equal only for the same name and values.
func AppendValues(key []byte, name string, values ...int64) []byte {
	key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
	for _, value := range values {
		key = binary.AppendVarint(key, value)
	}
	return key
}

// AppendKey appends what is equal for lists that are written alike.
func AppendKey(key []byte, list corev1.ResourceList) []byte {
	const usual = 8
	names := make([]corev1.ResourceName, 0, usual)
	for name := range list {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		quantity := list[name]
		key = append(append(key, name...), '=')
		// A quantity that has not been parsed takes long to print.
		if value, whole := quantity.AsInt64(); whole {
			key = append(strconv.AppendInt(key, value, 10), quantity.Format...)
		} else {
			key = append(key, quantity.String()...)
		}
		key = append(key, ',')
	}
	return append(key, ';')
}

type lists struct {
	table Table[corev1.ResourceList]
	key   []byte
}

func (l *lists) share(list corev1.ResourceList) corev1.ResourceList {
	if len(list) == 0 {
		return list
	}
	l.key = AppendKey(l.key[:0], list)
	return l.table.Share(l.key, func() corev1.ResourceList { return list })
}

// Pods returns an informer's transform, which is called for one object at a time and leaves that as it is. With whole, nothing but
// the managed fields is dropped, since an extender may read anything.
func Pods(whole bool) cache.TransformFunc {
	resources, specs := &lists{table: NewTable[corev1.ResourceList]()}, NewTable[*corev1.PodSpec]()
	shrink := func(containers []corev1.Container) []corev1.Container {
		containers = slices.Clone(containers)
		for i := range containers {
			c := &containers[i]
			c.Resources.Requests, c.Resources.Limits = resources.share(c.Resources.Requests), resources.share(c.Resources.Limits)
			if !whole {
				c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
			}
		}
		return containers
	}
	var key []byte
	return func(object any) (any, error) {
		given, ok := object.(*corev1.Pod)
		if !ok {
			return object, nil
		}
		pod := *given
		spec := &pod.Spec
		pod.ManagedFields, spec.InitContainers, spec.Containers = nil, shrink(spec.InitContainers), shrink(spec.Containers)
		if pod.Annotations = interned(pod.Annotations); !whole {
			delete(pod.Annotations, explanation.DecisionKey)
		}
		parts := corev1.PodSpec{
			InitContainers: spec.InitContainers, Containers: spec.Containers, Tolerations: spec.Tolerations, Affinity: spec.Affinity,
			TopologySpreadConstraints: spec.TopologySpreadConstraints, NodeSelector: spec.NodeSelector, SecurityContext: spec.SecurityContext,
		}
		size := parts.Size()
		key = slices.Grow(key[:0], size)[:size]
		if _, err := parts.MarshalToSizedBuffer(key); err != nil {
			return nil, err
		}
		shared := specs.Share(key, func() *corev1.PodSpec { return new(parts) })
		spec.InitContainers, spec.Containers, spec.Tolerations, spec.Affinity = shared.InitContainers, shared.Containers, shared.Tolerations, shared.Affinity
		spec.TopologySpreadConstraints, spec.NodeSelector, spec.SecurityContext = shared.TopologySpreadConstraints, shared.NodeSelector, shared.SecurityContext
		return &pod, nil
	}
}

// Nodes is Pods for nodes.
func Nodes(whole bool) cache.TransformFunc {
	resources := &lists{table: NewTable[corev1.ResourceList]()}
	return func(object any) (any, error) {
		given, ok := object.(*corev1.Node)
		if !ok {
			return object, nil
		}
		node := *given
		node.ManagedFields, node.Labels, node.Annotations = nil, interned(node.Labels), interned(node.Annotations)
		node.Status.Capacity, node.Status.Allocatable = resources.share(node.Status.Capacity), resources.share(node.Status.Allocatable)
		if !whole {
			node.Status.Conditions, node.Status.Addresses = nil, nil
		}
		return &node, nil
	}
}

// interned returns a copy whose keys are shared with all others.
func interned(pairs map[string]string) map[string]string {
	if pairs == nil {
		return nil
	}
	copied := make(map[string]string, len(pairs))
	for key, value := range pairs {
		copied[unique.Make(key).Value()] = value
	}
	return copied
}
