package preempt

import (
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A search looks for one pod's victims. It is upstream's plugin with an evaluator that calls back here.
type search struct {
	defaultpreemption.DefaultPreemption
	plugin   *Plugin
	pod      *ledger.Pod
	standing *quota.Standing
	purpose  abi.Purpose
}

func (p *Plugin) search(object *corev1.Pod, standing *quota.Standing, purpose abi.Purpose) *search {
	pod, _ := ledger.Describe(p.Vendors, object) // A malformed pod is refused before preemption.
	s, evaluator := &search{*p.DefaultPreemption, p, pod, standing, purpose}, *p.Evaluator
	s.Evaluator, evaluator.Interface = &evaluator, s
	return s
}

func (s *search) reclaiming() bool { return s.purpose == abi.Purpose_PURPOSE_RECLAIM }

// GetOffsetAndNumCandidates tries every node for preemption within a quota, whose pods are on few of them.
func (s *search) GetOffsetAndNumCandidates(nodes int32) (offset, candidates int32) {
	if s.standing.Named() && !s.reclaiming() {
		return 0, nodes
	}
	return s.DefaultPreemption.GetOffsetAndNumCandidates(nodes)
}

// reclaim returns the node on which borrowers are being evicted for the pod, or "", and says what it did.
func (s *search) reclaim(ctx context.Context, state fwk.CycleState, statuses fwk.NodeToStatusReader) (node, note string, err error) {
	all, err := statuses.NodesForStatusCode(s.plugin.handle.SnapshotSharedLister().NodeInfos(), fwk.Unschedulable)
	if err != nil {
		return "", "", err
	}
	pdbs, _ := s.Evaluator.PdbLister.List(labels.Everything()) // A cache's List does not fail.
	// An earlier scheduler may have begun evicting on the nominated node.
	nominated := slices.DeleteFunc(slices.Clone(all), func(n fwk.NodeInfo) bool { return n.Node().Name != s.pod.Object.Status.NominatedNodeName })
	for _, nodes := range [][]fwk.NodeInfo{nominated, all} {
		if len(nodes) == 0 {
			continue
		}
		offset, wanted := s.GetOffsetAndNumCandidates(int32(len(nodes)))
		candidates, _, err := s.Evaluator.DryRunPreemption(ctx, state, s.pod.Object, nodes, pdbs, offset, wanted)
		if len(candidates) == 0 && err != nil {
			return "", "", err
		}
		if best := s.Evaluator.SelectCandidate(ctx, candidates); best != nil {
			nominate, note := s.plugin.Books.Reclaim(s.plugin.lifetime, s.standing, best.Name(), best.Victims().Pods)
			if nominate {
				node = best.Name()
			}
			return node, note, nil
		}
	}
	return "", "no borrower can be evicted where that would let the pod run", nil
}

// A borrower is taken whatever its priority.
type borrower struct{ preemption.Victim }

func (borrower) Priority() int32 { return math.MinInt32 }

// SelectVictimsOnNode implements preemption.Interface.
func (s *search) SelectVictimsOnNode(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo,
	candidates []*preemption.DomainVictim, pdbs []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	node, upstream := s.plugin.Ranker.Node(info.Node().Name), s.DefaultPreemption
	want := quota.Want{Purpose: s.purpose, Node: info.Node().Name}
	if s.reclaiming() {
		want.Lacking, want.Cards = s.lacking(info), s.plugin.LacksCards(state, want.Node)
	}
	groups, candidates := s.wholes(candidates)
	eligible, together, err := s.permitted(want, candidates)
	if err != nil {
		return nil, 0, fwk.AsStatus(err)
	}
	if upstream.MoreImportantVictim = moreImportant(node); s.standing.Named() {
		upstream.MoreImportantVictim = laterIn(eligible)
	}
	choose := func(among []*preemption.DomainVictim) (*extenderv1.Victims, *fwk.Status) {
		pods, violations, status := upstream.SelectVictimsOnNode(ctx, state.Clone(), pod, info.Snapshot(), among, pdbs)
		heads := groups.heads(pods)
		pods, violations = groups.complete(pods, violations, pdbs)
		if status.IsSuccess() && (len(pods) == 0 || s.reclaiming() && violations > 0 || !s.allTogether(want, heads, together)) {
			status = fwk.NewStatus(fwk.Unschedulable, "its victims are protected")
		}
		return &extenderv1.Victims{Pods: pods, NumPDBViolations: int64(violations)}, status
	}

	all := groups.join(s.among(candidates, eligible), candidates)
	best, status := choose(all)
	if !status.IsSuccess() && len(best.Pods) == 0 {
		return nil, 0, status
	}
	var others [][]*preemption.DomainVictim
	if len(together) < len(eligible) {
		others = append(others, groups.join(s.among(candidates, together), candidates))
	}
	if node != nil {
		others = append(others, tenantSets(node, s.pod, all)...)
	}
	for _, set := range others {
		if other, outcome := choose(set); outcome.IsSuccess() && (!status.IsSuccess() || slices.Compare(cost(other), cost(best)) < 0) {
			best, status = other, outcome
		}
	}
	return best.Pods, int(best.NumPDBViolations), status
}

// permitted returns the pods that may each be taken, least important first, and those that may all be.
func (s *search) permitted(want quota.Want, candidates []*preemption.DomainVictim) (eligible, together []*corev1.Pod, err error) {
	for _, victim := range candidates {
		for _, info := range victim.Pods() {
			eligible = append(eligible, info.GetPod())
		}
	}
	switch {
	case s.standing.Confined() || s.reclaiming():
		return s.plugin.Books.Victims(s.standing, want, eligible)
	case s.standing == nil:
		eligible = s.plugin.Books.Uncounted(eligible)
	}
	return eligible, eligible, nil
}

// allTogether asks again if the pods are not among those known to be free to take at once.
func (s *search) allTogether(want quota.Want, pods, together []*corev1.Pod) bool {
	if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return position(together, pod.UID) < 0 }) {
		return true
	}
	_, chosen, err := s.plugin.Books.Victims(s.standing, want, pods)
	return err == nil && len(chosen) == len(pods)
}

