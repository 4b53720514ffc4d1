package txn

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// A victim is pods that go or stay together: one that is in no group, a member beyond its group's minimum, or the rest of
// a group. Whoever takes the rest takes the surplus too.
type victim struct {
	pods []*corev1.Pod
	// leaving is set for a pod that is going anyway, and costs nothing.
	leaving bool
	group   *group.Group
	rest    bool
}

func setsOf(victims []*victim) [][]*corev1.Pod {
	sets := make([][]*corev1.Pod, len(victims))
	for i, v := range victims {
		sets[i] = v.pods
	}
	return sets
}

func podsOf(victims []*victim) []*corev1.Pod { return slices.Concat(setsOf(victims)...) }

func uidsOf(victims []*victim) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, pod := range podsOf(victims) {
		uids.Insert(pod.UID)
	}
	return uids
}

func without(node *ledger.Node, gone sets.Set[types.UID]) *ledger.Node {
	return node.Without(func(pod *ledger.Pod) bool { return gone.Has(pod.Object().UID) })
}

func staying(victims []*victim) []*victim {
	return slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool { return v.leaving })
}

// withSurplus adds to some victims the surplus of each group whose rest is among them. Both keep the order of all.
func withSurplus(some, all []*victim) []*victim {
	whole := sets.New[*group.Group]()
	for _, v := range some {
		if v.rest {
			whole.Insert(v.group)
		}
	}
	if len(whole) == 0 {
		return some
	}
	return slices.DeleteFunc(slices.Clone(all), func(v *victim) bool { return !whole.Has(v.group) && !slices.Contains(some, v) })
}

// started returns the far future for a pod that has not.
func started(pod *corev1.Pod) int64 {
	if pod.Status.StartTime == nil {
		return math.MaxInt64
	}
	return pod.Status.StartTime.Unix()
}

// victimsAmong sorts some placed pods, least important first, and makes victims of those that may be taken and are not
// gone. A pod that is stuck terminating is not one: counting on it would mean waiting for ever.
func (c *Cluster) victimsAmong(pods []*corev1.Pod, rules *Rules, gone map[types.UID]bool) (victims []*victim) {
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(rules.Rank(a), rules.Rank(b)), cmp.Compare(started(b), started(a)))
	})
	rest, now := map[*group.Group][]*corev1.Pod{}, c.Clock.Now()
	for _, pod := range pods {
		g := c.Groups.Of(pod.UID)
		switch {
		case gone[pod.UID]:
		case c.Evictor.Leaving(pod):
			if now.Before(c.Evictor.Deadline(pod)) {
				victims = append(victims, &victim{pods: []*corev1.Pod{pod}, leaving: true})
			}
		case !rules.MayTake(pod):
		case g == nil || !rules.evicts():
			victims = append(victims, &victim{pods: []*corev1.Pod{pod}})
		default:
			members, seen := rest[g]
			if !seen {
				members = slices.DeleteFunc(g.Placed(), func(member *corev1.Pod) bool { return gone[member.UID] })
			}
			if g.CanSpare(pod, members) {
				victims = append(victims, &victim{pods: []*corev1.Pod{pod}, group: g})
				rest[g] = slices.DeleteFunc(members, func(member *corev1.Pod) bool { return member.UID == pod.UID })
				continue
			}
			if len(members) > 0 && !slices.ContainsFunc(members, func(member *corev1.Pod) bool { return !rules.MayTake(member) }) {
				victims = append(victims, &victim{pods: members, group: g, rest: true})
			}
			rest[g] = nil
		}
	}
	return c.bySharedClaims(victims, gone)
}

// A cost is compared item by item: broken disruption budgets, the highest rank, the number of pods, the sum of their ranks,
// and how long ago they started. For moves the number comes first.
type cost [5]int64

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

func (r *Rules) cost(victims []*victim, violations int) cost {
	highest, count, sum, earliest := int64(math.MinInt64), int64(0), int64(0), int64(math.MaxInt64)
	for _, pod := range podsOf(staying(victims)) {
		rank := r.Rank(pod)
		highest, count, sum, earliest = max(highest, rank), count+1, sum+rank, min(earliest, started(pod))
	}
	if r.moving != nil {
		return cost{int64(violations), count, sum, highest, -earliest}
	}
	return cost{int64(violations), highest, count, sum, -earliest}
}

// spare puts back as many victims as it can, the last first, and returns the rest. fits is given those that would still
// go, and those being put back.
func spare(victims []*victim, fits func(gone, back []*victim) bool) (gone []*victim) {
	var putBack func(from, to int)
	putBack = func(from, to int) {
		switch {
		case from == to || fits(withSurplus(slices.Concat(victims[:from], gone), victims), victims[from:to]):
		case to-from == 1:
			gone = slices.Insert(gone, 0, victims[from])
		default:
			putBack((from+to)/2, to)
			putBack(from, (from+to)/2)
		}
	}
	putBack(0, len(victims))
	return withSurplus(gone, victims)
}

// byCard returns, for each card, the victims on it together with those on as many of the cheapest other cards as the pod
// could need. Sparing pods in order of importance alone can evict four from one card when one from another would do.
func (r *Rules) byCard(node *ledger.Node, pod *ledger.Pod, victims []*victim) (sets [][]*victim) {
	type card struct {
		victims []*victim
		// stuck counts the pods that cannot be evicted.
		stuck  int
		usable bool
	}
	victimOf, cards := map[types.UID]*victim{}, make([]card, len(node.Cards))
	for _, v := range victims {
		for _, pod := range v.pods {
			victimOf[pod.UID] = v
		}
	}
	for _, held := range node.Pods {
		for _, i := range node.CardsOf(held) {
			if v := victimOf[held.Object().UID]; v != nil {
				cards[i].victims = append(cards[i].victims, v)
			} else {
				cards[i].stuck++
			}
		}
	}
	for i, c := range node.Cards {
		cards[i].usable = pod.MayUse(c)
	}
	cards = slices.DeleteFunc(cards, func(c card) bool { return !c.usable })
	slices.SortStableFunc(cards, func(a, b card) int {
		return cmp.Or(a.stuck-b.stuck, r.cost(a.victims, 0).compare(r.cost(b.victims, 0)))
	})
	needed := 0
	for _, request := range pod.Requests {
		needed += int(request.Count)
	}
	for seed := max(0, min(needed, len(cards))-1); seed < len(cards); seed++ {
		chosen := append(slices.Clone(cards[:min(seed, needed-1)]), cards[seed])
		set := slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool {
			return !slices.ContainsFunc(chosen, func(c card) bool { return slices.Contains(c.victims, v) })
		})
		if len(set) > 0 && len(set) < len(victims) {
			sets = append(sets, withSurplus(set, victims))
		}
	}
	return sets
}
