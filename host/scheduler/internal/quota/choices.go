package quota

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A choice is what a workload would hold on some classes of node.
type choice struct {
	amounts amounts
	classes []*class
	// kind is that of the cards; see modelKeys.kind.
	kind string
	// mixed is for a group whose members may each take another kind. Its amounts leave out the models that they choose among.
	mixed bool
}

// firstOfEachKind returns the positions of the cheapest choices. A dearer one of the same kind is never admitted sooner.
func firstOfEachKind(choices []choice, among func(i int) bool) (positions []int) {
	for i, c := range choices {
		if among(i) && !slices.ContainsFunc(positions, func(k int) bool { return choices[k].kind == c.kind && choices[k].mixed == c.mixed }) {
			positions = append(positions, i)
		}
	}
	return positions
}

func everyChoice(int) bool { return true }

func (a *Admission) admits(i int) bool { return a.answers[i].Refusal == abi.Refusal_REFUSAL_NONE }

func (a *Admission) rank(i int) uint32 {
	if len(a.ranks) == 0 {
		return 0
	}
	return a.ranks[i]
}

// choosesKind reports whether a waiting pod could get cards that count for different keys.
func (e *entry) choosesKind() bool {
	return slices.ContainsFunc(e.choices, func(c choice) bool { return c.kind != e.choices[0].kind })
}

// certain returns the least that a waiting pod holds, whatever kind it gets.
func (e *entry) certain() amounts {
	if e.choosesKind() {
		return except(e.least, isModel)
	}
	return e.least
}

// groupChoices returns the mixed choice, and one for each kind in which all members that can take it do.
func groupChoices(members []*entry) []choice {
	certain, kinds := units{}, map[string]bool{}
	for _, e := range members {
		certain.add(e.certain())
		for _, c := range e.choices {
			kinds[c.kind] = kinds[c.kind] || e.choosesKind()
		}
	}
	maps.DeleteFunc(kinds, func(_ string, chosen bool) bool { return !chosen })
	choices := []choice{{amounts: certain.list(), mixed: len(kinds) > 0}}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		total, whole := units{}, choice{kind: kind}
		for _, e := range members {
			own := slices.DeleteFunc(slices.Clone(e.choices), func(c choice) bool { return c.kind != kind })
			if len(own) > 0 {
				total.add(own[0].amounts)
			} else {
				own = e.choices
				total.add(e.certain())
			}
			for _, c := range own {
				for _, class := range c.classes {
					// A member that needs no card goes anywhere, and does not make a class one of this kind.
					if len(e.pod.Requests) > 0 && !slices.Contains(whole.classes, class) {
						whole.classes = append(whole.classes, class)
					}
				}
			}
		}
		whole.amounts = total.list()
		choices = append(choices, whole)
	}
	return choices
}

// choiceOn returns the position of the best that the workload could hold on a node, or for "" on any.
func (m *Manager) choiceOn(a *Admission, node string) int {
	class, best := m.fleet.nodes[node].class, -1
	for i, c := range a.choices {
		if node != "" && !c.mixed && !slices.Contains(c.classes, class) {
			continue
		}
		if best < 0 || a.admits(i) && (!a.admits(best) || a.choices[best].mixed || a.rank(i) < a.rank(best)) {
			best = i
		}
	}
	return max(best, 0)
}

// RefusalOn returns why the quota has no room for a pod on a node, or "".
func (m *Manager) RefusalOn(a *Admission, node string) string {
	if !a.Limits() {
		return ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := m.choiceOn(a, node); !a.admits(i) {
		return a.answers[i].Reason
	}
	return ""
}

// View returns a node with several kinds of card as a pod is to see it: without those that its quota has no room in.
func (m *Manager) View(a *Admission, node *ledger.Node) *ledger.Node {
	if !a.Limits() {
		return node
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	class := m.fleet.nodes[node.Object.Name].class
	if class == nil || len(class.kinds) < 2 || !a.admits(m.choiceOn(a, node.Object.Name)) {
		return node
	}
	var closed []string
	for _, card := range class.kinds {
		kind, refused, admitted := m.fleet.keys.kind(ledger.ModelCost{Model: card.Model}), false, false
		for i, c := range a.choices {
			if c.kind == kind && slices.Contains(c.classes, class) {
				refused, admitted = refused || !a.admits(i), admitted || a.admits(i)
			}
		}
		if refused && !admitted {
			closed = append(closed, card.Model)
		}
	}
	return node.Closing(closed)
}

// Preferred returns the admission narrowed to the kinds of card that the plugin ranks first, then to those and the next, and so
// on. It returns none if no kind is refused or ranked after another.
func (a *Admission) Preferred() (narrowed []*Admission) {
	if a == nil || !slices.ContainsFunc(a.choices, func(c choice) bool { return c.kind != a.choices[0].kind }) {
		return nil
	}
	var ranks []uint32
	for i, c := range a.choices {
		if a.admits(i) && !c.mixed {
			ranks = append(ranks, a.rank(i))
		}
	}
	slices.Sort(ranks)
	later := &abi.Admission{Refusal: abi.Refusal_REFUSAL_SHARE, Reason: "its quota has better room in another model"}
	for _, rank := range slices.Compact(ranks) {
		tier, narrows := *a, false
		tier.answers, tier.Reason = slices.Clone(a.answers), cmp.Or(a.Reason, later.Reason)
		for i, c := range a.choices {
			if a.admits(i) && (c.mixed || a.rank(i) > rank) {
				tier.answers[i] = later
			}
			narrows = narrows || !c.mixed && !tier.admits(i)
		}
		if narrows {
			narrowed = append(narrowed, &tier)
		}
	}
	return narrowed
}

// Divides reports whether a group's quota has room for it only if the members share out the kinds of card.
func (a *Admission) Divides() bool { return a.Limits() && a.choices[0].mixed && a.admits(0) }

// AdmitMember answers for one more member of a group whose admission Divides.
func (m *Manager) AdmitMember(group *Admission, pod *corev1.Pod, placed []reservation.Room) (*Admission, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.pods[pod.UID]
	if e == nil || !e.choosesKind() {
		return nil, nil
	}
	others := units{}
	others.add(group.choices[0].amounts)
	for _, room := range placed {
		if other := m.pods[room.Pod.Object().UID]; other != nil && other.choosesKind() {
			for _, part := range room.Cost.Models {
				for _, key := range m.fleet.keys.byModel[part.Model] {
					others[key] += part.Milli
				}
			}
		}
	}
	a := &Admission{head: group.head, priority: group.priority, account: group.account, reserved: group.reserved, without: group.without}
	for _, c := range e.choices {
		total := maps.Clone(others)
		total.add(only(c.amounts, isModel))
		c.amounts = total.list()
		a.choices = append(a.choices, c)
	}
	err := m.answer(a)
	// The group may fit once any of these is let in.
	for _, w := range a.awaited {
		if !slices.ContainsFunc(group.awaited, func(known awaited) bool { return equal(known.amounts, w.amounts) }) && len(group.awaited) < mostAwaited {
			group.awaited = append(group.awaited, w)
		}
	}
	return a, err
}
