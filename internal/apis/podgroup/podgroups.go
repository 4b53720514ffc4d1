package podgroup

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An API is one project's kind of PodGroup.
type API struct {
	schema.GroupVersionResource
	// One of these names a pod's PodGroup.
	Label, Annotation string
	// role is the key that names a member's task or subgroup.
	role string
}

func podGroups(group, version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: "podgroups"}
}

// The kinds of PodGroup.
var (
	Coscheduling = &API{GroupVersionResource: podGroups("scheduling.x-k8s.io", "v1alpha1"), Label: Label}
	Koordinator  = &API{GroupVersionResource: podGroups("scheduling.sigs.k8s.io", "v1alpha1"), Label: LegacyLabel}
	Volcano      = &API{GroupVersionResource: podGroups("scheduling.volcano.sh", "v1beta1"), Annotation: "scheduling.k8s.io/group-name", role: "volcano.sh/task-spec"}
	KAI          = &API{GroupVersionResource: podGroups("scheduling.run.ai", "v2alpha2"), Annotation: "pod-group-name", role: "kai.scheduler/subgroup-name"}

	APIs = []*API{Coscheduling, Koordinator, Volcano, KAI}
)

func (a *API) nameOn(pod *corev1.Pod) string {
	if a.Label != "" {
		return pod.Labels[a.Label]
	}
	return pod.Annotations[a.Annotation]
}

// Key returns that of the pods which name one of its PodGroups.
func (a *API) Key(namespace, name string) Key { return Key{API: a, Namespace: namespace, Name: name} }

// A PodGroup has the fields that Inlay reads, of any API.
type PodGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinMember         int64  `json:"minMember"`
		Queue             string `json:"queue"`
		PriorityClassName string `json:"priorityClassName"`

		// Volcano's.
		MinTaskMember   map[string]int64 `json:"minTaskMember"`
		NetworkTopology *struct{}        `json:"networkTopology"`
		SubGroupPolicy  []struct{}       `json:"subGroupPolicy"`

		// KAI's.
		Topology       topologyConstraint `json:"topologyConstraint"`
		SubGroups      []subGroup         `json:"subGroups"`
		MinSubGroup    *int64             `json:"minSubGroup"`
		Preemptibility string             `json:"preemptibility"`
	} `json:"spec"`
	Status struct {
		Phase      string     `json:"phase"`
		Conditions []struct{} `json:"conditions"`
	} `json:"status"`
}

type topologyConstraint struct {
	Required  string `json:"requiredTopologyLevel"`
	Preferred string `json:"preferredTopologyLevel"`
}

type subGroup struct {
	Name        string             `json:"name"`
	Parent      string             `json:"parent"`
	MinMember   int64              `json:"minMember"`
	MinSubGroup *int64             `json:"minSubGroup"`
	Topology    topologyConstraint `json:"topologyConstraint"`
}

// A Spec is what a PodGroup asks for.
type Spec struct {
	Terms
	// Roles holds how many members of each task or subgroup are part of the minimum.
	Roles                map[string]int
	Queue, PriorityClass string
	// Unread names the fields that Inlay does not honour.
	Unread []string
	// Problem, unless "", keeps the group from starting.
	Problem string
}

// Read is given as much of an object as could be decoded.
func (a *API) Read(o *PodGroup, malformed error) *Spec {
	if malformed != nil {
		return &Spec{Problem: "its spec cannot be read: " + malformed.Error()}
	}
	s, size := &Spec{Queue: o.Spec.Queue, PriorityClass: o.Spec.PriorityClassName, Unread: o.unread()}, o.Spec.MinMember
	roles, inRoles := o.roles()
	switch {
	case a == KAI && size >= 0:
		size = max(size, inRoles, 1)
	case a == Volcano && size == 0:
		size = 1
	}
	// Volcano too passes over the tasks' minimums if they add up to more than the group's.
	if inRoles <= size {
		s.Roles = roles
	}
	s.Size = int(size)
	s.Topology = cmp.Or(o.Annotations[TopologyKey], o.Spec.Topology.Required)
	s.Preferred = cmp.Or(o.Annotations[PreferredKey], o.Spec.Topology.Preferred)
	if size < 1 || size > MaxSize {
		s.Problem = fmt.Sprintf("spec.minMember is %d; write 1 to %d", size, MaxSize)
	} else if err := cmp.Or(
		checkLabel(TopologyKey, o.Annotations[TopologyKey]), checkLabel(PreferredKey, o.Annotations[PreferredKey]),
		checkLabel("spec.topologyConstraint", s.Topology), checkLabel("spec.topologyConstraint", s.Preferred),
	); err != nil {
		s.Problem = err.Error()
	}
	return s
}

func (o *PodGroup) roles() (roles map[string]int, total int64) {
	roles, parents := map[string]int{}, map[string]bool{}
	add := func(role string, least int64) {
		if least = min(least, MaxSize+1); least > 0 && !parents[role] {
			roles[role], total = int(least), total+least
		}
	}
	for task, least := range o.Spec.MinTaskMember {
		add(task, least)
	}
	for _, sub := range o.Spec.SubGroups {
		parents[sub.Parent] = true
	}
	for _, sub := range o.Spec.SubGroups {
		add(sub.Name, sub.MinMember)
	}
	return roles, total
}

func (o *PodGroup) unread() (fields []string) {
	spec := &o.Spec
	for _, row := range []struct {
		set   bool
		field string
	}{
		{spec.NetworkTopology != nil, "spec.networkTopology; name a node label in annotation " + TopologyKey},
		{len(spec.SubGroupPolicy) > 0, "spec.subGroupPolicy"},
		{spec.Preemptibility == "non-preemptible", "spec.preemptibility; " + protectAdvice},
		{spec.MinSubGroup != nil || slices.ContainsFunc(spec.SubGroups, func(s subGroup) bool { return s.MinSubGroup != nil }), "minSubGroup; every subgroup is needed"},
		{slices.ContainsFunc(spec.SubGroups, func(s subGroup) bool { return s.Topology != topologyConstraint{} }), "the topologyConstraint of a subgroup"},
	} {
		if row.set {
			fields = append(fields, row.field)
		}
	}
	return fields
}

// Over returns the terms for a member that states some of its own.
func (s *Spec) Over(stated Terms) Terms {
	return Terms{Size: s.Size, Topology: cmp.Or(s.Topology, stated.Topology), Preferred: cmp.Or(s.Preferred, stated.Preferred)}
}

// Ignored says what of a PodGroup is not honoured for a member.
func (s *Spec) Ignored(pod *corev1.Pod) (notes []string) {
	for _, field := range s.Unread {
		notes = append(notes, "in its PodGroup, Inlay does not read "+field)
	}
	if s.PriorityClass != "" && s.PriorityClass != pod.Spec.PriorityClassName {
		notes = append(notes, "in its PodGroup, Inlay does not read spec.priorityClassName; set it on the pods")
	}
	return notes
}
