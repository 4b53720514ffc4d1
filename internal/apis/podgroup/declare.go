package podgroup

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A Key identifies a group.
type Key struct {
	// API is set if the group has a PodGroup. Otherwise Source keeps the names of different projects and kinds apart.
	API             *API
	Source          string
	Namespace, Name string
}

// ID is equal only for equal keys.
func (k Key) ID() string {
	source := k.Source
	if k.API != nil {
		source = k.API.Group
	}
	return source + "/" + k.Namespace + "/" + k.Name
}

// Terms are what a group asks for. A Size of 0 has not been stated.
type Terms struct {
	Size int
	// Topology and Preferred are node labels, or "".
	Topology, Preferred string
}

// A Declaration is what a pod and its workload say of its group. Without a group its Name is "".
type Declaration struct {
	Key
	Terms
	// Follows is set if Size is that of the workload, and so changes when that is scaled.
	Follows bool
	// Role is the member's task or subgroup.
	Role string
	// Problem, unless nil, keeps the pod from running.
	Problem error
	// Ignored says what is not honoured.
	Ignored []string

	title string
}

// A reading is one call of Declare.
type reading struct {
	Declaration
	pod    *corev1.Pod
	owner  *Owner
	serves func(scheduler string) bool
}

// Declare reads a pod. Its owner is nil if it has none, or that has not been read. serves tells Inlay's scheduler names.
func Declare(pod *corev1.Pod, owner *Owner, serves func(scheduler string) bool) Declaration {
	r := &reading{pod: pod, owner: owner, serves: serves}
	// Volcano's controller gives any pod a PodGroup of its own making, which says less than the pod's workload.
	controller := metav1.GetControllerOfNoCopy(pod)
	automatic := controller != nil && strings.TrimPrefix(Volcano.nameOn(pod), "podgroup-") == string(controller.UID)
	_ = r.podGroup(Coscheduling) || r.podGroup(Koordinator) || r.annotated() || !automatic && r.podGroup(Volcano) || r.podGroup(KAI) ||
		r.set() || r.kueueGroup() || r.minimum() || r.job() || r.podGroup(Volcano)
	if r.Name != "" {
		r.Namespace = pod.Namespace
		r.Topology, r.Preferred = r.topology(requiredKeys), r.topology(preferredKeys)
	}
	if r.Problem != nil {
		r.Problem = fmt.Errorf("group %s/%s: %w", pod.Namespace, r.Title(pod), r.Problem)
	}
	return r.Declaration
}

func markOf(meta *metav1.ObjectMeta, key string) string {
	if value := meta.Annotations[key]; value != "" {
		return value
	}
	return meta.Labels[key]
}

// first returns the first of some keys that the pod has, or else that its owner has.
func (r *reading) first(keys ...string) (key, value string) {
	for _, key := range keys {
		if value := markOf(&r.pod.ObjectMeta, key); value != "" {
			return key, value
		}
	}
	for i := 0; r.owner != nil && i < len(keys); i++ {
		if value := r.owner.marks[keys[i]]; value != "" {
			return keys[i], value
		}
	}
	return "", ""
}

func (r *reading) value(key string) string {
	_, value := r.first(key)
	return value
}

func (r *reading) ignore(format string, args ...any) {
	r.Ignored = append(r.Ignored, fmt.Sprintf(format, args...))
}

func parseSize(key, text string) (int, error) {
	size, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || size < 1 || size > MaxSize {
		return 0, fmt.Errorf("annotation %s is %.40q; write a number of pods, 1 to %d", key, text, MaxSize)
	}
	return size, nil
}

func checkLabel(key, label string) error {
	if label == "" || len(validation.IsQualifiedName(label)) == 0 {
		return nil
	} else if strings.Contains(key, "/") {
		key = "annotation " + key
	}
	return fmt.Errorf("%s is %.80q; write the key of a node label", key, label)
}

// Each of the following reports whether it has settled the pod's group, which may be that it has none.

func (r *reading) podGroup(api *API) bool {
	name := api.nameOn(r.pod)
	if name == "" {
		return false
	}
	r.Key, r.Role = api.Key(r.pod.Namespace, name), markOf(&r.pod.ObjectMeta, api.role)
	// This holds while the PodGroup is missing.
	if text, given := r.pod.Annotations[MinKey]; given {
		r.Size, r.Problem = parseSize(MinKey, text)
	} else if key, text := r.first(minimumKeys...); key != "" {
		r.Size, _ = parseSize(key, text) // The pod then waits for its PodGroup.
	}
	return true
}

func (r *reading) annotated() bool {
	if r.Name = r.pod.Annotations[NameKey]; r.Name == "" {
		return false
	}
	r.Size, r.Problem = parseSize(MinKey, r.pod.Annotations[MinKey])
	if prefix, label := SplitName(r.Name); r.pod.Labels[label] != "" {
		r.Name = prefix + r.pod.Labels[label]
	} else if label != "" {
		r.Problem = fmt.Errorf("annotation %s needs the label %.80q; give the pod that label, or the group a plain name", NameKey, label)
	}
	return true
}

