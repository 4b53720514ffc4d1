package affinity

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// mostColumns bounds the topologies that are kept, and the lists of fits.
const mostColumns = 64

// A topology numbers the values of a node label, which are its domains.
type topology struct {
	// of is by position, and -1 for a node without the label.
	of      []int32
	domains int
}

func (x *Index) topology(key string) *topology {
	nodes := x.arranged()
	if t := x.topologies[key]; t != nil {
		return t
	}
	t, numbers := &topology{of: make([]int32, len(nodes))}, map[string]int32{}
	for i, node := range nodes {
		value, labelled := node.Labels[key]
		number, known := numbers[value]
		if !labelled {
			number = -1
		} else if !known {
			number = int32(len(numbers))
			numbers[value] = number
		}
		t.of[i] = number
	}
	if len(x.topologies) >= mostColumns {
		clear(x.topologies)
	}
	t.domains, x.topologies[key] = len(numbers), t
	return t
}

// sums adds up a tally by domain, over the nodes that counts, unless it is nil, accepts.
func (x *Index) sums(t *topology, pods tally, counts func(position int) bool) []int64 {
	sums := x.take(t.domains)
	for n, count := range pods {
		if i := n.position; i >= 0 && t.of[i] >= 0 && (counts == nil || counts(i)) {
			sums[t.of[i]] += count
		}
	}
	return sums
}

// A fit is what a node's own labels and taints mean for a pod.
type fit struct {
	preferred int32
	// discouraging counts the PreferNoSchedule taints that the pod does not tolerate.
	discouraging                 int16
	matches, tolerated, cordoned bool
}

// fitsFor returns one for each position.
func (x *Index) fitsFor(pod *corev1.Pod, preferred *nodeaffinity.PreferredSchedulingTerms) []fit {
	nodes, spec := x.arranged(), corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: a.NodeAffinity}
	}
	key, _ := spec.Marshal() // It has no field that can fail to encode.
	if fits, known := x.fits[string(key)]; known {
		return fits
	}
	tolerates := func(taint corev1.Taint) bool {
		return corev1helpers.TolerationsTolerateTaint(klog.Background(), spec.Tolerations, &taint, true)
	}
	fits, admits := make([]fit, len(nodes)), ledger.Admits(pod)
	mindsCordon := !tolerates(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	for i, node := range nodes {
		f := &fits[i]
		f.matches, f.tolerated = admits(node)
		f.cordoned = mindsCordon && node.Spec.Unschedulable
		if preferred != nil {
			f.preferred = int32(preferred.Score(node))
		}
		for _, taint := range node.Spec.Taints {
			if taint.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(taint) {
				f.discouraging++
			}
		}
	}
	if len(x.fits) == mostColumns {
		clear(x.fits)
	}
	x.fits[string(key)] = fits
	return fits
}

// scratch lends one pod's Rules their lists of numbers, which would be most of what a pod allocates.
type scratch struct {
	lists      [][]int64
	lent       int
	candidates []int32
}

// take returns zeros.
func (s *scratch) take(length int) []int64 {
	if s.lent == len(s.lists) {
		s.lists = append(s.lists, nil)
	}
	list := slices.Grow(s.lists[s.lent][:0], length)[:length]
	clear(list)
	s.lists[s.lent] = list
	s.lent++
	return list
}

// mark returns what gives back all that is taken from now on.
func (s *scratch) mark() (release func()) {
	lent := s.lent
	return func() { s.lent = lent }
}
