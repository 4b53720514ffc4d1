// Package group knows which pods run together or not at all, and what a group's numbers mean for those that wait.
// It places and evicts nothing.
package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// Groups belongs to one goroutine.
type Groups struct {
	clock     clock.PassiveClock
	groups    map[Key]*Group
	byPod     map[types.UID]*Group
	podGroups map[Key]podGroup
	arrivals  uint64
}

// A Group has at least one member, until Groups has forgotten it.
type Group struct {
	Key Key
	terms
	problem         error
	waiting, placed map[types.UID]*member

	// arrived is when the last member came, and shrunk when a placed one was last deleted.
	arrived, shrunk time.Time
	// lost is set from when a member is deleted, or fails to bind, until the group is whole or has none placed.
	lost bool
	// finished counts the members that have succeeded, as of a look since the last arrival.
	finished int
}

type member struct {
	pod *corev1.Pod
	// node is set as soon as the pod is reserved, which pod may not show yet.
	node    string
	arrival uint64
}

// New returns no groups.
func New(clock clock.PassiveClock) *Groups {
	return &Groups{clock: clock, groups: map[Key]*Group{}, byPod: map[types.UID]*Group{}, podGroups: map[Key]podGroup{}}
}

// Of returns the group that a pod is a member of, or nil.
func (s *Groups) Of(uid types.UID) *Group { return s.byPod[uid] }

// Set makes a pod a member of the group with that key, placed on a node or with "" waiting. It must be in no other.
func (s *Groups) Set(k Key, pod *corev1.Pod, node string) *Group {
	g := s.groups[k]
	if g == nil {
		g = &Group{Key: k, waiting: map[types.UID]*member{}, placed: map[types.UID]*member{}}
		s.groups[k] = g
	}
	m := cmp.Or(g.waiting[pod.UID], g.placed[pod.UID])
	restated := m != nil && slices.ContainsFunc([]string{podgroup.MinKey, podgroup.TopologyKey}, func(key string) bool {
		return m.pod.Annotations[key] != pod.Annotations[key]
	})
	if m == nil {
		s.arrivals++
		m, s.byPod[pod.UID], g.arrived, g.finished = &member{arrival: s.arrivals}, g, s.clock.Now(), 0
		s.addTerms(g, pod)
	}
	m.pod, m.node = pod, node
	delete(g.waiting, pod.UID)
	delete(g.placed, pod.UID)
	if node == "" {
		g.waiting[pod.UID] = m
	} else {
		g.placed[pod.UID] = m
	}
	if restated {
		s.readTerms(g)
	}
	g.lost = g.lost && g.Incomplete()
	return g
}

// Remove takes a pod out of its group. deleted says that it did not end by itself.
func (s *Groups) Remove(uid types.UID, deleted bool) {
	g := s.byPod[uid]
	m := cmp.Or(g.waiting[uid], g.placed[uid])
	delete(s.byPod, uid)
	delete(g.waiting, uid)
	delete(g.placed, uid)
	if deleted && m.node != "" {
		g.shrunk, g.lost = s.clock.Now(), true
	}
	if g.Empty() {
		delete(s.groups, g.Key)
	} else if own, err := s.termsOf(g.Key, m.pod); err != nil || !s.anyStates(g, own) {
		s.readTerms(g)
	}
	g.lost = g.lost && g.Incomplete()
}

func (s *Groups) anyStates(g *Group, t terms) bool {
	for _, members := range []map[types.UID]*member{g.waiting, g.placed} {
		for _, m := range members {
			if other, _ := s.termsOf(g.Key, m.pod); other == t { // A malformed member states nothing.
				return true
			}
		}
	}
	return false
}

// NoteLoss records that the group lacks members because a start or an eviction was cut short.
func (g *Group) NoteLoss() { g.lost = g.Incomplete() }

// SetFinished records how many members have succeeded.
func (g *Group) SetFinished(members int) { g.finished = members }

// Empty reports whether the group is gone.
func (g *Group) Empty() bool { return len(g.waiting)+len(g.placed) == 0 }

// Size is the least number of members that may run.
func (g *Group) Size() int { return g.size }

// Topology is the node label whose value all members share, or "".
func (g *Group) Topology() string { return g.topology }

// Counts returns how many members are placed and how many wait.
func (g *Group) Counts() (placed, waiting int) { return len(g.placed), len(g.waiting) }

// AnyPlaced returns a member that has a node, or nil.
func (g *Group) AnyPlaced() *corev1.Pod {
	for _, m := range g.placed {
		return m.pod
	}
	return nil
}

// IsPlaced reports whether a member has a node.
func (g *Group) IsPlaced(uid types.UID) bool { return g.placed[uid] != nil }

// Whole reports whether further members go alone.
func (g *Group) Whole() bool { return g.problem == nil && len(g.placed) >= g.size }

// Incomplete reports whether some members are placed, but too few.
func (g *Group) Incomplete() bool { return 0 < len(g.placed) && len(g.placed) < g.size }

// Broken reports whether the group is incomplete and was meant to be whole. If its members have only ended, and none
// has come in their place, it is taken to be finishing.
func (g *Group) Broken() bool { return g.Incomplete() && (g.lost || len(g.waiting) > 0) }

// members returns the oldest first.
func (*Group) members(sets ...map[types.UID]*member) (members []*member) {
	for _, set := range sets {
		members = slices.AppendSeq(members, maps.Values(set))
	}
	slices.SortFunc(members, func(a, b *member) int {
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.arrival, b.arrival))
	})
	return members
}

func podsOf(members []*member) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(members))
	for i, m := range members {
		pods[i] = m.pod
	}
	return pods
}

// Placed returns the members that have a node, oldest first.
func (g *Group) Placed() []*corev1.Pod { return podsOf(g.members(g.placed)) }

// Nodes returns the placed members' nodes.
func (g *Group) Nodes() (nodes []string) {
	for _, m := range g.members(g.placed) {
		nodes = append(nodes, m.node)
	}
	return nodes
}

// Leads reports whether a member is one that the others are of no use without, as Ray's head is.
func Leads(pod *corev1.Pod) bool { return pod.Labels["ray.io/node-type"] == "head" }
