package rank

import (
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// batchNodes bounds the length of one call, and what the plugin must decode at once.
	batchNodes = 512
	maxReasons = 1 << 14

	firstPause, longestPause = 500 * time.Millisecond, time.Minute
	// A shape that got through more attempts than this since its pause is no more to blame for a fault than any other.
	blamedAttempts = 3
)

// unasked is the reason for a view on which no choice of cards would pass verification. In a well-packed cluster
// that is most of them, so a plugin is asked about those only when its reasons are wanted.
const unasked = 1

// A scorer is one plugin with what the host remembers for it.
type scorer struct {
	Member
	// standIn is set for the plugin that answers only for pods on which the device plugin has failed, or that it cannot place.
	standIn bool
	// nodes is what slotOf stands for, until the scorer is seated and follows the ranker's.
	nodes []*ledger.Node
	views views
	// slotOf is by node position.
	slotOf []uint32
	// For the pod last ranked, the node at position i has the answer answers[answerOf[i]].
	answers  []answer
	answerOf []uint32

	cache      cache
	cacheEpoch uint64
	reasons    []string
	reasonIDs  map[string]uint32

	// pauses holds the shapes that made the plugin fail. Without it, many pods of such a shape would keep the
	// scheduler busy with failing and rebuilding.
	pauses map[string]*pause
	now    func() time.Time
}

type pause struct {
	cause error
	next  wait.Backoff
	until time.Time
	// attempts counts those since it ended.
	attempts int
}

// A question is a pod as one plugin sees it.
type question struct {
	pod   *abi.Pod
	shape string
}

func newScorer(member Member, now func() time.Time) *scorer {
	s := &scorer{
		Member: member, views: views{manifest: member.Manifest, byKey: map[string]uint32{}},
		pauses: map[string]*pause{}, now: now,
	}
	s.forget()
	return s
}

func (s *scorer) forget() {
	s.cache, s.reasons, s.reasonIDs = cache{}, []string{unasked: "NoCardHasRoom"}, map[string]uint32{}
}

// catchUp makes slotOf stand for other nodes, at a cost for each that differs.
func (s *scorer) catchUp(nodes []*ledger.Node) {
	slots := make([]uint32, len(nodes))
	kept := func(i int) bool { return i < min(len(nodes), len(s.nodes)) && nodes[i] == s.nodes[i] }
	for i, node := range nodes {
		if kept(i) {
			slots[i] = s.slotOf[i]
		} else {
			slots[i] = s.views.acquire(node, nil)
		}
	}
	for i, slot := range s.slotOf {
		if !kept(i) {
			s.views.release(slot)
		}
	}
	s.nodes, s.slotOf = nodes, slots
}

// withView calls f with the slot of a node's view. That is a scratch one unless the node is the one at a position.
func (s *scorer) withView(node *ledger.Node, position int, ids []string, f func(slot uint32) error) error {
	if position >= 0 && !names(ids, node) {
		return f(s.slotOf[position])
	}
	slot := s.views.acquire(node, ids)
	defer s.views.release(slot)
	return f(slot)
}

func names(ids []string, node *ledger.Node) bool {
	return len(ids) > 0 && slices.ContainsFunc(node.Cards, func(c *abi.Card) bool { return slices.Contains(ids, c.Id) })
}

// project leaves out all that the plugin has not asked for.
func (s *scorer) project(pod *ledger.Pod) *abi.Pod {
	seen := pod.Shape()
	seen.Labels = guest.Pairs(pod.Object().Labels, s.Manifest.PodLabels)
	seen.Annotations = guest.Pairs(pod.Object().Annotations, s.Manifest.PodAnnotations)
	if s.Manifest.PodNamespace {
		seen.Namespace = pod.Object().Namespace
	}
	return seen
}

func (s *scorer) question(pod *ledger.Pod, budgets []*abi.Budget) question {
	seen := s.project(pod)
	if s.IsDevice() {
		seen.Budgets = budgets
	}
	q := question{pod: seen, shape: key(seen)}
	if s.Manifest.Uncacheable {
		seen.Name = pod.Object().Name
	}
	return q
}

func key(pod *abi.Pod) string {
	encoded, _ := pod.MarshalVT() // It has no field that can fail to encode.
	return string(encoded)
}

// begin readies the plugin and the cache for a question.
func (s *scorer) begin(q question) error {
	if pause := s.pauses[q.shape]; pause != nil && s.now().Before(pause.until) {
		return pause.cause
	}
	if err := s.Prepare(); err != nil {
		return s.failed(q, err)
	}
	if s.cacheEpoch != s.Epoch() {
		s.cache, s.cacheEpoch = cache{}, s.Epoch()
	}
	return nil
}

