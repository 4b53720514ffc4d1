package rank

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// taintPenalty is more than plugins' scores can make up for.
const taintPenalty = 1e10

// refusedTotal is the total of a node that a plugin has refused.
var refusedTotal = math.Inf(-1)

// A Ranking holds every node's verdict for one pod, until the next Sync or Rank.
type Ranking struct {
	r *Ranker
	q *Query
	// parts are those that answered, the device plugin or its stand-in first.
	parts   []part
	cohorts []cohort
}

// Rank answers for all nodes.
func (r *Ranker) Rank(q *Query) (Ranking, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = Ranking{}
	if err := r.refresh(q); err != nil {
		return Ranking{}, err
	}
	if mix := r.arrivals.due(); mix != nil {
		r.mix = mix
		for _, s := range r.scorers {
			s.SetMix(mix)
		}
	}
	ranking := Ranking{r: r, q: q, cohorts: r.cohorts.list}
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
		if p.Manifest.Uncacheable || len(q.ids) > 0 {
			ranking.cohorts = r.singly()
		}
		ranking.parts = append(ranking.parts, p)
	}
	r.accepted = r.accepted[:0]
	for c := range ranking.cohorts {
		first := ranking.cohorts[c].first
		if total := ranking.total(ranking.parts, int(first), ranking.cohorts[c].discouraged); total > refusedTotal {
			r.accepted = append(r.accepted, candidate{total: total, position: first, cohort: int32(c)})
		}
	}
	r.recent = append(r.recent[max(0, len(r.recent)-warmPods+1):], q.Pod)
	r.latest = ranking
	return ranking, nil
}

// total adds up some parts' answers for the node at a position.
func (k Ranking) total(parts []part, i int, discouraged bool) (total float64) {
	for p := range parts {
		if total = parts[p].add(total, i); total == refusedTotal {
			return total
		}
	}
	if !discouraged {
		return total
	}
	for _, taint := range discouraging(k.r.nodes[i]) {
		if !corev1helpers.TolerationsTolerateTaint(klog.Background(), k.q.Pod.Object().Spec.Tolerations, taint, true) {
			total -= taintPenalty
		}
	}
	return total
}

// totals is total for every node.
func (k Ranking) totals(parts []part) []float64 {
	totals := make([]float64, k.Len())
	for i := range totals {
		totals[i] = k.total(parts, i, true)
	}
	return totals
}

func (s *scorer) add(total float64, i int) float64 {
	a := &s.answers[s.answerOf[i]]
	if a.reason != 0 {
		return refusedTotal
	}
	return total + s.Weight*float64(a.score)
}

func discouraging(node *ledger.Node) (taints []*corev1.Taint) {
	for i := range node.Object.Spec.Taints {
		if taint := &node.Object.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule {
			taints = append(taints, taint)
		}
	}
	return taints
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

// Len counts all nodes.
func (k Ranking) Len() int { return len(k.r.nodes) }

// Reasons counts the refused nodes by reason.
func (k Ranking) Reasons() map[string]int {
	k.r.mu.Lock()
	defer k.r.mu.Unlock()
	k.askReasons()
	counts := make([][]int, len(k.parts))
	for p, s := range k.parts {
		counts[p] = make([]int, len(s.reasons))
	}
	for c := range k.cohorts {
		p, reason := k.refuser(int(k.cohorts[c].first))
		counts[p][reason] += len(k.cohorts[c].members)
	}
	reasons := map[string]int{}
	for p, s := range k.parts {
		for reason, count := range counts[p] {
			if reason != 0 && count > 0 {
				reasons[s.reasons[reason]] += count
			}
		}
	}
	return reasons
}

func (k Ranking) askReasons() {
	if len(k.r.scorers) > 0 {
		_ = k.parts[0].askReasons(k.parts[0].question) // A fault has been logged, and the host's reason stands.
	}
}

// Refused returns the names of the refused nodes by reason, in order.
func (k Ranking) Refused() map[string][]string {
	k.r.mu.Lock()
	defer k.r.mu.Unlock()
	k.askReasons()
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
		for c := 0; s.Manifest.PlacedPods && c < len(k.cohorts); c++ {
			if first, reason := k.refuser(int(k.cohorts[c].first)); first == p && reason > unasked {
				return true
			}
		}
	}
	return false
}
