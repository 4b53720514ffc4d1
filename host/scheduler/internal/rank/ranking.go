package rank

import (
	"cmp"
	"iter"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// taintPenalty is more than plugins' scores can make up for.
const taintPenalty = 1e10

// A Ranking holds every node's verdict for one pod, until the next Sync or Rank.
type Ranking struct {
	r *Ranker
	q *Query
}

// Rank answers for all nodes.
func (r *Ranker) Rank(q *Query) (Ranking, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return Ranking{}, errClosed
	}
	mix := r.arrivals.due()
	r.totals = slices.Grow(r.totals[:0], len(r.nodes))[:len(r.nodes)]
	clear(r.totals)
	for _, s := range r.scorers {
		if mix != nil {
			s.SetMix(mix)
		}
	}
	for k, s := range r.scorers {
		if err := s.scoreAll(q.questions[k]); err != nil {
			return Ranking{}, err
		}
		if err := r.scoreNamed(s, q, q.questions[k]); err != nil {
			return Ranking{}, err
		}
		refused, totals := math.Inf(-1), r.totals[:len(s.answerOf)]
		for i, at := range s.answerOf {
			a := &s.answers[at]
			if totals[i] += float64(a.score); a.reason != 0 {
				totals[i] = refused
			}
		}
	}
	for i := range r.discouraged {
		for _, taint := range r.nodes[i].Object.Spec.Taints {
			if taint.Effect == corev1.TaintEffectPreferNoSchedule &&
				!corev1helpers.TolerationsTolerateTaint(klog.Background(), q.Pod.Object.Spec.Tolerations, &taint, true) {
				r.totals[i] -= taintPenalty
			}
		}
	}
	return Ranking{r, q}, nil
}

// scoreNamed asks again about the nodes with cards that the pod names. To all others the ids make no difference.
func (r *Ranker) scoreNamed(s *scorer, q *Query, question question) error {
	if len(q.ids) == 0 {
		return nil
	}
	s.answers, s.answerOf = slices.Clone(s.answers), slices.Clone(s.answerOf)
	for i, node := range r.nodes {
		if !q.names(node) {
			continue
		}
		err := r.withView(s, q, node, func(slot uint32) error {
			a, err := s.scoreOne(question, slot)
			s.answers, s.answerOf[i] = append(s.answers, a), uint32(len(s.answers))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Len counts all nodes.
func (k Ranking) Len() int { return len(k.r.totals) }

// Accepted yields the nodes that no plugin refused with their scores, best first and then by name. The first
// usually passes the filters, so the others are sorted only when asked for.
func (k Ranking) Accepted() iter.Seq2[*ledger.Node, float64] {
	return func(yield func(*ledger.Node, float64) bool) {
		totals := k.r.totals
		best, top := -1, math.Inf(-1)
		for i, total := range totals {
			if total > top {
				best, top = i, total
			}
		}
		if best < 0 || !yield(k.r.nodes[best], top) {
			return
		}
		rest := make([]int32, 0, len(totals))
		for i, total := range totals {
			if i != best && !math.IsInf(total, -1) {
				rest = append(rest, int32(i))
			}
		}
		slices.SortFunc(rest, func(i, j int32) int {
			if totals[i] != totals[j] {
				return cmp.Compare(totals[j], totals[i])
			}
			return int(i - j)
		})
		for _, i := range rest {
			if !yield(k.r.nodes[i], totals[i]) {
				return
			}
		}
	}
}

// Refused returns the names of the refused nodes by reason, in order.
func (k Ranking) Refused() map[string][]string {
	k.r.mu.Lock()
	defer k.r.mu.Unlock()
	if !k.r.closed {
		_ = k.r.scorers[0].askReasons(k.q.questions[0]) // A fault has been logged, and the host's reason stands.
	}
	names := make([][][]string, len(k.r.scorers))
	for p, s := range k.r.scorers {
		names[p] = make([][]string, len(s.reasons))
	}
	for i, node := range k.r.nodes {
		for p, s := range k.r.scorers {
			if reason := s.answers[s.answerOf[i]].reason; reason != 0 {
				names[p][reason] = append(names[p][reason], node.Object.Name)
				break
			}
		}
	}
	refused := map[string][]string{}
	for p, s := range k.r.scorers {
		for reason, nodes := range names[p] {
			if len(nodes) > 0 {
				refused[s.reasons[reason]] = append(refused[s.reasons[reason]], nodes...)
			}
		}
	}
	return refused
}
