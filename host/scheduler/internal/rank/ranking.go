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
	"github.com/inlay-scheduler/inlay/internal/explanation"
)

// taintPenalty is more than plugins' scores can make up for.
const taintPenalty = 1e10

// A Ranking holds every node's verdict for one pod, until the next Sync or Rank.
type Ranking struct {
	r *Ranker
	q *Query
	// parts are those that answered, the device plugin or its stand-in first.
	parts []part
}

// Rank answers for all nodes.
func (r *Ranker) Rank(q *Query) (Ranking, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.refresh(q); err != nil {
		return Ranking{}, err
	}
	if mix := r.arrivals.due(); mix != nil {
		r.mix = mix
		for _, s := range r.scorers {
			s.SetMix(mix)
		}
	}
	r.totals = slices.Grow(r.totals[:0], len(r.nodes))[:len(r.nodes)]
	clear(r.totals)
	ranking := Ranking{r: r, q: q}
	for k := range q.parts {
		p := q.parts[k]
		if p.out {
			continue
		}
		if err := p.rank(p.question, r.nodes, q.ids); err != nil {
			if err = q.drop(k, err); err != nil {
				return Ranking{}, err
			}
			continue
		}
		p.addTo(r.totals)
		ranking.parts = append(ranking.parts, p)
	}
	r.discourage(r.totals, q.Pod)
	r.recent = append(r.recent[max(0, len(r.recent)-warmPods+1):], q.Pod)
	return ranking, nil
}

func (r *Ranker) discourage(totals []float64, pod *ledger.Pod) {
	for i := range r.discouraged {
		for _, taint := range r.nodes[i].Object.Spec.Taints {
			if taint.Effect == corev1.TaintEffectPreferNoSchedule &&
				!corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Object.Spec.Tolerations, &taint, true) {
				totals[i] -= taintPenalty
			}
		}
	}
}

// rank fills answers. It asks again about the nodes with cards that the pod names; to all others the ids make no
// difference.
func (s *scorer) rank(q question, nodes []*ledger.Node, ids []string) error {
	if err := s.scoreAll(q); err != nil || len(ids) == 0 {
		return err
	}
	s.answers, s.answerOf = slices.Clone(s.answers), slices.Clone(s.answerOf)
	for i, node := range nodes {
		if !names(ids, node) {
			continue
		}
		err := s.withView(node, i, ids, func(slot uint32) error {
			a, err := s.scoreOne(q, slot)
			s.answers, s.answerOf[i] = append(s.answers, a), uint32(len(s.answers))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scorer) addTo(totals []float64) {
	refused, weight, totals := math.Inf(-1), s.Weight, totals[:len(s.answerOf)]
	for i, at := range s.answerOf {
		a := &s.answers[at]
		if totals[i] += weight * float64(a.score); a.reason != 0 {
			totals[i] = refused
		}
	}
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
	if len(k.r.scorers) > 0 {
		_ = k.parts[0].askReasons(k.parts[0].question) // A fault has been logged, and the host's reason stands.
	}
	names := make([][][]string, len(k.parts))
	for p, s := range k.parts {
		names[p] = make([][]string, len(s.reasons))
	}
	for i, node := range k.r.nodes {
		if p, reason := k.refuser(i); reason != 0 {
			names[p][reason] = append(names[p][reason], node.Object.Name)
		}
	}
	refused := map[string][]string{}
	for p, s := range k.parts {
		for reason, nodes := range names[p] {
			if len(nodes) > 0 {
				refused[s.reasons[reason]] = append(refused[s.reasons[reason]], nodes...)
			}
		}
	}
	return refused
}

// refuser returns the first part that refused the node at a position, with its reason, which is 0 if none did.
func (k Ranking) refuser(i int) (p int, reason uint32) {
	for p := range k.parts {
		if s := k.parts[p].scorer; s.answers[s.answerOf[i]].reason != 0 {
			return p, s.answers[s.answerOf[i]].reason
		}
	}
	return 0, 0
}

// Vetoed reports whether a plugin that follows placed pods has refused a node, and so may relent when any pod
// comes or goes.
func (k Ranking) Vetoed() bool {
	for p, s := range k.parts {
		for i := 0; s.Manifest.PlacedPods && i < len(s.answerOf); i++ {
			if first, reason := k.refuser(i); first == p && reason > unasked {
				return true
			}
		}
	}
	return false
}

// Top returns a node's scores and those of the best others that skip does not name, or nil if it was not accepted.
func (k Ranking) Top(node string, others int, skip func(node string) bool) *explanation.Decision {
	chosen, known := k.r.positions[node]
	totals := k.r.totals
	if !known || math.IsInf(totals[chosen], -1) {
		return nil
	}
	best, bar := make([]int, 0, others+1), math.Inf(-1)
	for i, total := range totals {
		if total <= bar || i == chosen || skip(k.r.nodes[i].Object.Name) {
			continue
		}
		at := len(best)
		for at > 0 && totals[best[at-1]] < total {
			at--
		}
		if best = slices.Insert(best, at, i); len(best) >= others {
			best = best[:others]
			bar = totals[best[others-1]]
		}
	}
	decision := &explanation.Decision{Version: explanation.DecisionVersion}
	for _, s := range k.parts {
		decision.Plugins = append(decision.Plugins, explanation.Weighted{Name: s.Manifest.Name, Weight: s.Weight})
	}
	for _, i := range slices.Insert(best, 0, chosen) {
		scores := explanation.Scores{Node: k.r.nodes[i].Object.Name}
		for _, s := range k.parts {
			scores.Scores = append(scores.Scores, s.answers[s.answerOf[i]].score)
		}
		decision.Nodes = append(decision.Nodes, scores)
	}
	return decision
}
