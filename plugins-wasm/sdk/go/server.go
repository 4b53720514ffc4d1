package sdk

import (
	"errors"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A server answers the host's calls for one plugin.
type server struct {
	manifest *Manifest
	// One of these four is set.
	plugin  Scorer
	keeper  QuotaKeeper
	planner Planner
	policy  QueuePolicy

	configurer Configurer
	watcher    PodWatcher

	epoch  uint64
	nodes  []*Node
	placed map[uint64]*PlacedPod

	decoder quotaDecoder
	queue   *Queue
}

func newServer(manifest *Manifest, plugin Scorer, keeper QuotaKeeper) server {
	s := server{manifest: manifest, plugin: plugin, keeper: keeper, placed: map[uint64]*PlacedPod{}}
	role := abi.Role_ROLE_SCORE
	if _, ok := plugin.(Assigner); ok {
		role = abi.Role_ROLE_DEVICE
	}
	s.configurer, _ = plugin.(Configurer)
	s.watcher, _ = plugin.(PodWatcher)
	if keeper != nil {
		role = abi.Role_ROLE_QUOTA
		s.configurer, _ = keeper.(Configurer)
		s.watcher, _ = keeper.(PodWatcher)
	}
	manifest.Roles, manifest.PlacedPods = []abi.Role{role}, s.watcher != nil
	_, manifest.Mix = plugin.(MixLearner)
	return s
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
	if s.manifest == nil {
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
		if s.plugin == nil {
			return errors.New("this plugin scores no nodes")
		}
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
	case abi.Op_OP_PODS:
		return s.watch(request)
	case abi.Op_OP_QUOTA:
		return s.keep(request, answer)
	case abi.Op_OP_QOS:
		return s.plan(request, answer)
	case abi.Op_OP_QUEUE:
		return s.decide(request, answer)
	default:
		return errors.New("unknown operation " + op.String())
	}
}

func (s *server) configure(request []byte) error {
	var configuration abi.Configuration
	if err := configuration.UnmarshalVT(request); err != nil {
		return err
	}
	if s.configurer != nil {
		return s.configurer.Configure(configuration.Json, s.manifest)
	}
	if len(configuration.Json) > 0 {
		return errors.New("this plugin takes no configuration")
	}
	return nil
}

func (s *server) watch(request []byte) error {
	var changes abi.PodChanges
	if err := changes.UnmarshalVT(request); err != nil || s.watcher == nil {
		return err
	}
	for _, id := range changes.Removed {
		if pod := s.placed[id]; pod != nil {
			delete(s.placed, id)
			s.watcher.PodRemoved(pod)
		}
	}
	for _, pod := range changes.Placed {
		if pod.Pod == nil {
			pod.Pod = &Pod{}
		}
		s.placed[pod.Id] = pod
		s.watcher.PodPlaced(pod)
	}
	return nil
}

// receive decodes a query and stores the nodes that came with it.
func (s *server) receive(request []byte) (*abi.Query, error) {
	query := &abi.Query{Pod: &Pod{}}
	// Strings point into one copy of the request, which saves most of the allocations.
	if err := decodeQuery(slices.Clone(request), query); err != nil {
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
