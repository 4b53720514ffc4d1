package gang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// A member is replaced rather than changed.
type member struct {
	pod *corev1.Pod
	// node is set as soon as the Binding has landed, which pod may not show yet.
	node    string
	arrival uint64
}

func older(a, b *member) int {
	return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.arrival, b.arrival))
}

func podsOf(members []*member) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(members))
	for i, m := range members {
		pods[i] = m.pod
	}
	return pods
}

// SetPod records a change. old is nil for an addition, and pod for a deletion.
func (s *Groups) SetPod(old, pod *corev1.Pod) {
	was, wasGrouped := s.keyOf(old)
	is, grouped := s.keyOf(pod)
	if wasGrouped || grouped {
		s.mu.Lock()
		if wasGrouped && (was != is || old.UID != pod.UID) {
			s.leave(was, old)
		}
		if grouped {
			s.set(is, pod)
		}
		s.mu.Unlock()
	}
	// Even a pod that held nothing had a claim on its quota's share.
	if pod == nil {
		s.Changed()
	}
}

// cached returns the latest version of a pod, or nil.
func (s *Groups) cached(pod *corev1.Pod) *corev1.Pod {
	if latest, err := s.options.Pods.Pods(pod.Namespace).Get(pod.Name); err == nil && latest.UID == pod.UID {
		return latest
	}
	return nil
}

// catchUp reads the cache, since the queue may be ahead of SetPod. If that has not seen the pod come, it may not have
// seen the group's earlier pods go, and would take it for a replacement.
func (s *Groups) catchUp(k key, pod *corev1.Pod) {
	pods := []*corev1.Pod{pod}
	if g := s.groups[k]; g != nil && g.waiting[pod.UID] == nil {
		pods = append(pods, podsOf(slices.Collect(maps.Values(g.placed)))...)
	}
	for _, pod := range pods {
		latest := s.cached(pod)
		if current, _ := s.keyOf(latest); current == k {
			s.set(k, latest)
		} else {
			s.leave(k, pod)
		}
	}
}

func (s *Groups) set(k key, pod *corev1.Pod) {
	g, node := s.groups[k], pod.Spec.NodeName
	if g != nil && g.placed[pod.UID] != nil {
		node = g.placed[pod.UID].node
	}
	if pod.DeletionTimestamp != nil || podutil.IsPodTerminal(pod) || node == "" && !s.ready(k, pod) {
		s.leave(k, pod)
		return
	}
	if g == nil {
		g = &group{key: k, waiting: map[types.UID]*member{}, placed: map[types.UID]*member{}}
		s.groups[k] = g
	}
	m, old := &member{pod: pod, node: node}, cmp.Or(g.waiting[pod.UID], g.placed[pod.UID])
	if old != nil {
		m.arrival = old.arrival
	} else {
		s.clock++
		m.arrival, g.finished, g.counts, g.countAt = s.clock, 0, 0, time.Now().Add(settleTime)
	}
	if node == "" {
		g.waiting[pod.UID] = m
		return
	}
	if old == nil || old.node == "" {
		s.disturb(g)
	}
	delete(g.waiting, pod.UID)
	g.placed[pod.UID] = m
}

func (s *Groups) ready(k key, pod *corev1.Pod) bool {
	_, malformed := stated(k, pod)
	return malformed == nil && len(pod.Spec.SchedulingGates) == 0 && s.options.Serves(pod)
}

func (s *Groups) leave(k key, pod *corev1.Pod) {
	g := s.groups[k]
	if g == nil || g.waiting[pod.UID] == nil && g.placed[pod.UID] == nil {
		return
	}
	if g.placed[pod.UID] != nil && pod.DeletionTimestamp != nil {
		g.shrunk = time.Now()
	}
	if g.launch != nil && slices.ContainsFunc(g.launch.seats, func(seat seat) bool { return seat.pod.Object.UID == pod.UID }) {
		g.launch.abort(fmt.Errorf("pod %s left the group", pod.Name))
	}
	delete(g.waiting, pod.UID)
	delete(g.placed, pod.UID)
	if len(g.placed) == 0 {
		g.torn = time.Time{}
	}
	if s.disturb(g); len(g.waiting)+len(g.placed) == 0 {
		delete(s.groups, k)
	}
}

// disturb has a refused group tried again.
func (s *Groups) disturb(g *group) {
	if g.verdict != nil {
		g.dirty = true
		s.changed.Ring()
	}
}

// Companions returns the pods that must go if a placed pod does, oldest first and with itself among them, or nil.
func (s *Groups) Companions(pod *corev1.Pod) []*corev1.Pod {
	k, grouped := s.keyOf(pod)
	if !grouped || pod.DeletionTimestamp != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[k]
	if t, err := s.termsOf(k, pod); g == nil || err != nil || t.size == 1 {
		return nil
	}
	members := slices.Collect(maps.Values(g.placed))
	for uid, m := range g.waiting {
		if s.options.Plugin.Ledger.Holding(uid) != nil {
			members = append(members, m)
		}
	}
	if !slices.ContainsFunc(members, func(m *member) bool { return m.pod.UID == pod.UID }) {
		return nil
	}
	slices.SortFunc(members, older)
	return podsOf(members)
}
