package crane

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// A PodQOS allows some actions on some pods.
type PodQOS struct {
	Name    string
	Actions []string
	// tests must all pass. Without any, no pod matches.
	tests []podTest
}

type podTest = func(*corev1.Pod) bool

// Matches reports whether the policy is about a pod.
func (p PodQOS) Matches(pod *corev1.Pod) bool {
	return len(p.tests) > 0 && !slices.ContainsFunc(p.tests, func(test podTest) bool { return !test(pod) })
}

type podSpec struct {
	LabelSelector *metav1.LabelSelector `json:"labelSelector"`
	ScopeSelector struct {
		MatchExpressions []scopeSpec `json:"matchExpressions"`
	} `json:"scopeSelector"`
	AllowedActions []string `json:"allowedActions"`

	ResourceQOS     json.RawMessage `json:"resourceQOS"`
	PodQualityProbe json.RawMessage `json:"podQualityProbe"`
}

type scopeSpec struct {
	ScopeName string   `json:"scopeName"`
	Operator  string   `json:"operator"`
	Values    []string `json:"values"`
}

// ReadPodQOS reads an object's JSON. If there are problems, the policy matches nothing.
func ReadPodQOS(text []byte) (PodQOS, *Findings) {
	f := &Findings{}
	// A selector that is misspelt, and so skipped, would widen the match.
	name, spec := decode[podSpec](f, text, true)
	policy := PodQOS{Name: name, Actions: spec.AllowedActions}
	if selector := f.selector(specPath.Child("labelSelector"), spec.LabelSelector); !selector.Empty() {
		policy.tests = append(policy.tests, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
	}
	for i, scope := range spec.ScopeSelector.MatchExpressions {
		policy.tests = append(policy.tests, f.scope(specPath.Child("scopeSelector", "matchExpressions").Index(i), scope))
	}
	if len(policy.tests) == 0 {
		f.warn(specPath, "has neither labelSelector nor scopeSelector, so it matches no pod")
	}
	f.ignored(specPath, map[string]json.RawMessage{"resourceQOS": spec.ResourceQOS, "podQualityProbe": spec.PodQualityProbe})
	if f.Err() != nil {
		policy.tests = nil
	}
	return policy, f
}

func (f *Findings) scope(path *field.Path, scope scopeSpec) podTest {
	f.oneOf(path.Child("operator"), scope.Operator, []string{"In", "NotIn"})
	if len(scope.Values) == 0 {
		f.fail(path.Child("values"), "is empty; list at least one")
	}
	if !f.oneOf(path.Child("scopeName"), scope.ScopeName, []string{"Namespace", "Priority", "QOSClass"}) {
		return nil
	}
	var alternatives []podTest
	for i, value := range scope.Values {
		alternatives = append(alternatives, f.scopeValue(path.Child("values").Index(i), scope.ScopeName, value))
	}
	return func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(alternatives, func(test podTest) bool { return test(pod) }) == (scope.Operator == "In")
	}
}

var priorityRange = regexp.MustCompile(`^ *(-?[0-9]{1,10}) *(?:- *(-?[0-9]{1,10}) *)?$`)

func (f *Findings) scopeValue(path *field.Path, scope, value string) podTest {
	switch scope {
	case "Namespace":
		if len(validation.IsDNS1123Label(value)) > 0 {
			f.fail(path, "is %.70q, which is not a namespace's name", value)
		}
		return func(pod *corev1.Pod) bool { return pod.Namespace == value }
	case "QOSClass":
		f.oneOf(path, value, []string{string(corev1.PodQOSBestEffort), string(corev1.PodQOSBurstable), string(corev1.PodQOSGuaranteed)})
		return func(pod *corev1.Pod) bool { return string(pod.Status.QOSClass) == value }
	}
	var low, high int64
	ends := priorityRange.FindStringSubmatch(value)
	if ends != nil {
		low, _ = strconv.ParseInt(ends[1], 10, 64) // Ten digits fit.
		if high = low; ends[2] != "" {
			high, _ = strconv.ParseInt(ends[2], 10, 64)
		}
	}
	if ends == nil || low > high {
		f.fail(path, `is %.40q; write a priority or a rising range, such as "500", "0-999" or "-10--1"`, value)
	}
	return func(pod *corev1.Pod) bool {
		priority := int64(ptr.Deref(pod.Spec.Priority, 0))
		return low <= priority && priority <= high
	}
}