func (s *scorer) failed(q question, cause error) error {
	now, next := s.now(), wait.Backoff{Duration: firstPause, Factor: 2, Cap: longestPause, Steps: math.MaxInt}
	for shape, old := range s.pauses {
		if now.Sub(old.until) > longestPause {
			delete(s.pauses, shape)
		}
	}
	if last := s.pauses[q.shape]; last != nil && last.attempts <= blamedAttempts {
		next = last.next
	}
	until := now.Add(next.Step())
	s.pauses[q.shape] = &pause{cause: cause, next: next, until: until}
	return cause
}

// query adds the views that the instance lacks.
func (s *scorer) query(q question, slots []uint32) *abi.Query {
	query := &abi.Query{Pod: q.pod, Slots: slots}
	for _, slot := range slots {
		if view := &s.views.slots[slot]; view.sentTo != s.Life() {
			view.sentTo = s.Life()
			query.Nodes = append(query.Nodes, view.node)
		}
	}
	return query
}

// ask calls the plugin about each slot in turn.
func (s *scorer) ask(q question, slots []uint32, each func(i int, a answer)) error {
	for start := 0; start < len(slots); start += batchNodes {
		batch := slots[start:min(start+batchNodes, len(slots))]
		scores, err := s.Score(s.query(q, batch))
		if err != nil {
			return s.failed(q, err)
		}
		ids := make([]uint32, len(scores.Reasons)+1)
		for i, reason := range scores.Reasons {
			ids[i+1] = s.reasonID(reason)
		}
		for i, slot := range batch {
			each(start+i, answer{stamp: s.views.stamps[slot], reason: ids[scores.Refusals[i]], score: scores.Values[i]})
		}
	}
	return nil
}

func (s *scorer) reasonID(reason string) uint32 {
	id, known := s.reasonIDs[reason]
	if !known {
		id = uint32(len(s.reasons))
		s.reasonIDs[reason] = id
		if !s.IsDevice() {
			reason = fmt.Sprintf("%s (plugin %s)", reason, s.Manifest.Name)
		}
		s.reasons = append(s.reasons, reason)
	}
	return id
}

// scoreAll fills answers, asking only about views that have no current answer.
func (s *scorer) scoreAll(q question) error {
	if len(s.reasons) > maxReasons {
		s.forget()
	}
	if err := s.begin(q); err != nil {
		return err
	}
	if pause := s.pauses[q.shape]; pause != nil {
		pause.attempts++
	}
	if s.Manifest.Uncacheable {
		s.Stats.CacheMisses.Add(int64(len(s.slotOf)))
		s.answers, s.answerOf = make([]answer, len(s.slotOf)), make([]uint32, len(s.slotOf))
		return s.ask(q, s.slotOf, func(i int, a answer) { s.answers[i], s.answerOf[i] = s.checked(q, s.slotOf[i], a), uint32(i) })
	}
	answers := s.cache.get(q.shape, len(s.views.slots))
	var missing []uint32
	for slot, stamp := range s.views.stamps {
		switch view := &s.views.slots[slot]; {
		case answers[slot].stamp == stamp || view.users == 0:
		case !view.room.Lacks(q.pod):
			missing = append(missing, uint32(slot))
		default:
			answers[slot] = answer{stamp: stamp, reason: unasked}
		}
	}
	s.answers, s.answerOf = answers, s.slotOf
	s.Stats.CacheMisses.Add(int64(len(missing)))
	s.Stats.CacheHits.Add(int64(max(0, len(s.slotOf)-len(missing))))
	return s.ask(q, missing, func(i int, a answer) { answers[missing[i]] = a })
}

// checked refuses a view on which no choice of cards could pass verification. A plugin built before a rule on cards
// was added does not know of it, and is not at fault.
func (s *scorer) checked(q question, slot uint32, a answer) answer {
	if a.reason == 0 && s.views.slots[slot].room.Lacks(q.pod) {
		a.reason = unasked
	}
	return a
}

// askReasons gets the plugin's own word on the nodes that scoreAll passed over.
func (s *scorer) askReasons(q question) error {
	var slots []uint32
	for slot, a := range s.answers[:min(len(s.answers), len(s.views.slots))] {
		if a.reason == unasked && a.stamp == s.views.stamps[slot] && s.views.slots[slot].users > 0 {
			slots = append(slots, uint32(slot))
		}
	}
	if err := s.begin(q); err != nil {
		return err
	}
	return s.ask(q, slots, func(i int, a answer) {
		if a.reason != 0 {
			s.answers[slots[i]] = a
		}
	})
}

// scoreOne answers for a single view.
func (s *scorer) scoreOne(q question, slot uint32) (result answer, err error) {
	if err := s.begin(q); err != nil {
		return result, err
	}
	target := &result
	if !s.Manifest.Uncacheable {
		target = &s.cache.get(q.shape, len(s.views.slots))[slot]
	}
	if target.stamp != s.views.stamps[slot] || target.reason == unasked {
		err = s.ask(q, []uint32{slot}, func(_ int, a answer) { *target = s.checked(q, slot, a) })
	}
	return *target, err
}
