// Package group knows which pods run together or not at all, and what a group's numbers mean for those that wait.
// It places and evicts nothing.
package group

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// Groups belongs to one goroutine.
type Groups struct {
	clock     clock.PassiveClock
	groups    map[podgroup.Key]*Group
	byPod     map[types.UID]*Group
	podGroups map[podgroup.Key]*podgroup.Spec
	arrivals  uint64
}

// A Group has at least one member, until Groups has forgotten it.
type Group struct {
	Key podgroup.Key
	// Name is that by which people know it, which need not be unique.
	Name  string
	terms podgroup.Terms
	// roles holds how many members of each task or subgroup are part of the minimum.
	roles map[string]int
	// follows is set if the minimum is its workload's size. While it runs, startedWith then keeps that from rising.
	follows     bool
	startedWith int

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
	stated  podgroup.Terms
	role    string
}

// New returns no groups.
func New(clock clock.PassiveClock) *Groups {
	return &Groups{clock: clock, groups: map[podgroup.Key]*Group{}, byPod: map[types.UID]*Group{}, podGroups: map[podgroup.Key]*podgroup.Spec{}}
}

// Of returns the group that a pod is a member of, or nil.
func (s *Groups) Of(uid types.UID) *Group { return s.byPod[uid] }

// Set makes a pod a member of the group that it declares, placed on a node or with "" waiting. It must be in no other.
// restated is set if that has changed what the group asks for.
func (s *Groups) Set(d *podgroup.Declaration, pod *corev1.Pod, node string) (g *Group, restated bool) {
	if g = s.groups[d.Key]; g == nil {
		g = &Group{Key: d.Key, Name: d.Title(pod), follows: d.Follows, waiting: map[types.UID]*member{}, placed: map[types.UID]*member{}}
		s.groups[d.Key] = g
	}
	m, terms, size := cmp.Or(g.waiting[pod.UID], g.placed[pod.UID]), g.terms, g.Size()
	if m == nil {
		s.arrivals++
		m, s.byPod[pod.UID], g.arrived, g.finished = &member{arrival: s.arrivals, stated: d.Terms}, g, s.clock.Now(), 0
	}
	old := m.stated
	m.pod, m.node, m.stated, m.role = pod, node, d.Terms, d.Role
	delete(g.waiting, pod.UID)
	delete(g.placed, pod.UID)
	if node == "" {
		g.waiting[pod.UID] = m
	} else {
		g.placed[pod.UID] = m
		if started, err := strconv.Atoi(strings.TrimPrefix(pod.Annotations[podgroup.StartedKey], podgroup.NextVersion)); err == nil && g.follows {
			g.startedWith = max(g.startedWith, started)
		}
	}
	s.addTerms(g, d.Terms)
	if old != d.Terms {
		s.dropTerms(g, old)
	}
	g.settle()
	return g, g.terms != terms || g.Size() != size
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
	} else {
		s.dropTerms(g, m.stated)
	}
	g.settle()
}

// settle ends what lasts only while the group is incomplete, or runs.
func (g *Group) settle() {
	if len(g.placed) == 0 {
		g.startedWith = 0
	}
	g.lost = g.lost && g.Incomplete()
}

func (g *Group) String() string { return g.Key.Namespace + "/" + g.Name }

// NoteLoss records that the group lacks members because a start or an eviction was cut short.
func (g *Group) NoteLoss() { g.lost = g.Incomplete() }

// SetFinished records how many members have succeeded.
func (g *Group) SetFinished(members int) { g.finished = members }

// Empty reports whether the group is gone.
func (g *Group) Empty() bool { return len(g.waiting)+len(g.placed) == 0 }

// Size is the least number of members that may run.
func (g *Group) Size() int { return min(g.terms.Size, cmp.Or(g.startedWith, g.terms.Size)) }

// Follows reports whether its minimum is the size of its workload.
func (g *Group) Follows() bool { return g.follows }

// Topology is the node label whose value all members share, or "".
func (g *Group) Topology() string { return g.terms.Topology }

// Preferred is the node label whose value all members share if there is room, or "".
func (g *Group) Preferred() string { return g.terms.Preferred }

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
func (g *Group) Whole() bool { return g.problem == nil && len(g.placed) >= g.Size() }

// Incomplete reports whether some members are placed, but too few.
func (g *Group) Incomplete() bool { return 0 < len(g.placed) && len(g.placed) < g.Size() }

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

// CanSpare reports whether some placed members could go on without one of them.
func (g *Group) CanSpare(pod *corev1.Pod, members []*corev1.Pod) bool {
	if len(members) <= g.Size() || podgroup.Leads(pod) {
		return false
	}
	m := g.placed[pod.UID]
	if m == nil || g.roles[m.role] == 0 {
		return true
	}
	alike := 0
	for _, other := range members {
		if g.placed[other.UID].role == m.role {
			alike++
		}
	}
	return alike > g.roles[m.role]
}