func position(pods []*corev1.Pod, uid types.UID) int {
	return slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid })
}

// among returns the candidates all of whose pods are listed.
func (s *search) among(candidates []*preemption.DomainVictim, pods []*corev1.Pod) (kept []*preemption.DomainVictim) {
	for _, victim := range candidates {
		if slices.ContainsFunc(victim.Pods(), func(info fwk.PodInfo) bool { return position(pods, info.GetPod().UID) < 0 }) {
			continue
		}
		if s.reclaiming() {
			victim = new(*victim)
			victim.Victim = borrower{victim.Victim}
		}
		kept = append(kept, victim)
	}
	return kept
}

// laterIn spares pods in the quota plugin's order, except that those which are leaving anyway come last.
func laterIn(order []*corev1.Pod) func(a, b preemption.Victim) bool {
	return func(a, b preemption.Victim) bool {
		x, y := first(a), first(b)
		if leaving := y.DeletionTimestamp != nil; leaving != (x.DeletionTimestamp != nil) {
			return leaving
		}
		return position(order, x.UID) > position(order, y.UID)
	}
}

// lacking lists the resources of which a node has too little for the pod, beside those nominated to it.
func (s *search) lacking(info fwk.NodeInfo) (resources []string) {
	info = info.Snapshot()
	for _, nominated := range s.plugin.handle.NominatedPodsForNode(info.Node().Name) {
		if nominated.GetPod().UID != s.pod.Object.UID {
			info.AddPodInfo(nominated)
		}
	}
	for _, short := range noderesources.Fits(s.pod.Object, info, nil, noderesources.ResourceRequestsOptions{EnablePodLevelResources: true}) {
		// No node offers the resources that describe a share.
		if short.Capacity > 0 {
			resources = append(resources, string(short.ResourceName))
		}
	}
	return resources
}

// OrderedScoreFuncs compares nodes as their victims were compared.
func (*search) OrderedScoreFuncs(_ context.Context, victims map[string]*extenderv1.Victims) []func(string) int64 {
	costs := make(map[string][]int64, len(victims))
	for node, v := range victims {
		costs[node] = cost(v)
	}
	funcs := make([]func(string) int64, len(cost(&extenderv1.Victims{})))
	for i := range funcs {
		funcs[i] = func(node string) int64 { return -costs[node][i] }
	}
	return funcs
}
