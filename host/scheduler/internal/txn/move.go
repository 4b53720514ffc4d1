package txn

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// This file has what the search for victims does otherwise if they are to be moved.

const (
	// movePlaces bounds the search in virtual time.
	movePlaces = 4000
	// For each node, at most so many choices of cards are looked at, and so many are put to the plugins.
	mostChoices, mostTried = 256, 16
)

// A Price is in the queue policy's unit, and grows with time.
type Price struct{ Now, PerSecond float64 }

// A Hindrance is why some pods were not moved. A greater one tells more.
type Hindrance int

// The hindrances.
const (
	NoMover Hindrance = iota
	NoPlace
	TooMany
	Disruptive
	TooDear
)

// Moving has the terms on which pods may be moved, and takes the outcome.
type Moving struct {
	// Most bounds the movers, and Budget the sum of their charges.
	Most   int
	Budget Price
	Charge func(*corev1.Pod) Price
	// Underway are earlier movers whose eviction the disruption budgets may not show yet.
	Underway []*corev1.Pod

	// Moves is set if the search succeeds.
	Moves []Move
	// Hindrance is the greatest that was met. AffordableIn, unless 0, is when the budget will cover moves that it does not.
	Hindrance    Hindrance
	AffordableIn time.Duration

	budgets   []*policyv1.PodDisruptionBudget
	standIns  map[types.UID]*standIn
	lastPlace int
}

// A Move is a pod with the place of its replacement. The room's pod is a stand-in for that.
type Move struct {
	Mover *corev1.Pod
	reservation.Room
}

// MakeRoomByMoving is MakeRoom for as few victims as will do, each of which then has another place.
func (t *Txn) MakeRoomByMoving(rules *Rules, moving *Moving) bool {
	var roomiest int64
	for _, node := range t.each(nil) {
		roomiest = max(roomiest, node.FreeMilli(func(*abi.Card) bool { return true }))
	}
	moving.budgets, _ = t.Budgets.List(labels.Everything()) // A cache's List does not fail.
	moving.standIns, moving.lastPlace = map[types.UID]*standIn{}, t.places+movePlaces
	return t.MakeRoom(&Rules{Rank: rules.Rank, moving: moving, MayTake: func(pod *corev1.Pod) bool {
		held := t.Ledger.PlacedPod(pod.UID)
		if held == nil || !rules.MayTake(pod) {
			return false
		}
		if held.Cost.Milli <= roomiest || t.Ledger.LeastMilli(held.Pod) <= roomiest {
			return true
		}
		moving.hindered(NoPlace)
		return false
	}})
}

func (m *Moving) hindered(by Hindrance) { m.Hindrance = max(m.Hindrance, by) }

// FreeCards returns a count of what is free of a node's cards that the members could use, and what they need of those, in
// thousandths of a card. It outlives the transaction.
func (t *Txn) FreeCards() (freeOn func(*ledger.Node) int64, need int64) {
	for _, m := range t.Members {
		need += t.Ledger.LeastMilli(m.Pod)
	}
	shapes := t.shapes()
	for i := range shapes {
		shapes[i].Member = &Member{Pod: shapes[i].Pod}
	}
	return func(node *ledger.Node) (milli int64) {
		for _, s := range shapes {
			if free := node.FreeMilli(s.MayUse); free > milli && s.admits(node.Object) {
				milli = free
			}
		}
		return milli
	}, need
}

// fewest is cheapest for moves. The least important pods need not be the fewest, and the fewest may have nowhere to go, so
// it goes through the ways to clear enough cards.
func (h *hunt) fewest(m *Member, node string, verified bool) *option {
	view := h.Attempt(m, framework.Where{}).View(h.node(node))
	tries, homeless := 0, map[types.UID]bool{}
	for _, o := range h.clearings(view, m.Pod) {
		movers := podsOf(staying(slices.Concat(h.taken, o.victims)))
		if slices.ContainsFunc(movers, func(pod *corev1.Pod) bool { return homeless[pod.UID] }) ||
			!without(view, uidsOf(o.victims)).MayFit(m.Pod) || !h.moving.permits(movers) {
			continue
		}
		if !verified {
			return &o
		}
		start := h.Checkpoint()
		for _, pod := range podsOf(o.victims) {
			h.Evict(pod)
		}
		placed := h.Place(m, framework.Where{First: node, Only: true}) == nil
		if placed {
			var refused types.UID
			refused, placed = h.rehouse(movers)
			homeless[refused] = true
		}
		h.Rollback(start)
		if placed {
			return &o
		}
		tries++
		if tries == mostTried || h.over() {
			break
		}
	}
	return nil
}

