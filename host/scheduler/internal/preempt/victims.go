package preempt

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/hami"
)

// cost is compared item by item, in upstream's order: PDB violations, the highest priority, the number of
// victims, the sum of their priorities, and how long ago they started. A pod that is leaving anyway is free.
func cost(victims *extenderv1.Victims) []int64 {
	highest, count, sum, earliest := int64(math.MinInt32)-1, int64(0), int64(0), int64(math.MaxInt64)
	for _, pod := range victims.Pods {
		if pod.DeletionTimestamp == nil {
			priority := int64(corev1helpers.PodPriority(pod))
			highest, count, sum = max(highest, priority), count+1, sum+priority
			earliest = min(earliest, schedutil.GetPodStartTime(pod).Unix())
		}
	}
	return []int64{victims.NumPDBViolations, highest, count, sum, -earliest}
}

func first(v preemption.Victim) *corev1.Pod { return v.Pods()[0].GetPod() }

// moreImportant is the order in which victims are spared: upstream's, except that leaving pods come last, and
// that of two equal pods the one with the smaller share is spared, since fewer large ones make the same room.
func moreImportant(node *ledger.Node) func(a, b preemption.Victim) bool {
	shares := map[types.UID]int64{}
	if node != nil {
		for _, pod := range node.Pods {
			shares[pod.Object.UID] = pod.CostOn(node).Milli
		}
	}
	return func(a, b preemption.Victim) bool {
		x, y := first(a), first(b)
		if leaving := y.DeletionTimestamp != nil; leaving != (x.DeletionTimestamp != nil) {
			return leaving
		}
		if a.Priority() == b.Priority() && len(a.Pods()) == len(b.Pods()) && shares[x.UID] != shares[y.UID] {
			return shares[x.UID] < shares[y.UID]
		}
		return preemption.MoreImportantVictim(a, b)
	}
}

// A tenancy is a card's evictable tenants.
type tenancy struct {
	position int
	victims  []*preemption.DomainVictim
	pods     []*corev1.Pod
	// stuck counts the tenants that cannot be evicted.
	stuck int
}

// tenantSets returns, for each card, its tenants together with those of as many of the cheapest other cards as
// the pod could need.
func tenantSets(node *ledger.Node, pod *ledger.Pod, candidates []*preemption.DomainVictim) [][]*preemption.DomainVictim {
	evictable := map[types.UID]*preemption.DomainVictim{}
	for _, victim := range candidates {
		for _, info := range victim.Pods() {
			if victim.Priority() < pod.Priority {
				evictable[info.GetPod().UID] = victim
			}
		}
	}
	cards := make([]tenancy, len(node.Cards))
	for i := range cards {
		cards[i].position = i
	}
	for _, held := range node.Pods {
		for _, i := range node.CardsOf(held) {
			if victim := evictable[held.Object.UID]; victim != nil {
				cards[i].victims, cards[i].pods = append(cards[i].victims, victim), append(cards[i].pods, held.Object)
			} else {
				cards[i].stuck++
			}
		}
	}
	cards = slices.DeleteFunc(cards, func(t tenancy) bool {
		card := node.Cards[t.position]
		return card.Unavailable != "" || !slices.ContainsFunc(pod.Requests, func(r hami.Request) bool {
			return r.Vendor == card.Vendor && r.AllowsModel(card.Model) && r.AllowsID(card.Id)
		})
	})
	slices.SortStableFunc(cards, func(a, b tenancy) int {
		return cmp.Or(a.stuck-b.stuck, slices.Compare(cost(&extenderv1.Victims{Pods: a.pods}), cost(&extenderv1.Victims{Pods: b.pods})))
	})

	needed := 0
	for _, request := range pod.Requests {
		needed += int(request.Count)
	}
	var sets [][]*preemption.DomainVictim
	for seed := max(0, min(needed, len(cards))-1); seed < len(cards); seed++ {
		var set []*preemption.DomainVictim
		for _, card := range append(slices.Clone(cards[:min(seed, needed-1)]), cards[seed]) {
			for _, victim := range card.victims {
				if !slices.Contains(set, victim) {
					set = append(set, victim)
				}
			}
		}
		if len(set) > 0 {
			sets = append(sets, set)
		}
	}
	return sets
}
