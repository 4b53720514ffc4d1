package affinity

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"
)

// A constraint is one of a pod's on topology spread.
type constraint struct {
	*corev1.TopologySpreadConstraint
	selector labels.Selector
}

func readConstraint(pod *corev1.Pod, c *corev1.TopologySpreadConstraint) (constraint, error) {
	selector, err := metav1.LabelSelectorAsSelector(c.LabelSelector)
	if err != nil {
		return constraint{}, err
	}
	for _, key := range c.MatchLabelKeys {
		if value, labelled := pod.Labels[key]; labelled {
			same, _ := labels.SelectorFromSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	return constraint{c, selector}, nil
}

// A spread is a constraint with the cluster's counts.
type spread struct {
	constraint
	*topology
	// counts reports whether a node takes part, and peers are the pods that the constraint selects.
	counts func(position int) bool
	peers  tally
}

// spreads also returns a 1 for each node that lacks one of the constraints' labels.
func (r *Rules) spreads(constraints []constraint) (spreads []spread, unlabelled []int64) {
	fits, unlabelled := r.fits(), r.x.take(r.nodes)
	for _, c := range constraints {
		s := spread{constraint: c, topology: r.x.topology(c.TopologyKey)}
		for i, domain := range s.of {
			if domain < 0 {
				unlabelled[i] = 1
			}
		}
		byLabels := ptr.Deref(c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
		byTaints := ptr.Deref(c.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
		s.counts = func(i int) bool {
			return unlabelled[i] == 0 && (fits[i].matches || !byLabels) && (fits[i].tolerated || !byTaints)
		}
		// An empty selector counts no pod here.
		if !c.selector.Empty() {
			s.peers = r.x.selected(true, fwk.AffinityTerm{Namespaces: sets.New(r.pod.Namespace), Selector: c.selector, NamespaceSelector: labels.Nothing()}).pods
		}
		spreads = append(spreads, s)
	}
	return spreads, unlabelled
}

// excludeSkewed applies the constraints with DoNotSchedule.
func (r *Rules) excludeSkewed() {
	spreads, _ := r.spreads(r.hard)
	for _, s := range spreads {
		release := r.x.mark()
		sums, present := r.x.sums(s.topology, s.peers, s.counts), r.x.take(s.domains)
		least, domains := int64(math.MaxInt32), int32(0)
		for i, domain := range s.of {
			if domain >= 0 && present[domain] == 0 && s.counts(i) {
				present[domain], least, domains = 1, min(least, sums[domain]), domains+1
			}
		}
		if domains < ptr.Deref(s.MinDomains, 1) {
			least = 0
		}
		most := least + int64(s.MaxSkew)
		if s.selector.Matches(labels.Set(r.pod.Labels)) {
			most--
		}
		for i, domain := range s.of {
			if domain < 0 || sums[domain] > most {
				r.excluded[i] = 1
			}
		}
		release()
	}
}

// crowding returns how crowded with its peers each candidate is to the pod, by its constraints with ScheduleAnyway. It is
// unscored for one that lacks a label.
func (r *Rules) crowding(candidates []int32) []int64 {
	spreads, unlabelled := r.spreads(r.soft)
	type weighed struct {
		of           []int32
		sums         []int64
		weight, base float64
	}
	parts := make([]weighed, len(spreads))
	for k, s := range spreads {
		// Each node is a host of its own, whatever its label says, and counts its pods even if it takes no part.
		if s.TopologyKey == corev1.LabelHostname {
			s.topology, s.counts = r.x.hosts(), nil
		}
		present, domains := r.x.take(s.domains), 0
		for _, i := range candidates {
			if unlabelled[i] == 0 && present[s.of[i]] == 0 {
				present[s.of[i]], domains = 1, domains+1
			}
		}
		parts[k] = weighed{s.of, r.x.sums(s.topology, s.peers, s.counts), math.Log(float64(domains + 2)), float64(s.MaxSkew - 1)}
	}
	crowding := r.x.take(r.nodes)
	for _, i := range candidates {
		if crowding[i] = unscored; unlabelled[i] != 0 {
			continue
		}
		sum := 0.0
		for k := range parts {
			p := &parts[k]
			sum += float64(p.sums[p.of[i]])*p.weight + p.base
		}
		crowding[i] = int64(sum + 0.5)
	}
	return crowding
}

// hosts has a domain for each node.
func (x *Index) hosts() *topology {
	const key = "/" // No label has it.
	if nodes := len(x.arranged()); x.topologies[key] == nil {
		t := &topology{of: make([]int32, nodes), domains: nodes}
		for i := range t.of {
			t.of[i] = int32(i)
		}
		x.topologies[key] = t
	}
	return x.topologies[key]
}

func spreadScore(crowding, low, high int64) int64 {
	return fwk.MaxScore * (cmp.Or(high, 1) + low - crowding) / cmp.Or(high, 1)
}