// clearings returns sets of a node's pods whose going may let a pod in, the cheapest first.
func (h *hunt) clearings(view *ledger.Node, pod *ledger.Pod) (options []option) {
	all := h.victimsAmong(h.podsOn(view), h.Rules, h.evicted)
	fits := func(gone, _ []*victim) bool { return without(view, uidsOf(gone)).MayFit(pod) }
	if len(all) == 0 || !fits(all, nil) {
		return nil
	}
	// bySize keeps the pods that are leaving in front, where they are spared last.
	bySize := func(sign int) []*victim {
		return slices.SortedStableFunc(slices.Values(all), func(a, b *victim) int {
			size := func(v *victim) int64 { return h.Ledger.PlacedPod(v.pods[0].UID).Cost.Milli }
			return cmp.Or(len(staying([]*victim{a}))-len(staying([]*victim{b})), sign*cmp.Compare(size(a), size(b)))
		})
	}
	largestFirst := bySize(-1)
	whole := !slices.ContainsFunc(pod.Requests, func(r hami.Request) bool { return !r.Whole() })
	// The first two serve where CPU or memory is lacking, or the cards have no names.
	sets := [][]*victim{spare(largestFirst, fits), spare(bySize(+1), fits)}
	for _, set := range onCards(view, pod, largestFirst, whole) {
		if !whole && fits(set, nil) {
			set = spare(set, fits)
		}
		sets = append(sets, set)
	}
	for _, set := range sets {
		if len(set) > 0 {
			options = append(options, option{view.Object.Name, set, h.cost(set, 0)})
		}
	}
	slices.SortStableFunc(options, func(a, b option) int { return a.cost.compare(b.cost) })
	return slices.CompactFunc(options, func(a, b option) bool { return slices.Equal(a.victims, b.victims) })
}

// onCards returns the victims on each choice of as many cards as a pod needs, in their given order.
func onCards(view *ledger.Node, pod *ledger.Pod, victims []*victim, whole bool) (sets [][]*victim) {
	on, stuck := make([][]*victim, len(view.Cards)), make([]bool, len(view.Cards))
	for _, held := range view.Pods {
		at := slices.IndexFunc(victims, func(v *victim) bool { return v.pods[0].UID == held.Object().UID })
		for _, i := range view.CardsOf(held) {
			if at < 0 {
				stuck[i] = true
			} else {
				on[i] = append(on[i], victims[at])
			}
		}
	}
	var cards [][]*victim
	needed := 0
	for _, request := range pod.Requests {
		needed += int(request.Count)
	}
	for i, card := range view.Cards {
		switch {
		case !pod.MayUse(card) || whole && stuck[i]:
		case card.UsedSlots == 0:
			needed--
		default:
			cards = append(cards, on[i])
		}
	}
	slices.SortStableFunc(cards, func(a, b []*victim) int { return len(a) - len(b) })
	var choose func(from, missing int, chosen []*victim)
	choose = func(from, missing int, chosen []*victim) {
		if missing <= 0 {
			sets = append(sets, slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool { return !slices.Contains(chosen, v) }))
			return
		}
		for i := from; i+missing <= len(cards) && len(sets) < mostChoices; i++ {
			choose(i+1, missing-1, slices.Concat(chosen, cards[i]))
		}
	}
	choose(0, needed, nil)
	return sets
}

// permits reports whether some pods may be moved together.
func (m *Moving) permits(movers []*corev1.Pod) bool {
	const longest = 24 * 60 * 60
	over := Price{-m.Budget.Now, -m.Budget.PerSecond}
	for _, pod := range movers {
		charge := m.Charge(pod)
		over = Price{over.Now + charge.Now, over.PerSecond + charge.PerSecond}
	}
	switch {
	case len(movers) > m.Most:
		m.hindered(TooMany)
	case framework.Violations([][]*corev1.Pod{m.Underway, movers}, m.budgets)[1] > 0:
		m.hindered(Disruptive)
	case over.Now > 0:
		m.hindered(TooDear)
		if over.PerSecond < 0 {
			wait := time.Duration(min(over.Now/-over.PerSecond, longest)+1) * time.Second
			m.AffordableIn = min(cmp.Or(m.AffordableIn, wait), wait)
		}
	default:
		return true
	}
	return false
}

// moversHavePlaces is the last check of a plan. It passes one that moves nobody.
func (h *hunt) moversHavePlaces() bool {
	if h.moving == nil {
		return true
	}
	movers := podsOf(staying(h.taken))
	if !h.moving.permits(movers) {
		return false
	}
	_, placed := h.rehouse(movers)
	return placed
}
