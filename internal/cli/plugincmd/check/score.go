package check

import (
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A scoring is an exercise of the score or the device role.
type scoring struct {
	*session
	// The views, slots and descriptions of the sample nodes.
	views []*abi.Node
	slots []uint32
	names []string
	// sentTo is the life of the instance that has the views.
	sentTo uint64
}

func exerciseScorer(session *session) {
	s, nodes := &scoring{session: session}, session.nodes()
	for slot, i := range s.inOrder(len(nodes)) {
		view := s.Manifest.NodeView(nodes[i], nil)
		view.Slot = uint32(slot)
		s.views, s.slots = append(s.views, view), append(s.slots, view.Slot)
		s.names = append(s.names, describe(nodes[i].Name, view.Labels, view.Annotations))
	}
	if s.detour {
		s.askAll(false)
	}
	mix := &abi.Mix{}
	for i, pod := range shapes() {
		pod.Name, pod.Budgets = "", nil
		mix.Shapes = append(mix.Shapes, &abi.Shape{Pod: pod, Count: uint32(100 / (i + 1))})
	}
	s.SetMix(mix)
	s.settle(func() { s.askAll(false) })
	s.askAll(s.IsDevice())
	s.askAll(false)
}

func (s *scoring) askAll(assign bool) {
	pods := s.pods()
	for _, i := range s.inOrder(len(pods)) {
		pod := s.Manifest.PodView(pods[i])
		name := describe("pod "+pods[i].Name, pod.Labels, pod.Annotations)
		var scores *abi.Scores
		answered := s.call("score", name, func() (err error) {
			scores, err = s.Score(s.query(pod, s.slots))
			return err
		})
		s.report.noteRefusals(scores.GetReasons())
		for slot := 0; answered && slot < len(s.slots); slot++ {
			question, refusal := name+" on "+s.names[slot], scores.Refusals[slot]
			if refusal > 0 {
				s.record(question, fmt.Sprintf("%q", scores.Reasons[refusal-1]))
				continue
			}
			s.record(question, fmt.Sprint(scores.Values[slot]))
			s.report.noteScore(scores.Values[slot])
		}
		for slot := 0; answered && assign && slot < len(s.slots); slot++ {
			if scores.Refusals[slot] == 0 && mayFit(pod, s.views[slot]) {
				s.assign("cards for "+name+" on "+s.names[slot], pod, slot)
			}
		}
	}
}

func (s *scoring) query(pod *abi.Pod, slots []uint32) *abi.Query {
	query := &abi.Query{Pod: pod, Slots: slots}
	if s.sentTo != s.Life() {
		query.Nodes, s.sentTo = s.views, s.Life()
	}
	return query
}

func (s *scoring) assign(question string, pod *abi.Pod, slot int) {
	s.call("assign", question, func() error {
		cards, refusal, err := s.Assign(s.query(pod, s.slots[slot:][:1]))
		if err != nil {
			return err
		}
		if refusal == "" {
			if err := verify(pod, s.views[slot], cards); err != nil {
				return s.Fault(err)
			}
		}
		s.record(question, fmt.Sprintf("%v%s", cards, refusal))
		return nil
	})
}

// mayFit is false for a node that the scheduler passes over whatever its score. Nor does it ask for no cards.
func mayFit(pod *abi.Pod, node *abi.Node) bool {
	return len(pod.Requests) > 0 && !slices.ContainsFunc(pod.Requests, func(request *abi.Request) bool {
		open := slices.DeleteFunc(slices.Clone(node.Cards), func(card *abi.Card) bool { return request.Objection(card) != "" })
		return len(open) < int(request.Count)
	})
}

func verify(pod *abi.Pod, node *abi.Node, positions []uint32) error {
	cards, memoryMiB, rest := slices.Clone(node.Cards), int64(0), positions
	for _, request := range pod.Requests {
		if len(rest) < int(request.Count) {
			return fmt.Errorf("it named only %d cards", len(positions))
		}
		for k, i := range rest[:request.Count] {
			switch {
			case i >= uint32(len(cards)):
				return fmt.Errorf("it named card %d of a node with %d cards", i, len(cards))
			case slices.Contains(rest[:k], i):
				return fmt.Errorf("it named card %d twice for one container", i)
			case request.Objection(cards[i]) != "":
				return fmt.Errorf("it named card %d, which %s", i, request.Objection(cards[i]))
			case request.SameNuma && cards[i].Numa != cards[rest[0]].Numa:
				return fmt.Errorf("it named card %d, which is on another NUMA node than the first", i)
			}
			if memoryMiB += request.MemoryOn(cards[i]); !request.Transient {
				cards[i] = cards[i].With(request)
			}
		}
		rest = rest[request.Count:]
	}
	if len(rest) > 0 {
		return fmt.Errorf("it named %d cards too many", len(rest))
	}
	// The one sample that has a budget has one request.
	if len(pod.Budgets) > 0 && memoryMiB > pod.Budgets[0].MemoryMib {
		return fmt.Errorf("its cards take %d MiB, but the pod's budget is %d", memoryMiB, pod.Budgets[0].MemoryMib)
	}
	return nil
}