func (r *reading) set() bool {
	if r.owner == nil || !r.owner.Kind.IsSet() {
		return false
	} else if r.value(OptInKey) == "false" {
		return true
	}
	g := r.owner.Kind.set(r)
	if g.size == 0 && r.owner.Missing != nil {
		r.ignore("it is not held for the other pods of %s, which cannot be read: %v", r.owner.Ref, r.owner.Missing)
		return false
	}
	if least := cmp.Or(r.statedMinimum(), r.owner.least); least > 0 {
		g.size = min(g.size, least)
	}
	r.owned(g)
	return true
}

func (r *reading) kueueGroup() bool {
	name := markOf(&r.pod.ObjectMeta, KueueGroupKey)
	switch {
	case name == "":
		return false
	case r.owner != nil && r.owner.serial:
		r.ignoreSerial(KueueGroupKey)
	case r.pod.Annotations[kueueFast] == "true" && (r.owner == nil || r.owner.Missing != nil || r.owner.Kind.Kind != "StatefulSet"):
		r.ignore("annotation %s lets its group's pods come one by one, so each is placed alone", kueueFast)
	default:
		r.Source, r.Name = "kueue", name
		r.Size, r.Problem = parseSize(kueueTotal, r.pod.Annotations[kueueTotal])
	}
	return true
}

func (r *reading) ignoreSerial(key string) {
	r.ignore("%s has no effect, because %s makes a pod only once the last is ready; set its podManagementPolicy to Parallel", key, r.owner.Ref)
}

// statedMinimum returns 0 if there is none.
func (r *reading) statedMinimum() int64 {
	key, text := r.first(minimumKeys...)
	size, err := parseSize(key, text)
	if key != "" && err != nil {
		r.ignore("%v", err)
	}
	return int64(size)
}

func (r *reading) minimum() bool {
	switch key, _ := r.first(minimumKeys...); {
	case key == "":
		return false
	case r.owner == nil:
		r.ignore("%s has no effect on a pod without a workload of a kind that Inlay knows; name a group in annotation %s", key, NameKey)
		return false
	case r.owner.serial:
		r.ignoreSerial(key)
	default:
		r.owned(gang{size: r.statedMinimum()})
	}
	return true
}

// job makes a group of a Job that asks, or that Kueue would admit as a whole. Kaiwo puts its Jobs in queues regardless.
func (r *reading) job() bool {
	if r.owner == nil || r.owner.Kind != job {
		return false
	}
	optIn, queued := r.value(OptInKey), r.value(kueueQueue) != "" || AdmittedByKueue(r.pod)
	if optIn == "true" || optIn != "false" && queued && r.value(kaiwoManaged) != "true" {
		r.owned(gang{size: podsOf(r.owner.parts)})
	}
	return r.Name != ""
}

// owned puts the pod in a group of its owner's.
func (r *reading) owned(g gang) {
	_, topology := r.first(slices.Concat(requiredKeys, preferredKeys)...)
	switch {
	case g.size > MaxSize:
		r.ignore("%s has more than the %d pods that a group may have, so each is placed alone", r.owner.Ref, MaxSize)
	case g.size > 1 || g.size == 1 && (g.shared || topology != ""):
		r.title = strings.TrimSuffix(cmp.Or(r.owner.title, r.owner.Name)+"-"+g.suffix, "-")
		r.Source = r.owner.Kind.Resource + "." + r.owner.Kind.Group
		r.Name = strings.Join([]string{r.owner.Name, string(r.owner.UID), g.suffix, g.instance}, "/")
		r.Size, r.Follows = int(g.size), true
	}
}

// AdmittedByKueue reports whether Kueue has dealt with what a pod asks of it.
func AdmittedByKueue(pod *corev1.Pod) bool { return pod.Labels[kueuePodSet] != "" }

func (r *reading) topology(keys []string) string {
	key, label := r.first(keys...)
	// Kueue may have chosen a domain for each template, which need not be the same.
	pinned := r.pod.Spec.NodeSelector[label]+r.pod.Spec.NodeSelector[corev1.LabelHostname] != ""
	if (key == kueueRequired || key == kueuePreferred) && pinned && AdmittedByKueue(r.pod) {
		return ""
	}
	r.Problem = cmp.Or(r.Problem, checkLabel(key, label))
	return label
}

// generated matches a UID, and the hash that stands for a Job with a selector of its own.
var generated = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|^job-[0-9a-f]{16}$`)

// Title returns the name by which people know the group of a pod.
func (d *Declaration) Title(pod *corev1.Pod) string {
	title := cmp.Or(d.title, d.Name)
	if d.title == "" && generated.MatchString(title) {
		title = pod.Name
		if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
			title = cmp.Or(OwnerOf(pod).Name, controller.Name)
		}
	}
	return fmt.Sprintf("%.120s", title)
}
