package affinity

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// mostSelections are kept up to date. Another costs a pass over the pods of its namespaces.
const mostSelections = 256

// A term is one of a pod's affinity or anti-affinity to others.
type term struct {
	fwk.AffinityTerm
	// weight is below 0 for anti-affinity, and is 1 or -1 if the term is required.
	weight   int64
	required bool
}

// readTerms leaves out a list with a malformed term, as kube-scheduler does for a pod that has a node.
func readTerms(pod *corev1.Pod) (terms []term, err error) {
	read := func(from corev1.PodAffinity, sign int64) {
		required, bad := fwk.GetAffinityTerms(pod, from.RequiredDuringSchedulingIgnoredDuringExecution)
		for _, t := range required {
			terms = append(terms, term{t, sign, true})
		}
		preferred, alsoBad := fwk.GetWeightedAffinityTerms(pod, from.PreferredDuringSchedulingIgnoredDuringExecution)
		for _, t := range preferred {
			terms = append(terms, term{t.AffinityTerm, sign * int64(t.Weight), false})
		}
		err = errors.Join(err, bad, alsoBad)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		read(*a.PodAffinity, 1)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		read(corev1.PodAffinity(*a.PodAntiAffinity), -1)
	}
	return terms, err
}

// appendKey is equal for terms that select the same pods. Selectors of all and of nothing print alike.
func appendKey(key []byte, t *fwk.AffinityTerm) []byte {
	return fmt.Appendf(key, "%q%q%t%q%t", sets.List(t.Namespaces), t.Selector, t.Selector.Empty(), t.NamespaceSelector, t.NamespaceSelector.Empty())
}

// A heldTerm is one that pods with a node have.
type heldTerm struct {
	term
	key     string
	holders tally
}

func (x *Index) termsOf(pod *corev1.Pod) (held []*heldTerm) {
	terms, _ := readTerms(pod)
	for _, t := range terms {
		key := string(appendKey(fmt.Appendf(nil, "%q%d%t", t.TopologyKey, t.weight, t.required), &t.AffinityTerm))
		if x.terms[key] == nil {
			x.terms[key] = &heldTerm{term: t, key: key, holders: tally{}}
		}
		held = append(held, x.terms[key])
	}
	return held
}

// termsOn returns the held terms that select a pod.
func (x *Index) termsOn(pod *corev1.Pod) (terms []*heldTerm) {
	if len(x.terms) == 0 {
		return nil
	}
	ofNamespace := x.namespaceLabels(pod)
	for _, t := range x.terms {
		if t.Matches(pod, ofNamespace) {
			terms = append(terms, t)
		}
	}
	return terms
}

func (x *Index) namespaceLabels(pod *corev1.Pod) labels.Set {
	if namespace, unknown := x.namespaces.Get(pod.Namespace); unknown == nil {
		return namespace.Labels
	}
	return nil
}

// Shuns reports whether a pod's required anti-affinity keeps another off its node. It is safe for concurrent use.
func (x *Index) Shuns(pod, other *corev1.Pod, node *corev1.Node) bool {
	terms, _ := fwk.GetAffinityTerms(pod, fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) // Malformed ones shun nobody.
	return slices.ContainsFunc(terms, func(t fwk.AffinityTerm) bool {
		_, labelled := node.Labels[t.TopologyKey]
		return labelled && t.Matches(other, x.namespaceLabels(other))
	})
}

// resolve names the namespaces that a waiting pod's term selects by their labels.
func (x *Index) resolve(t *fwk.AffinityTerm) {
	if t.NamespaceSelector.Empty() || labels.MatchesNothing(t.NamespaceSelector) {
		return
	}
	selected, _ := x.namespaces.List(t.NamespaceSelector) // A cache's List does not fail.
	for _, namespace := range selected {
		t.Namespaces.Insert(namespace.Name)
	}
	t.NamespaceSelector = labels.Nothing()
}

// A selection counts the pods that all of some resolved terms select.
type selection struct {
	terms []fwk.AffinityTerm
	// staying leaves out the pods that are terminating.
	staying bool
	pods    tally
	lastUse uint64
}

func (s *selection) matches(pod *corev1.Pod) bool {
	for i := range s.terms {
		if !s.terms[i].Matches(pod, nil) {
			return false
		}
	}
	return !s.staying || pod.DeletionTimestamp == nil
}

func (x *Index) selected(staying bool, terms ...fwk.AffinityTerm) *selection {
	key := fmt.Append(nil, staying)
	for i := range terms {
		key = appendKey(key, &terms[i])
	}
	s := x.selections[string(key)]
	if s == nil {
		s = &selection{terms: terms, staying: staying, pods: tally{}}
		for namespace, pods := range x.pods {
			if !terms[0].Namespaces.Has(namespace) && !terms[0].NamespaceSelector.Empty() {
				continue
			}
			for _, p := range pods {
				if s.matches(p.pod) {
					s.pods[p.node]++
				}
			}
		}
		if len(x.selections) == mostSelections {
			delete(x.selections, slices.MinFunc(slices.Collect(maps.Keys(x.selections)), func(a, b string) int {
				return cmp.Compare(x.selections[a].lastUse, x.selections[b].lastUse)
			}))
		}
		x.selections[string(key)] = s
	}
	s.lastUse = x.reads
	return s
}
