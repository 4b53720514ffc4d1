package rank

import (
	"container/heap"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// A candidate is a member of a cohort that no plugin has refused.
type candidate struct {
	total                    float64
	position, cohort, member int32
}

func (c candidate) beats(other candidate) bool {
	return c.total > other.total || c.total == other.total && c.position < other.position
}

// advance goes on to the cohort's next member, if it has one.
func (k Ranking) advance(c *candidate) bool {
	members := k.cohorts[c.cohort].members
	if c.member++; int(c.member) >= len(members) {
		return false
	}
	c.position = members[c.member]
	return true
}

// A queue is a heap with the best candidate first. It only shrinks, and by slicing.
type queue struct {
	heap.Interface
	candidates []candidate
}

func (q *queue) Len() int           { return len(q.candidates) }
func (q *queue) Less(i, j int) bool { return q.candidates[i].beats(q.candidates[j]) }
func (q *queue) Swap(i, j int)      { q.candidates[i], q.candidates[j] = q.candidates[j], q.candidates[i] }

// Best returns the first that Accepted would yield, or nil.
func (k Ranking) Best() *ledger.Node {
	for node := range k.Accepted() {
		return node
	}
	return nil
}

// Totals returns the plugins' sum for each of the ranker's nodes, whatever its taints. It is minus infinity for a node that is
// refused, or that is not among some unless those are nil. The caller may change the list, which lasts until the next call.
func (k Ranking) Totals(among sets.Set[string]) []float64 {
	totals := slices.Grow(k.r.totals[:0], k.Len())[:k.Len()]
	k.r.totals = totals
	for i := range totals {
		totals[i] = refusedTotal
	}
	for name := range among {
		if i, known := k.r.positions[name]; known {
			totals[i] = k.total(k.parts, i, false)
		}
	}
	for i := 0; among == nil && i < len(k.r.accepted); i++ {
		c := &k.cohorts[k.r.accepted[i].cohort]
		total := k.total(k.parts, int(c.first), false)
		for _, member := range c.members {
			totals[member] = total
		}
	}
	return totals
}

// Accepted yields the nodes that no plugin refused with their scores, best first and then by name. The first
// usually passes the filters, so the others are put in order only when asked for.
func (k Ranking) Accepted() iter.Seq2[*ledger.Node, float64] {
	return func(yield func(*ledger.Node, float64) bool) {
		if len(k.r.accepted) == 0 {
			return
		}
		best := k.r.accepted[0]
		for _, c := range k.r.accepted {
			if c.beats(best) {
				best = c
			}
		}
		if !yield(k.r.nodes[best.position], best.total) {
			return
		}
		q := &queue{candidates: slices.Clone(k.r.accepted)}
		for heap.Init(q); ; {
			if last := q.Len() - 1; !k.advance(&q.candidates[0]) {
				q.Swap(0, last)
				q.candidates = q.candidates[:last]
			}
			if heap.Fix(q, 0); q.Len() == 0 || !yield(k.r.nodes[q.candidates[0].position], q.candidates[0].total) {
				return
			}
		}
	}
}

// Top returns a node's scores and those of the best others that skip does not name, or nil if it was not accepted.
func (k Ranking) Top(node string, others int, skip func(node string) bool) *explanation.Decision {
	position, known := k.r.positions[node]
	if !known {
		return nil
	}
	// A what-if on another goroutine may be filling in answers.
	k.r.mu.Lock()
	defer k.r.mu.Unlock()
	if k.total(k.parts, position, false) == refusedTotal {
		return nil
	}
	chosen := int32(position)
	best := make([]candidate, 0, others+1)
	for _, c := range k.r.accepted {
		for more := true; more && (len(best) < others || c.beats(best[others-1])); more = k.advance(&c) {
			if c.position == chosen || skip(k.r.nodes[c.position].Object.Name) {
				continue
			}
			at := len(best)
			for at > 0 && c.beats(best[at-1]) {
				at--
			}
			best = slices.Insert(best, at, c)[:min(len(best)+1, others)]
		}
	}
	decision := &explanation.Decision{Version: explanation.DecisionVersion}
	for _, s := range k.parts {
		decision.Plugins = append(decision.Plugins, explanation.Weighted{Name: s.Manifest.Name, Weight: s.Weight})
	}
	for _, c := range slices.Insert(best, 0, candidate{position: chosen}) {
		scores := explanation.Scores{Node: k.r.nodes[c.position].Object.Name}
		for _, s := range k.parts {
			scores.Scores = append(scores.Scores, s.answers[s.answerOf[c.position]].score)
		}
		decision.Nodes = append(decision.Nodes, scores)
	}
	return decision
}

// Among is Accepted for some nodes alone.
func (k Ranking) Among(nodes sets.Set[string]) iter.Seq2[*ledger.Node, float64] {
	return func(yield func(*ledger.Node, float64) bool) {
		q := &queue{}
		for name := range nodes {
			if i, known := k.r.positions[name]; known {
				if total := k.total(k.parts, i, true); total > refusedTotal {
					q.candidates = append(q.candidates, candidate{total: total, position: int32(i)})
				}
			}
		}
		for heap.Init(q); q.Len() > 0 && yield(k.r.nodes[q.candidates[0].position], q.candidates[0].total); heap.Fix(q, 0) {
			q.Swap(0, q.Len()-1)
			q.candidates = q.candidates[:q.Len()-1]
		}
	}
}
