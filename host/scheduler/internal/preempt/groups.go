package preempt

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
)

// wholes holds, for each pod of a node that is in a group, all of the group's placed pods. They go or stay together.
type wholes map[types.UID][]*corev1.Pod

// wholes also drops the candidates that have a companion which the pod may not take.
func (s *search) wholes(candidates []*preemption.DomainVictim) (w wholes, kept []*preemption.DomainVictim) {
	w = wholes{}
	protected := func(pod *corev1.Pod) bool { return !s.reclaiming() && corev1helpers.PodPriority(pod) >= s.pod.Priority }
	for _, victim := range candidates {
		if group := s.plugin.Companions(first(victim)); group != nil {
			if slices.ContainsFunc(group, protected) || !s.plugin.Books.MayTakeAll(s.standing, s.purpose, group) {
				continue
			}
			w[first(victim).UID] = group
		}
		kept = append(kept, victim)
	}
	return w, kept
}

func (w wholes) together(a, b *corev1.Pod) bool {
	return w[a.UID] != nil && w[b.UID] != nil && w[a.UID][0].UID == w[b.UID][0].UID
}

// join makes one victim of each group's pods among all of a node's, with the group's chosen pod first.
func (w wholes) join(chosen, all []*preemption.DomainVictim) (joined []*preemption.DomainVictim) {
	for _, victim := range chosen {
		pod := first(victim)
		if w[pod.UID] == nil {
			joined = append(joined, victim)
			continue
		}
		if slices.ContainsFunc(joined, func(other *preemption.DomainVictim) bool { return w.together(pod, first(other)) }) {
			continue
		}
		pods := slices.Clone(victim.Pods())
		for _, other := range all {
			if first(other).UID != pod.UID && w.together(pod, first(other)) {
				pods = append(pods, other.Pods()...)
			}
		}
		victim = new(*victim)
		victim.Victim, _ = preemption.NewVictim(pods, victim.Priority(), fwk.PodGroupKeyType) // It has pods and a type.
		joined = append(joined, victim)
	}
	return joined
}

// heads leaves one pod of each group. A quota that has borrowed for part of a group can give that back only with the rest.
func (w wholes) heads(pods []*corev1.Pod) (heads []*corev1.Pod) {
	for _, pod := range pods {
		if !slices.ContainsFunc(heads, func(head *corev1.Pod) bool { return w.together(pod, head) }) {
			heads = append(heads, pod)
		}
	}
	return heads
}

// complete adds the groups' pods on other nodes to some victims, and counts the violations of budgets again.
func (w wholes) complete(pods []*corev1.Pod, violations int, pdbs []*policyv1.PodDisruptionBudget) ([]*corev1.Pod, int) {
	if len(w) == 0 {
		return pods, violations
	}
	all := slices.Clone(pods)
	for _, head := range w.heads(pods) {
		for _, pod := range w[head.UID] {
			if position(pods, pod.UID) < 0 {
				all = append(all, pod)
			}
		}
	}
	if len(all) > len(pods) {
		violations = Violations([][]*corev1.Pod{all}, pdbs)[0]
	}
	return all, violations
}

// A numbered victim knows its place in a list.
type numbered struct {
	preemption.Victim
	place int
}

// Violations counts the pods of each set that would break a disruption budget, were the sets evicted in order.
func Violations(sets [][]*corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) []int {
	counts := make([]int, len(sets))
	if len(pdbs) == 0 {
		return counts
	}
	victims := make([]numbered, len(sets))
	for i, pods := range sets {
		infos := make([]fwk.PodInfo, len(pods))
		for k, pod := range pods {
			infos[k] = &framework.PodInfo{Pod: pod}
		}
		victim, _ := preemption.NewVictim(infos, 0, fwk.PodKeyType) // No set is empty.
		victims[i] = numbered{victim, i}
	}
	violating, _ := preemption.FilterVictimsWithPDBViolation(victims, pdbs)
	for _, v := range violating {
		counts[v.Victim.place] = v.ViolateCount
	}
	return counts
}
