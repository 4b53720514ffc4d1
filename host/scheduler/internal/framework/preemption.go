package framework

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
)

// A preemptionPlugin is upstream's preemption for the pods in upstream's cycle. For Inlay's own, its being enabled is what
// lets a transaction evict.
type preemptionPlugin struct {
	*defaultpreemption.DefaultPreemption
}

func (preemptionPlugin) Name() string { return PreemptionName }

func (p preemptionPlugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if a := attemptIn(state); a != nil && a.upstream == nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	return p.DefaultPreemption.PostFilter(ctx, state, pod, statuses)
}

func (f *Framework) preemptionArgs(profileName string) *config.DefaultPreemptionArgs {
	return argsOf(f.Config, profileName, &config.DefaultPreemptionArgs{MinCandidateNodesPercentage: 10, MinCandidateNodesAbsolute: 100})
}

// MayEvict reports whether a pod and its profile allow that others are evicted for it.
func (f *Framework) MayEvict(pod *corev1.Pod) bool {
	policy := pod.Spec.PreemptionPolicy
	return f.profiles[pod.Spec.SchedulerName].preempts && (policy == nil || *policy != corev1.PreemptNever)
}

// Candidates returns among how many nodes with victims the best is to be chosen.
func (f *Framework) Candidates(pod *corev1.Pod, nodes int) int {
	args := f.preemptionArgs(pod.Spec.SchedulerName)
	return max(1, int(args.MinCandidateNodesAbsolute), nodes*int(args.MinCandidateNodesPercentage)/100)
}

// Lacking lists the resources of which a node has too little for the pod, beside the room that is kept from it.
func (f *Framework) Lacking(ctx context.Context, a *Attempt, node string) (resources []string, err error) {
	if err := f.refresh(ctx); err != nil {
		return nil, err
	}
	info, err := f.snapshot.Get(node)
	if err != nil {
		return nil, err
	}
	if kept, _ := a.Kept(node); len(kept) > 0 {
		info = info.Snapshot()
		for _, pod := range kept {
			info.AddPodInfo(&framework.PodInfo{Pod: pod.Object()})
		}
	}
	for _, short := range noderesources.Fits(a.Pod.Object(), info, nil, noderesources.ResourceRequestsOptions{EnablePodLevelResources: true}) {
		// No node offers the resources that describe a share.
		if short.Capacity > 0 {
			resources = append(resources, string(short.ResourceName))
		}
	}
	return resources, nil
}

// A numbered victim knows its place in a list.
type numbered struct {
	preemption.Victim
	place int
}

// Violations counts the pods of each set that would break a disruption budget, were the sets evicted in order.
func Violations(sets [][]*corev1.Pod, budgets []*policyv1.PodDisruptionBudget) []int {
	counts := make([]int, len(sets))
	if len(budgets) == 0 {
		return counts
	}
	var victims []numbered
	for i, pods := range sets {
		infos := make([]fwk.PodInfo, len(pods))
		for k, pod := range pods {
			infos[k] = &framework.PodInfo{Pod: pod}
		}
		if victim, empty := preemption.NewVictim(infos, 0, fwk.PodKeyType); empty == nil {
			victims = append(victims, numbered{victim, i})
		}
	}
	violating, _ := preemption.FilterVictimsWithPDBViolation(victims, budgets)
	for _, v := range violating {
		counts[v.Victim.place] = v.ViolateCount
	}
	return counts
}
