package affinity

import (
	"math"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// unscored is the raw value of a node that gets no points.
const unscored = math.MinInt64

// Choose is given the Wasm plugins' total for each node, or minus infinity for one that is out. It returns the position of the
// best node that the rules allow, or nothing.
//
// With preferences, each score is stretched between its lowest and its highest node, so the choice holds only if those could take
// the pod too. Their positions follow the best.
func (r *Rules) Choose(totals []float64) (positions []int) {
	r.x.mu.Lock()
	defer r.x.mu.Unlock()
	defer r.x.mark()()
	candidates := r.candidates(totals)
	if len(candidates) == 0 {
		return nil
	}
	w := weighing{candidates: candidates, points: r.x.take(r.nodes), positions: []int{0}}
	if r.Weighs() {
		r.weigh(&w, totals)
	} else {
		for _, i := range candidates {
			w.points[i] = -int64(r.fitting[i].discouraging)
		}
	}
	bytes, best := r.imageBytes(false), candidates[0]
	for _, i := range candidates {
		if w.points[i] > w.points[best] ||
			w.points[i] == w.points[best] && (totals[i] > totals[best] || totals[i] == totals[best] && bytes[i] > bytes[best]) {
			best = i
		}
	}
	w.positions[0] = int(best)
	return w.positions
}

func (r *Rules) candidates(totals []float64) []int32 {
	filters := r.profile.Filters
	byLabels, byTaints, byCordon := filters.Has(names.NodeAffinity), filters.Has(names.TaintToleration), filters.Has(names.NodeUnschedulable)
	candidates := r.x.candidates[:0]
	for i, f := range r.fits() {
		if totals[i] >= -math.MaxFloat64 && (f.matches || !byLabels) && (f.tolerated || !byTaints) && (!f.cordoned || !byCordon) &&
			(r.excluded == nil || r.excluded[i] == 0) {
			candidates = append(candidates, int32(i))
		}
	}
	r.x.candidates = candidates
	return candidates
}

// A weighing adds up the candidates' points as kube-scheduler does, rounding included.
type weighing struct {
	candidates []int32
	points     []int64
	positions  []int
}

// add scales raw values, which are by position, to points. A score that is the same for all cannot change the choice.
func (w *weighing) add(weight int64, raw []int64, scale func(raw, low, high int64) int64) {
	low, high, lowest, highest, some := int64(math.MaxInt64), int64(math.MinInt64), int32(-1), int32(-1), false
	for _, i := range w.candidates {
		value := raw[i]
		if value == unscored {
			some = true
			continue
		}
		if value < low {
			low, lowest = value, i
		}
		if value > high {
			high, highest = value, i
		}
	}
	if weight == 0 || lowest < 0 || low == high && !some {
		return
	}
	w.positions = append(w.positions, int(lowest), int(highest))
	// Neighbours mostly have the same value, and dividing is slow.
	last, points := int64(unscored), int64(0)
	for _, i := range w.candidates {
		if raw[i] == unscored {
			continue
		}
		if raw[i] != last {
			last, points = raw[i], weight*scale(raw[i], low, high)
		}
		w.points[i] += points
	}
}

func (r *Rules) weigh(w *weighing, totals []float64) {
	weights, fits, raw := r.profile.Weights, r.fits(), r.x.take(r.nodes)
	discouraged := false
	for _, i := range w.candidates {
		raw[i], discouraged = Thousandths(totals[i]), discouraged || fits[i].discouraging > 0
	}
	w.add(r.profile.Own, raw, Stretch)
	if discouraged {
		for _, i := range w.candidates {
			raw[i] = int64(fits[i].discouraging)
		}
		w.add(weights[names.TaintToleration], raw, func(taints, _, high int64) int64 { return fwk.MaxScore - fwk.MaxScore*taints/high })
	}
	if r.preferred != nil {
		for _, i := range w.candidates {
			raw[i] = int64(fits[i].preferred)
		}
		w.add(weights[names.NodeAffinity], raw, func(sum, _, high int64) int64 { return fwk.MaxScore * sum / high })
	}
	if len(r.soft) > 0 {
		w.add(weights[names.PodTopologySpread], r.crowding(w.candidates), spreadScore)
	}
	if len(r.wishes)+len(r.othersWishes) > 0 {
		w.add(weights[names.InterPodAffinity], r.attraction(), func(sum, low, high int64) int64 {
			return int64(float64(fwk.MaxScore) * (float64(sum-low) / float64(high-low)))
		})
	}
	if len(r.images) > 0 {
		w.add(weights[names.ImageLocality], r.imageBytes(true), r.imageScore)
	}
}

// Thousandths is the Wasm plugins' total as a raw score.
func Thousandths(total float64) int64 { return int64(total * 1000) }

// Stretch scales a raw score over the framework's range.
func Stretch(raw, low, high int64) int64 { return (raw - low) * fwk.MaxScore / max(high-low, 1) }

// attraction returns, for each node, the weights of the terms between the pod and those in the node's domains.
func (r *Rules) attraction() []int64 {
	attraction := r.x.take(r.nodes)
	add := func(t *term, pods tally) {
		defer r.x.mark()()
		weight, topology := t.weight, r.x.topology(t.TopologyKey)
		if t.required {
			weight = r.profile.RequiredWeight
		}
		sums := r.x.sums(topology, pods, nil)
		for i, domain := range topology.of {
			if domain >= 0 {
				attraction[i] += weight * sums[domain]
			}
		}
	}
	for i := range r.wishes {
		add(&r.wishes[i], r.x.selected(false, r.wishes[i].AffinityTerm).pods)
	}
	for _, t := range r.othersWishes {
		add(&t.term, t.holders)
	}
	return attraction
}
