package sdk

import (
	"errors"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A server answers the host's calls for one plugin.
type server struct {
	manifest *Manifest
	plugin   Scorer
	epoch    uint64
	nodes    []*Node
}

func newServer(manifest *Manifest, plugin Scorer) server {
	manifest.Roles = []abi.Role{abi.Role_ROLE_SCORE}
	if _, ok := plugin.(Assigner); ok {
		manifest.Roles = []abi.Role{abi.Role_ROLE_DEVICE}
	}
	_, manifest.Mix = plugin.(MixLearner)
	return server{manifest: manifest, plugin: plugin}
}

func (s *server) serve(op abi.Op, request []byte) *abi.Answer {
	answer := &abi.Answer{}
	if err := s.dispatch(op, request, answer); err != nil {
		answer.Error = err.Error()
	}
	answer.Epoch = s.epoch
	return answer
}

func (s *server) dispatch(op abi.Op, request []byte, answer *abi.Answer) error {
	if s.plugin == nil {
		return errors.New("no plugin is registered; call sdk.Register from init, not from main")
	}
	switch op {
	case abi.Op_OP_DESCRIBE:
		answer.Manifest = s.manifest
		return nil
	case abi.Op_OP_CONFIGURE:
		answer.Manifest = s.manifest
		return s.configure(request)
	case abi.Op_OP_SCORE, abi.Op_OP_ASSIGN:
		query, err := s.receive(request)
		if err != nil {
			return err
		}
		if assigner, ok := s.plugin.(Assigner); ok && op == abi.Op_OP_ASSIGN {
			answer.Assignment = assignment(assigner.Assign(query.Pod, s.nodes[query.Slots[0]]))
		}
		if answer.Assignment == nil {
			answer.Scores = s.score(query)
		}
		return nil
	case abi.Op_OP_MIX:
		var mix abi.Mix
		if err := mix.UnmarshalVT(request); err != nil {
			return err
		}
		if learner, ok := s.plugin.(MixLearner); ok {
			learner.LearnMix(mix.Shapes)
		}
		return nil
	default:
		return errors.New("unknown operation " + op.String())
	}
}

func (s *server) configure(request []byte) error {
	var configuration abi.Configuration
	if err := configuration.UnmarshalVT(request); err != nil {
		return err
	}
	if configurer, ok := s.plugin.(Configurer); ok {
		return configurer.Configure(configuration.Json, s.manifest)
	}
	if len(configuration.Json) > 0 {
		return errors.New("this plugin takes no configuration")
	}
	return nil
}

// receive decodes a query and stores the nodes that came with it.
func (s *server) receive(request []byte) (*abi.Query, error) {
	query := &abi.Query{Pod: &Pod{}}
	// Strings point into one copy of the request, which saves most of the allocations.
	if err := query.UnmarshalVTUnsafe(slices.Clone(request)); err != nil {
		return nil, err
	}
	for _, node := range query.Nodes {
		for int(node.Slot) >= len(s.nodes) {
			s.nodes = append(s.nodes, nil)
		}
		s.nodes[node.Slot] = node
	}
	return query, nil
}

func (s *server) score(query *abi.Query) *abi.Scores {
	scores := &abi.Scores{Values: make([]float32, len(query.Slots)), Refusals: make([]uint32, len(query.Slots))}
	numbers := map[string]uint32{}
	for i, slot := range query.Slots {
		verdict := s.plugin.Score(query.Pod, s.nodes[slot])
		if verdict.reason == "" {
			scores.Values[i] = verdict.score
			continue
		}
		number, known := numbers[verdict.reason]
		if !known {
			scores.Reasons = append(scores.Reasons, verdict.reason)
			number = uint32(len(scores.Reasons))
			numbers[verdict.reason] = number
		}
		scores.Refusals[i] = number
	}
	return scores
}

func assignment(positions []int) *abi.Assignment {
	if positions == nil {
		return nil
	}
	cards := make([]uint32, len(positions))
	for i, position := range positions {
		cards[i] = uint32(position)
	}
	return &abi.Assignment{Cards: cards}
}
