package affinity

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// A Profile is what a scheduler's profile makes of pods' rules.
type Profile struct {
	// Filters names upstream's that are enabled. Weights has those of its scores, and Own that of the Wasm plugins' sum.
	Filters sets.Set[string]
	Weights map[string]int64
	Own     int64
	// These are InterPodAffinity's arguments.
	RequiredWeight int64
	IgnoresOthers  bool
}

// Rules are what one pod asks of its node, and what placed pods ask of it. They hold until the cluster changes.
type Rules struct {
	x       *Index
	profile *Profile
	pod     *corev1.Pod
	nodes   int

	near, apart []fwk.AffinityTerm
	hard, soft  []constraint
	// wishes are its own preferred terms, and othersWishes the terms of others that add to its scores.
	wishes       []term
	othersWishes []*heldTerm
	preferred    *nodeaffinity.PreferredSchedulingTerms
	images       []tally
	imageCount   int64

	// excluded has a 1 for each node that a required rule between pods forbids. It is nil if there is no such rule.
	excluded []int64
	fitting  []fit
}

// Read fails for a pod with a malformed selector.
func (x *Index) Read(pod *corev1.Pod, profile *Profile) (*Rules, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reads++
	x.lent = 0
	r := &Rules{x: x, profile: profile, pod: pod, nodes: len(x.ranked())}
	if err := cmp.Or(r.readAffinity(), r.readConstraints()); err != nil {
		return nil, err
	}
	r.images, r.imageCount = x.imagesOf(pod)
	var shunning []*heldTerm
	for _, t := range x.termsOn(pod) {
		if t.required && t.weight < 0 {
			shunning = append(shunning, t)
		} else if (!t.required || profile.RequiredWeight > 0) && (!profile.IgnoresOthers || len(r.wishes) > 0) {
			r.othersWishes = append(r.othersWishes, t)
		}
	}
	if !profile.Filters.Has(names.InterPodAffinity) {
		r.near, r.apart, shunning = nil, nil, nil
	}
	if !profile.Filters.Has(names.PodTopologySpread) {
		r.hard = nil
	}
	if profile.Weights[names.InterPodAffinity] == 0 {
		r.othersWishes = nil
	}
	if profile.Weights[names.ImageLocality] == 0 {
		r.images = nil
	}
	if r.HasRequired() || len(shunning) > 0 {
		r.exclude(shunning)
	}
	return r, nil
}

func (r *Rules) readAffinity() error {
	terms, err := readTerms(r.pod)
	for _, t := range terms {
		r.x.resolve(&t.AffinityTerm)
		switch {
		case !t.required:
			r.wishes = append(r.wishes, t)
		case t.weight > 0:
			r.near = append(r.near, t.AffinityTerm)
		default:
			r.apart = append(r.apart, t.AffinityTerm)
		}
	}
	if a := r.pod.Spec.Affinity; err == nil && a != nil && a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
		r.preferred, err = nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return err
}

func (r *Rules) readConstraints() error {
	for i := range r.pod.Spec.TopologySpreadConstraints {
		c, err := readConstraint(r.pod, &r.pod.Spec.TopologySpreadConstraints[i])
		switch {
		case err != nil:
			return err
		case c.WhenUnsatisfiable == corev1.ScheduleAnyway:
			r.soft = append(r.soft, c)
		default:
			r.hard = append(r.hard, c)
		}
	}
	return nil
}

// HasRequired reports whether the pod has a required rule of its own on other pods.
func (r *Rules) HasRequired() bool { return len(r.near)+len(r.apart)+len(r.hard) > 0 }

// Weighs reports whether preferences have a say beside the Wasm plugins' scores.
func (r *Rules) Weighs() bool {
	return len(r.soft)+len(r.wishes)+len(r.othersWishes) > 0 || r.preferred != nil
}

// Indifferent reports whether the plugins' best node is also the rules', if its labels and taints admit the pod.
func (r *Rules) Indifferent() bool { return r.excluded == nil && !r.Weighs() && len(r.images) == 0 }

// Forbids reports whether a required rule between pods keeps the pod from a node.
func (r *Rules) Forbids(name string) bool {
	if r.excluded == nil {
		return false
	}
	r.x.mu.Lock()
	defer r.x.mu.Unlock()
	n := r.x.nodes[name]
	return n == nil || n.position < 0 || r.excluded[n.position] != 0
}

func (r *Rules) fits() []fit {
	if r.fitting == nil {
		r.fitting = r.x.fitsFor(r.pod, r.preferred)
	}
	return r.fitting
}

func (r *Rules) exclude(shunning []*heldTerm) {
	r.excluded = r.x.take(r.nodes)
	for _, t := range shunning {
		r.excludeBeside(t.TopologyKey, t.holders)
	}
	for _, t := range r.apart {
		r.excludeBeside(t.TopologyKey, r.x.selected(false, t).pods)
	}
	if len(r.near) > 0 {
		r.excludeAlone()
	}
	if len(r.hard) > 0 {
		r.excludeSkewed()
	}
}

// excludeBeside excludes the domains that have some of the pods.
func (r *Rules) excludeBeside(key string, pods tally) {
	defer r.x.mark()()
	t := r.x.topology(key)
	sums := r.x.sums(t, pods, nil)
	for i, domain := range t.of {
		if domain >= 0 && sums[domain] > 0 {
			r.excluded[i] = 1
		}
	}
}

// excludeAlone excludes the domains without a pod that all terms of affinity select. The first of such pods may go to any.
func (r *Rules) excludeAlone() {
	defer r.x.mark()()
	peers := r.x.selected(false, r.near...)
	first, topologies, sums := peers.matches(r.pod), make([]*topology, len(r.near)), make([][]int64, len(r.near))
	for k, t := range r.near {
		topologies[k] = r.x.topology(t.TopologyKey)
		sums[k] = r.x.sums(topologies[k], peers.pods, nil)
		first = first && !slices.ContainsFunc(sums[k], func(pods int64) bool { return pods > 0 })
	}
	for k, t := range topologies {
		for i, domain := range t.of {
			if domain < 0 || !first && sums[k][domain] == 0 {
				r.excluded[i] = 1
			}
		}
	}
}
