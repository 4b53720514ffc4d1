package audit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A peerRule is a required rule that selects, by labels alone, pods of its namespace that include its own.
type peerRule struct {
	kind, namespace, selector, key string
	maxSkew                        int32
}

func peerRules(pod *corev1.Pod) (rules []peerRule) {
	add := func(kind string, selector *metav1.LabelSelector, key string, maxSkew int32) {
		if selector == nil || len(selector.MatchExpressions) > 0 {
			return
		}
		for label, value := range selector.MatchLabels {
			if pod.Labels[label] != value {
				return
			}
		}
		rules = append(rules, peerRule{kind, pod.Namespace, metav1.FormatLabelSelector(selector), key, maxSkew})
	}
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			add("spread", c.LabelSelector, c.TopologyKey, c.MaxSkew)
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			add("affinity", term.LabelSelector, term.TopologyKey, 0)
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			add("anti-affinity", term.LabelSelector, term.TopologyKey, 0)
		}
	}
	return rules
}

// peers counts the pods with one rule by the value of its node label.
type peers struct {
	adopted, placed map[string]int
	// thinned is set once one has ended.
	thinned bool
}

func (a *Auditor) notePeers(pod *corev1.Pod, n *node) (joined []*peers) {
	for _, rule := range peerRules(pod) {
		p := a.peers[rule]
		if p == nil {
			p = &peers{adopted: map[string]int{}, placed: map[string]int{}}
			a.peers[rule] = p
		}
		value, labelled := n.labels[rule.key]
		switch {
		case labelled && a.adopting:
			p.adopted[value]++
		case labelled:
			p.placed[value]++
		case !a.adopting && rule.kind != "anti-affinity":
			a.report("pod %s has a rule on %s, which its node lacks", pod.Name, rule.key)
		}
		joined = append(joined, p)
	}
	return joined
}

// CheckPeers is for the end of a run in which each rule's peers all have that rule, and may use every node. Bindings land in any
// order, so it judges only how they have come to lie, and only if none has ended.
func (a *Auditor) CheckPeers() {
	var found []string
	for rule, p := range a.peers {
		if p.thinned {
			continue
		}
		least := len(a.placed)
		for _, n := range a.nodes {
			if value, labelled := n.labels[rule.key]; labelled && rule.kind == "spread" {
				least = min(least, p.adopted[value]+p.placed[value])
			}
		}
		for value := range p.placed {
			pods := p.adopted[value] + p.placed[value]
			if rule.kind == "spread" && pods-least > int(rule.maxSkew) || rule.kind == "anti-affinity" && pods > 1 ||
				rule.kind == "affinity" && p.adopted[value] == 0 && len(p.adopted)+len(p.placed) > 1 {
				found = append(found, fmt.Sprintf("%d pods with %s are on %s=%s, against their %s", pods, rule.selector, rule.key, value, rule.kind))
			}
		}
	}
	slices.Sort(found)
	a.Violations = append(a.Violations, found...)
}
