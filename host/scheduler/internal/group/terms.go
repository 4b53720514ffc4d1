package group

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// sources are the labels that name a PodGroup, in order of precedence.
var sources = []struct{ label, apiGroup string }{
	{podgroup.Label, "scheduling.x-k8s.io"},
	{podgroup.LegacyLabel, "scheduling.sigs.k8s.io"},
}

// Resources returns the kinds of PodGroup.
func Resources() (resources []schema.GroupVersionResource) {
	for _, source := range sources {
		resources = append(resources, schema.GroupVersionResource{Group: source.apiGroup, Version: "v1alpha1", Resource: "podgroups"})
	}
	return resources
}

// A Key names a group. Its APIGroup is "" unless a label does.
type Key struct{ APIGroup, Namespace, Name string }

func (k Key) String() string { return fmt.Sprintf("%s/%.120s", k.Namespace, k.Name) }

// KeyOf returns the group that a pod names.
func KeyOf(pod *corev1.Pod) (k Key, grouped bool) {
	for _, source := range sources {
		if name := pod.Labels[source.label]; name != "" {
			return Key{source.apiGroup, pod.Namespace, name}, true
		}
	}
	name := pod.Annotations[podgroup.NameKey]
	if prefix, label := podgroup.SplitName(name); pod.Labels[label] != "" {
		name = prefix + pod.Labels[label]
	}
	return Key{"", pod.Namespace, name}, name != ""
}

// terms are what a group asks for. A size of 0 has not been stated.
type terms struct {
	size     int
	topology string
}

func topologyOf(annotations map[string]string) (string, error) {
	label := annotations[podgroup.TopologyKey]
	if label != "" && len(validation.IsQualifiedName(label)) > 0 {
		return "", fmt.Errorf("annotation %s is %.80q; write the key of a node label", podgroup.TopologyKey, label)
	}
	return label, nil
}

// Malformed returns what is wrong with the annotations by which a pod joins a group, or nil.
func Malformed(pod *corev1.Pod) error {
	k, grouped := KeyOf(pod)
	if _, err := stated(k, pod); grouped && err != nil {
		return fmt.Errorf("group %s: %w", k, err)
	}
	return nil
}

// stated reads a pod's own annotations.
func stated(k Key, pod *corev1.Pod) (t terms, err error) {
	if _, label := podgroup.SplitName(pod.Annotations[podgroup.NameKey]); k.APIGroup == "" && label != "" && pod.Labels[label] == "" {
		return t, fmt.Errorf("annotation %s needs the label %.80q; give the pod that label, or the group a plain name", podgroup.NameKey, label)
	}
	if text, given := pod.Annotations[podgroup.MinKey]; given || k.APIGroup == "" {
		if t.size, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || t.size < 1 || t.size > podgroup.MaxSize {
			return t, fmt.Errorf("annotation %s is %.40q; write a number of pods, 1 to %d", podgroup.MinKey, text, podgroup.MaxSize)
		}
	}
	t.topology, err = topologyOf(pod.Annotations)
	return t, err
}

// termsOf puts a PodGroup's word before a pod's.
func (s *Groups) termsOf(k Key, pod *corev1.Pod) (terms, error) {
	t, err := stated(k, pod)
	object, exists := s.podGroups[k]
	switch {
	case err != nil:
	case exists && object.problem != "":
		err = fmt.Errorf("in its PodGroup, %s", object.problem)
	case exists:
		t = terms{object.size, cmp.Or(object.topology, t.topology)}
	case t.size == 0:
		err = fmt.Errorf("there is no PodGroup of that name in %s; create it, or annotate the pods with %s", k.APIGroup, podgroup.MinKey)
	}
	return t, err
}

type podGroup struct {
	terms
	problem string
}

// A PodGroup has the fields that Inlay reads.
type PodGroup struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinMember int64 `json:"minMember"`
	} `json:"spec"`
}

func (o *PodGroup) read(malformed error) podGroup {
	topology, err := topologyOf(o.Annotations)
	switch size := o.Spec.MinMember; {
	case malformed != nil:
		err = fmt.Errorf("spec.minMember cannot be read: %w", malformed)
	case size < 1 || size > podgroup.MaxSize:
		err = fmt.Errorf("spec.minMember is %d; write 1 to %d", size, podgroup.MaxSize)
	}
	if err != nil {
		return podGroup{problem: err.Error()}
	}
	return podGroup{terms: terms{int(o.Spec.MinMember), topology}}
}

// SetPodGroup takes nil for one that is gone. It returns the group whose terms have changed, or nil.
func (s *Groups) SetPodGroup(k Key, object *PodGroup, malformed error) *Group {
	old := s.podGroups[k]
	delete(s.podGroups, k)
	if object != nil {
		s.podGroups[k] = object.read(malformed)
	}
	if g := s.groups[k]; g != nil && s.podGroups[k] != old {
		s.readTerms(g)
		return g
	}
	return nil
}

// readTerms gives a group the strictest terms that any member states.
func (s *Groups) readTerms(g *Group) {
	g.terms, g.problem = terms{}, nil
	for _, m := range g.members(g.waiting, g.placed) {
		s.addTerms(g, m.pod)
	}
}

func (s *Groups) addTerms(g *Group, pod *corev1.Pod) {
	t, err := s.termsOf(g.Key, pod)
	if err != nil {
		g.problem = err
		return
	}
	g.size, g.topology = max(g.size, t.size), cmp.Or(g.topology, t.topology)
}
