// Package crane reads Crane's NodeQOS, PodQOS and AvoidanceAction objects, for the webhook that admits them and
// for the agent that follows them. An object that is wrong anywhere is refused whole, so a mistake never widens a match.
package crane

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	exactjson "sigs.k8s.io/json"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// The three kinds.
const (
	NodeKind   = "NodeQOS"
	PodKind    = "PodQOS"
	ActionKind = "AvoidanceAction"
)

// Version is where the API serves them.
var Version = schema.GroupVersion{Group: "ensurance.crane.io", Version: "v1alpha1"}

// Resources holds each kind's resource. All are cluster-scoped.
var Resources = map[string]schema.GroupVersionResource{
	NodeKind: Version.WithResource("nodeqoss"), PodKind: Version.WithResource("podqoss"), ActionKind: Version.WithResource("avoidanceactions"),
}

// Findings is what reading an object has turned up.
type Findings struct {
	// Warnings name what is valid but probably not what its author expects.
	Warnings []string
	// IdleRules repeats the warnings about rules whose action is unknown.
	IdleRules []string
	problems  []string
}

// Err says why the object cannot be used.
func (f *Findings) Err() error {
	const mostShown = 5
	switch n := len(f.problems); {
	case n == 0:
		return nil
	case n > mostShown:
		return fmt.Errorf("%s; and %d more", strings.Join(f.problems[:mostShown], "; "), n-mostShown)
	}
	return fmt.Errorf("%s", strings.Join(f.problems, "; "))
}

func (f *Findings) fail(path *field.Path, format string, args ...any) {
	f.problems = append(f.problems, path.String()+" "+fmt.Sprintf(format, args...))
}

func (f *Findings) warn(path *field.Path, format string, args ...any) {
	const mostWarnings = 20
	if len(f.Warnings) < mostWarnings {
		f.Warnings = append(f.Warnings, path.String()+" "+fmt.Sprintf(format, args...))
	}
}

// Check reads an object of any of the kinds, in a cluster that has these actions. An unknown action is only a warning,
// since a folder of manifests may bring it later.
func Check(kind string, text []byte, actions []string) *Findings {
	missing := func(name string) string {
		if nearest := configfile.Nearest(name, actions); nearest != "" {
			return fmt.Sprintf("is %.70q, but there is no such %s; did you mean %q?", name, ActionKind, nearest)
		}
		return fmt.Sprintf("is %.70q, but there is no such %s yet; until there is, this has no effect", name, ActionKind)
	}
	switch kind {
	case NodeKind:
		policy, f := ReadNodeQOS(text)
		for i, rule := range policy.Rules {
			if rule.ActionName != "" && !slices.Contains(actions, rule.ActionName) {
				f.warn(specPath.Child("rules").Index(i).Child("actionName"), "%s", missing(rule.ActionName))
				f.IdleRules = append(f.IdleRules, f.Warnings[len(f.Warnings)-1])
			}
		}
		return f
	case PodKind:
		policy, f := ReadPodQOS(text)
		for i, action := range policy.Actions[:min(len(policy.Actions), maxRules)] {
			if !slices.Contains(actions, action) {
				f.warn(specPath.Child("allowedActions").Index(i), "%s", missing(action))
			}
		}
		return f
	}
	_, f := ReadAction(text)
	return f
}

var specPath = field.NewPath("spec")

// decode returns an object's name and spec. With strict, an unknown field in the spec is a problem.
func decode[Spec any](f *Findings, text []byte, strict bool) (string, Spec) {
	var object struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Spec Spec `json:"spec"`
	}
	unknown, err := exactjson.UnmarshalStrict(text, &object, exactjson.DisallowUnknownFields)
	// That decoder minds case, as the API server does. This one has the better messages.
	var written struct{ Spec json.RawMessage }
	_ = json.Unmarshal(text, &written)
	misspelt, plainer := configfile.Decode(written.Spec, "spec", new(Spec))
	if err != nil {
		f.fail(specPath, "cannot be read: %.200s", cmp.Or(plainer, err))
	}
	for _, each := range unknown {
		if strict && strings.Contains(each.Error(), `field "spec.`) {
			hint := ""
			for _, key := range misspelt {
				if strings.HasSuffix(each.Error(), strconv.Quote(key.Path)) {
					hint = key.Hint
				}
			}
			f.fail(specPath, "has an %.120s%s", each, cmp.Or(hint, "; correct or remove it"))
		}
	}
	return object.Metadata.Name, object.Spec
}

// ignored warns of fields that are set. Crane's Go client writes unset ones as empty objects.
func (f *Findings) ignored(parent *field.Path, fields map[string]json.RawMessage) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !blank(fields[name]) {
			f.warn(parent.Child(name), "is ignored by Inlay")
		}
	}
}

func blank(text json.RawMessage) bool {
	var members map[string]json.RawMessage
	if json.Unmarshal(text, &members) == nil {
		return !slices.ContainsFunc(slices.Collect(maps.Values(members)), func(member json.RawMessage) bool { return !blank(member) })
	}
	return slices.Contains([]string{"", "0", "false", `""`, "[]"}, string(text))
}

// number returns a field's value, or its default if it is absent.
func (f *Findings) number(path *field.Path, value *int64, fallback, low, high int64) int64 {
	if value == nil {
		return fallback
	}
	if *value < low || *value > high {
		f.fail(path, "is %d; write %d to %d", *value, low, high)
	}
	return *value
}

// oneOf refuses a word that is not among the choices.
func (f *Findings) oneOf(path *field.Path, word string, choices []string) bool {
	if slices.Contains(choices, word) {
		return true
	}
	if nearest := configfile.Nearest(word, choices); nearest != "" {
		f.fail(path, "is %.70q, which is unknown; did you mean %q?", word, nearest)
	} else {
		f.fail(path, "is %.70q, which is unknown; write one of %s", word, strings.Join(choices, ", "))
	}
	return false
}

// selector returns one that matches everything if it is absent, and nothing if it is wrong.
func (f *Findings) selector(path *field.Path, given *metav1.LabelSelector) labels.Selector {
	if given == nil {
		return labels.Everything()
	}
	if problems := metavalidation.ValidateLabelSelector(given, metavalidation.LabelSelectorValidationOptions{}, path); len(problems) > 0 {
		f.problems = append(f.problems, fmt.Sprintf("%.400s", problems[0]))
		return labels.Nothing()
	}
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		f.fail(path, "is not valid: %.400s", err)
		return labels.Nothing()
	}
	return selector
}
