package capacity

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Room returns how many copies of a pod the nodes could hold, counting no further than enough. For none it also
// says why. While the nodes are not known there is always enough.
func (n *Nodes) Room(pod *corev1.Pod, enough int64) (copies int64, why string) {
	if !n.synced() {
		return enough, ""
	}
	f := n.newFit(pod)
	n.mu.RLock()
	defer n.mu.RUnlock()
	refusals := map[string]int{}
	for _, node := range n.byName {
		here, refusal := f.on(node)
		if copies += min(here, enough); copies >= enough {
			return enough, ""
		} else if here == 0 {
			refusals[refusal]++
		}
	}
	switch {
	case copies > 0:
		return copies, ""
	case len(refusals) == 0:
		return 0, "the cluster has no nodes"
	}
	var reasons []string
	for _, refusal := range slices.Sorted(maps.Keys(refusals)) {
		reasons = append(reasons, fmt.Sprintf("%d with %s", refusals[refusal], refusal))
	}
	return 0, strings.Join(reasons, ", ")
}

// A fit tries one pod on many nodes.
type fit struct {
	pod      *corev1.Pod
	needs    []need
	requests []hami.Request
	affinity nodeaffinity.RequiredNodeAffinity
	// byBuild is nil for a pod that names card ids.
	byBuild map[unique.Handle[string]]int64
}

type need struct {
	name    corev1.ResourceName
	units   int64
	refusal string
}

func (n *Nodes) newFit(pod *corev1.Pod) *fit {
	f := &fit{pod: pod, affinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	f.requests, _ = n.vendors.Requests(pod) // A bad request has been refused.
	if !slices.ContainsFunc(f.requests, func(r hami.Request) bool { return len(r.UseIds)+len(r.AvoidIds) > 0 }) {
		f.byBuild = map[unique.Handle[string]]int64{}
	}
	requested := podspec.Requested(pod, true)
	for _, vendor := range n.vendors {
		for _, name := range append(vendor.ShareResources(), vendor.Count) {
			delete(requested, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(requested)) {
		if units := elasticquota.Units(name, requested[name]); units > 0 {
			f.needs = append(f.needs, need{name, units, fmt.Sprintf("too little %.64s", name)})
		}
	}
	return f
}

func (f *fit) on(node *node) (copies int64, refusal string) {
	copies, known := f.byBuild[node.build]
	if !known {
		if copies = f.onCards(node.cards); f.byBuild != nil {
			f.byBuild[node.build] = copies
		}
	}
	if copies == 0 {
		return 0, "too few suitable cards"
	}
	for _, need := range f.needs {
		if copies = min(copies, node.offers[need.name]/need.units); copies == 0 {
			return 0, need.refusal
		}
	}
	if matches, _ := f.affinity.Match(node.object); !matches { // A term that cannot be read matches nothing.
		return 0, "other labels"
	}
	if _, found := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.object.Spec.Taints, f.pod.Spec.Tolerations, f.bars, true); found {
		return 0, "an untolerated taint"
	}
	return copies, ""
}

// bars leaves out the taints that pass, and those for which the API server may yet give the pod a toleration.
func (f *fit) bars(taint *corev1.Taint) bool {
	name := corev1.ResourceName(taint.Key)
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") &&
		!slices.ContainsFunc(f.requests, func(r hami.Request) bool { return r.From.Count == name }) &&
		!slices.ContainsFunc(f.needs, func(n need) bool { return n.name == name })
}

// onCards bounds the copies by each request alone, and by each vendor's memory and cores in all.
func (f *fit) onCards(cards []*abi.Card) int64 {
	type use struct{ memory, cores podspec.Peak }
	copies, uses := int64(math.MaxInt64), map[string]use{}
	for _, request := range f.requests {
		var suitable, shares int64
		memory, cores := int64(math.MaxInt64), int64(math.MaxInt64)
		for _, card := range cards {
			if here := sharesOn(card, request); here > 0 {
				suitable, shares = suitable+1, shares+here
				memory, cores = min(memory, request.MemoryOn(card)), min(cores, int64(request.CoresOn(card)))
			}
		}
		if suitable < int64(request.Count) {
			return 0
		}
		u := uses[request.Vendor]
		u.memory.Add(request, memory)
		u.cores.Add(request, cores)
		if uses[request.Vendor] = u; !request.Transient {
			copies = min(copies, shares/int64(request.Count))
		}
	}
	for vendor, u := range uses {
		var memory, cores int64
		for _, card := range cards {
			if card.Vendor == vendor {
				memory, cores = memory+card.MemoryMib, cores+int64(card.Cores)
			}
		}
		copies = min(copies, times(u.memory.Most, memory), times(u.cores.Most, cores))
	}
	return copies
}

func sharesOn(card *abi.Card, request hami.Request) int64 {
	if card.Vendor != request.Vendor || card.WholeOnly && !request.Whole() || request.SharesSeveral(card) || request.TooSmallFor(card) ||
		!request.AllowsModel(card.Model) || !request.AllowsID(card.Id) || !request.AllowsMode(card.Mode) {
		return 0
	}
	return min(int64(card.Slots), times(request.MemoryOn(card), card.MemoryMib), times(int64(request.CoresOn(card)), int64(card.Cores)))
}

// times returns how often a part goes into a whole.
func times(part, whole int64) int64 {
	if part == 0 {
		return math.MaxInt64
	}
	return whole / part
}
