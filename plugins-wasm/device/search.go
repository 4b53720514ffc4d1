package main

import (
	"cmp"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// maxSteps bounds the search for a pod whose containers do not fit in the order of preference.
const maxSteps = 500

// A search places one pod on one node after another, and reuses its memory between them.
type search struct {
	pod     *sdk.Pod
	policy  policy
	mix     *mix
	hami    hamiPolicy
	invalid string // what is wrong with the pod's annotations
	needs   []need
	lone    bool

	node *nodeInfo
	state
	// chosen holds the cards of the requests placed so far, in order.
	chosen []int
	// taken is what their lasting requests come to.
	taken  Milli
	reason string
	steps  int

	candidates [][]int // by request
	merits     []merit // by card
	frees      []Milli
	picks      []pick
	reasons    map[tally]string
}

// A merit orders the cards that could take a request.
type merit struct {
	preference float64
	bonds      int
}

func (s *search) begin(pod *sdk.Pod, policy policy, mix *mix, defaults hamiPolicy) {
	s.pod, s.policy, s.mix, s.hami, s.invalid = pod, policy, mix, defaults, ""
	if err := s.hami.override(pod); err != nil {
		s.invalid = err.Error()
	}
	s.needs = s.needs[:0]
	for _, request := range pod.Requests {
		n := need{Request: request, namesID: len(request.UseIds)+len(request.AvoidIds) > 0}
		for _, budget := range pod.Budgets {
			if budget.Vendor == request.Vendor {
				n.budget = budget
			}
		}
		s.needs = append(s.needs, n)
	}
	for len(s.candidates) < len(s.needs) {
		s.candidates = append(s.candidates, nil)
	}
	s.lone = s.isLone()
}

func (s *search) start(node *nodeInfo) {
	s.node, s.reason, s.steps, s.taken, s.chosen = node, "", 0, 0, s.chosen[:0]
	s.state = state{node.cpu - s.pod.CpuMilli, node.memory - s.pod.MemoryBytes, append(s.cards[:0], node.cards...)}
}

// run returns why the pod does not fit, or "".
func (s *search) run(node *nodeInfo) string {
	if s.start(node); s.place(0) {
		return ""
	}
	return s.reason
}

// place finds cards for request r and all that follow it. On failure the state is as it was.
func (s *search) place(r int) bool {
	if r == len(s.needs) {
		return s.withinBudget()
	}
	n := &s.needs[r]
	fitting := s.candidates[r][:0]
	for _, i := range s.node.open {
		if s.check(n, i) == accepted {
			fitting = append(fitting, i)
		}
	}
	s.candidates[r] = fitting
	found := len(fitting)
	if n.SameNuma {
		found = 0
		for _, i := range fitting {
			found = max(found, len(s.sameNUMA(fitting, i)))
		}
	}
	if found < int(n.Count) {
		if s.reason == "" {
			s.reason = s.explain(n, found)
		}
		return false
	}

	s.order(n, fitting)
	start := len(s.chosen)
	s.chosen = append(s.chosen, s.preferredSet(n, fitting)...)
	if s.descend(r, start) {
		return true
	}
	s.chosen = s.chosen[:start]
	// A transient request leaves nothing behind, so other cards for it cannot help, except under a budget.
	return (!n.Transient || n.budget != nil) && s.tryAll(r, start, fitting)
}

// descend gives request r the cards chosen from start on, and places the following requests.
func (s *search) descend(r, start int) bool {
	n := &s.needs[r]
	if n.Transient {
		return s.place(r + 1)
	}
	end := len(s.chosen)
	for _, i := range s.chosen[start:end] {
		s.take(n, i, +1)
	}
	if s.place(r + 1) {
		return true
	}
	for _, i := range s.chosen[start:end] {
		s.take(n, i, -1)
	}
	return false
}

// take puts a request on the card at position i, or with times -1 takes it off again.
func (s *search) take(n *need, i int, times int32) {
	c := &s.cards[i]
	d := n.on(c.kind)
	c.memory -= d.memory * int64(times)
	c.cores -= d.cores * times
	c.slots -= times
	c.tenants += times
	c.measure()
	s.taken += d.milli * Milli(times)
}

// tryAll goes through every really different way of completing request r's set from rest.
func (s *search) tryAll(r, start int, rest []int) bool {
	n := &s.needs[r]
	missing := int(n.Count) - (len(s.chosen) - start)
	if missing == 0 {
		s.steps++
		return s.descend(r, start)
	}
	for k := 0; k+missing <= len(rest) && s.steps < maxSteps; k++ {
		i := rest[k]
		if n.SameNuma && len(s.chosen) > start && s.node.Cards[i].Numa != s.node.Cards[s.chosen[start]].Numa {
			continue
		}
		if slices.ContainsFunc(rest[:k], func(j int) bool { return s.interchangeable(n, i, j) }) {
			continue
		}
		s.chosen = append(s.chosen, i)
		if s.tryAll(r, start, rest[k+1:]) {
			return true
		}
		s.chosen = s.chosen[:len(s.chosen)-1]
		s.steps++
	}
	return false
}

func (s *search) interchangeable(n *need, i, j int) bool {
	return s.cards[i].like(&s.cards[j]) && n.budget == nil && (!n.SameNuma || s.node.Cards[i].Numa == s.node.Cards[j].Numa)
}

func (s *search) sameNUMA(cards []int, like int) []int {
	return slices.DeleteFunc(slices.Clone(cards), func(i int) bool { return s.node.Cards[i].Numa != s.node.Cards[like].Numa })
}

// withinBudget adds up, for each budget, the most that the pod holds of each card at any time.
func (s *search) withinBudget() bool {
	for _, budget := range s.pod.Budgets {
		lasting, peak := make([]int64, len(s.cards)), make([]int64, len(s.cards))
		chosen := s.chosen
		for r := range s.needs {
			n := &s.needs[r]
			for _, i := range chosen[:n.Count] {
				if n.budget != budget {
					continue
				}
				held := lasting[i] + n.on(s.cards[i].kind).memory
				if peak[i] = max(peak[i], held); !n.Transient {
					lasting[i] = held
				}
			}
			chosen = chosen[n.Count:]
		}
		var total int64
		for _, held := range peak {
			total += held
		}
		if total > budget.MemoryMib {
			s.reason = cmp.Or(s.reason, refusalNames[overQuota])
			return false
		}
	}
	return true
}

// order sorts the cards that fit, best first. Among equals, one that is least tied to idle cards goes first,
// which keeps well-connected sets whole.
func (s *search) order(n *need, fitting []int) {
	if len(fitting) == int(n.Count) {
		return
	}
	if s.hami.ordersCards() {
		s.hami.order(s, n, fitting)
		return
	}
	_, drawn := s.policy.(random)
	alike := !drawn
	for k := 1; k < len(fitting) && alike; k++ {
		alike = s.cards[fitting[k]].like(&s.cards[fitting[0]])
	}
	if alike && !s.node.uneven {
		return
	}
	s.merits = slices.Grow(s.merits[:0], len(s.cards))[:len(s.cards)]
	for k, i := range fitting {
		s.merits[i] = merit{bonds: s.bonds(i)}
		if alike {
			continue
		}
		if twin := slices.IndexFunc(fitting[:k], func(j int) bool { return s.cards[j].like(&s.cards[i]) }); twin >= 0 && !drawn {
			s.merits[i].preference = s.merits[fitting[twin]].preference
			continue
		}
		s.take(n, i, +1)
		s.merits[i].preference = s.policy.preference(s, i)
		s.take(n, i, -1)
	}
	slices.SortStableFunc(fitting, func(i, j int) int {
		return cmp.Or(cmp.Compare(s.merits[j].preference, s.merits[i].preference), s.merits[i].bonds-s.merits[j].bonds)
	})
}

// preferredSet picks the request's cards from the ordered ones, of which enough are known to go together.
func (s *search) preferredSet(n *need, ordered []int) []int {
	count := int(n.Count)
	if count > 1 && s.node.uneven && (!s.hami.ordersCards() || s.hami.topologyAware) {
		return s.bestConnected(ordered, count, n.SameNuma)
	}
	for _, i := range ordered {
		if !n.SameNuma {
			break
		}
		if group := s.sameNUMA(ordered, i); len(group) >= count {
			return group[:count]
		}
	}
	return ordered[:count]
}

func (s *search) nodeScore() float64 {
	if s.hami.node != "" {
		return s.hami.nodeScore(s.node.Node)
	}
	return s.policy.score(s) + s.topologyScore()
}
