package gang

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/internal/podgroup"
)

// sources are the labels that name a PodGroup, in order of precedence.
var sources = []struct{ label, apiGroup string }{
	{podgroup.Label, "scheduling.x-k8s.io"},
	{podgroup.LegacyLabel, "scheduling.sigs.k8s.io"},
}

// A key names a group. Its apiGroup is "" unless a label does.
type key struct{ apiGroup, namespace, name string }

func (k key) String() string { return fmt.Sprintf("%s/%.120s", k.namespace, k.name) }

func (s *Groups) keyOf(pod *corev1.Pod) (k key, grouped bool) {
	if pod == nil || s.native && pod.Spec.SchedulingGroup != nil {
		return k, false
	}
	for _, source := range sources {
		if name := pod.Labels[source.label]; name != "" {
			return key{source.apiGroup, pod.Namespace, name}, true
		}
	}
	name := pod.Annotations[podgroup.NameKey]
	if prefix, label := podgroup.SplitName(name); pod.Labels[label] != "" {
		name = prefix + pod.Labels[label]
	}
	return key{"", pod.Namespace, name}, name != ""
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

// stated reads a pod's own annotations.
func stated(k key, pod *corev1.Pod) (t terms, err error) {
	if _, label := podgroup.SplitName(pod.Annotations[podgroup.NameKey]); k.apiGroup == "" && label != "" && pod.Labels[label] == "" {
		return t, fmt.Errorf("annotation %s needs the label %.80q; give the pod that label, or the group a plain name", podgroup.NameKey, label)
	}
	if text, given := pod.Annotations[podgroup.MinKey]; given || k.apiGroup == "" {
		if t.size, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || t.size < 1 || t.size > podgroup.MaxSize {
			return t, fmt.Errorf("annotation %s is %.40q; write a number of pods, 1 to %d", podgroup.MinKey, text, podgroup.MaxSize)
		}
	}
	t.topology, err = topologyOf(pod.Annotations)
	return t, err
}

// termsOf puts a PodGroup's word before a pod's.
func (s *Groups) termsOf(k key, pod *corev1.Pod) (terms, error) {
	t, err := stated(k, pod)
	object, exists := s.podGroups[k]
	switch {
	case err != nil:
	case exists && object.problem != "":
		err = fmt.Errorf("in its PodGroup, %s", object.problem)
	case exists:
		t = terms{object.size, cmp.Or(object.topology, t.topology)}
	case t.size == 0:
		err = fmt.Errorf("there is no PodGroup of that name in %s; create it, or annotate the pods with %s", k.apiGroup, podgroup.MinKey)
	}
	return t, err
}

type podGroup struct {
	terms
	problem string
}

type podGroupObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinMember int64 `json:"minMember"`
	} `json:"spec"`
}

func (o *podGroupObject) read(malformed error) podGroup {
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

// Follow reads the PodGroups until ctx ends.
func (s *Groups) Follow(ctx context.Context, client custom.Client) (synced []cache.InformerSynced) {
	for _, source := range sources {
		resource := schema.GroupVersionResource{Group: source.apiGroup, Version: "v1alpha1", Resource: "podgroups"}
		synced = append(synced, custom.Follow(ctx, client, resource, custom.Handler[podGroupObject]{
			Set: func(o *podGroupObject, malformed error) {
				s.setPodGroup(key{source.apiGroup, o.Namespace, o.Name}, o.read(malformed))
			},
			Remove: func(namespace, name string) { s.setPodGroup(key{source.apiGroup, namespace, name}, podGroup{}) },
		}))
	}
	return synced
}

// setPodGroup takes the zero value for one that is gone.
func (s *Groups) setPodGroup(k key, object podGroup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.podGroups[k] == object {
		return
	}
	if s.podGroups[k] = object; object == (podGroup{}) {
		delete(s.podGroups, k)
	}
	if g := s.groups[k]; g != nil {
		s.disturb(g)
	}
}
