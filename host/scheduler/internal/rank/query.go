package rank

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Query is a pod as each plugin sees it.
type Query struct {
	Pod     *ledger.Pod
	budgets []*abi.Budget
	// ids are the cards that the pod's annotations name.
	ids []string
	// parts has one for each of scorers, which are the ranker's as of the query's last use.
	scorers []*scorer
	parts   []part
}

type part struct {
	*scorer
	question question
	// out is set while the plugin has no say on this pod.
	out bool
}

// NewQuery prepares a pod for a ranker's methods.
func NewQuery(pod *ledger.Pod, budgets []*abi.Budget) *Query {
	q := &Query{Pod: pod, budgets: budgets}
	for _, request := range pod.Requests {
		q.ids = slices.Concat(q.ids, request.UseIds, request.AvoidIds)
	}
	return q
}

// Key is equal for pods that look the same to every plugin that has been asked.
func (q *Query) Key() string {
	var key strings.Builder
	for _, p := range q.parts {
		fmt.Fprintf(&key, "%d:%s%s", len(p.question.shape), p.question.shape, p.question.pod.Name)
	}
	return key.String()
}

func (r *Ranker) refresh(q *Query) error {
	if len(r.scorers) == 0 || !r.scorers[0].IsDevice() {
		return errClosed
	}
	if !slices.Equal(q.scorers, r.scorers) {
		q.scorers, q.parts = r.scorers, make([]part, len(r.scorers))
		for k, s := range r.scorers {
			q.parts[k] = part{scorer: s, question: s.question(q.Pod, q.budgets), out: s.standIn}
		}
		if !r.scorers[0].places(q.Pod) {
			q.parts[0].out, q.parts[1].out = true, false
		}
	}
	return nil
}

// places reports whether the plugin is fit to answer for a pod. A device plugin must know claims for one that may get DRA cards.
func (s *scorer) places(pod *ledger.Pod) bool {
	return s.Manifest.Claims || !s.IsDevice() || !slices.ContainsFunc(pod.Requests, func(r hami.Request) bool { return len(r.Grants) > 0 })
}

// drop applies a plugin's failure policy, and returns the error unless the pod is to go on without it.
func (q *Query) drop(k int, cause error) error {
	if !q.parts[k].Ignore {
		return cause
	}
	if q.parts[k].out = true; q.parts[k].IsDevice() {
		q.parts[k+1].out = false
	}
	return nil
}

// position returns -1 unless the node is one of the ranker's as it is.
func (r *Ranker) position(node *ledger.Node) int {
	if i, known := r.positions[node.Object.Name]; known && r.nodes[i] == node {
		return i
	}
	return -1
}

// A Verdict is all plugins' answer together: the first refusal, or else the weighted sum of their scores.
type Verdict struct {
	Score  float64
	Reason string
	// Refuser names the plugin that gave the reason. Cards is set if that has the device role.
	Refuser string
	Cards   bool
}

// recall returns the score of a node that the query's ranking has accepted. Upstream's path asks about hundreds, from
// many goroutines at once.
func (r *Ranker) recall(q *Query, node *ledger.Node) (score float64, accepted bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	i := r.position(node)
	if r.latest.q != q || i < 0 {
		return 0, false
	}
	score = r.latest.total(r.latest.parts, i, false)
	return score, score > refusedTotal
}

// Judge answers for one node, which may be a what-if.
func (r *Ranker) Judge(q *Query, node *ledger.Node) (verdict Verdict, err error) {
	if score, accepted := r.recall(q, node); accepted {
		return Verdict{Score: score}, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.refresh(q); err != nil {
		return verdict, err
	}
	for k := range q.parts {
		p := q.parts[k]
		if p.out {
			continue
		}
		var a answer
		err := p.withView(node, r.position(node), q.ids, func(slot uint32) (err error) {
			a, err = p.scoreOne(p.question, slot)
			return err
		})
		switch {
		case err != nil && q.drop(k, err) != nil:
			return Verdict{}, err
		case err != nil:
		case a.reason != 0:
			return Verdict{Reason: p.reasons[a.reason], Refuser: p.Manifest.Name, Cards: p.IsDevice()}, nil
		default:
			verdict.Score += p.Weight * float64(a.score)
		}
	}
	return verdict, nil
}

// An Assignment is the device plugin's verified choice of cards on a node, or its refusal.
type Assignment struct {
	Positions []uint32
	// Pod holds the cards.
	Pod    *ledger.Pod
	Reason string
}

// Assign asks the device plugin for cards. A choice that fails verification is a fault.
func (r *Ranker) Assign(q *Query, node *ledger.Node) (Assignment, error) {
	if len(q.Pod.Requests) == 0 {
		return Assignment{Pod: q.Pod}, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.refresh(q); err != nil {
		return Assignment{}, err
	}
	for k := 0; ; k++ {
		if p := q.parts[k]; !p.out {
			result, err := p.assign(q, p.question, node, r.position(node))
			if err == nil || q.drop(k, err) != nil {
				return result, err
			}
		}
	}
}

func (s *scorer) assign(q *Query, question question, node *ledger.Node, position int) (result Assignment, err error) {
	err = s.withView(node, position, q.ids, func(slot uint32) (err error) {
		if err := s.begin(question); err != nil {
			return err
		}
		if result.Positions, result.Reason, err = s.Assign(s.query(question, []uint32{slot})); err != nil {
			return s.failed(question, err)
		}
		if result.Reason != "" {
			return nil
		}
		if result.Pod, err = verify(q.Pod, question.pod.Budgets, node, result.Positions); err != nil {
			return s.failed(question, s.Fault(err))
		}
		return nil
	})
	return result, err
}

func verify(pod *ledger.Pod, budgets []*abi.Budget, node *ledger.Node, positions []uint32) (*ledger.Pod, error) {
	allocation, err := node.Allocate(pod, positions)
	if err != nil {
		return nil, err
	}
	held := pod.PlacedPod(allocation)
	for _, budget := range budgets {
		if took := held.CostOn(node).Amounts[budget.Vendor].MemoryMiB; took > budget.MemoryMib {
			return nil, fmt.Errorf("it named cards with %d MiB, but the ResourceQuota leaves %d", took, budget.MemoryMib)
		}
	}
	return held, nil
}
