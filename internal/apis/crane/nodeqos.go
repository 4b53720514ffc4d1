package crane

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const maxRules = 100

// A NodeQOS holds rules for some nodes.
type NodeQOS struct {
	Name  string
	Nodes labels.Selector
	// Local is set if it starts collection on its nodes.
	Local bool
	Rules []Rule
}

// A Rule is a watermark, and the name of the action to take above it.
type Rule struct {
	// Name is "<NodeQOS>/<rule>".
	Name      string
	Metric    Metric
	Series    labels.Selector
	Watermark int64

	AvoidanceThreshold, RestoreThreshold int64

	ActionName string
	Preview    bool
}

type nodeSpec struct {
	Selector *metav1.LabelSelector `json:"selector"`
	Probe    struct {
		Local *struct{}        `json:"nodeLocalGet"`
		HTTP  *json.RawMessage `json:"httpGet"`
	} `json:"nodeQualityProbe"`
	Rules []ruleSpec `json:"rules"`

	ElasticCPULimit   json.RawMessage `json:"elasticCpuLimit"`
	MemLimit          json.RawMessage `json:"memLimit"`
	MemoryCompression json.RawMessage `json:"memoryCompression"`
	NetLimits         json.RawMessage `json:"netLimits"`
}

type ruleSpec struct {
	Name       string `json:"name"`
	MetricRule struct {
		Name     string                `json:"name"`
		Selector *metav1.LabelSelector `json:"selector"`
		Value    json.RawMessage       `json:"value"`
	} `json:"metricRule"`
	AvoidanceThreshold *int64 `json:"avoidanceThreshold"`
	RestoreThreshold   *int64 `json:"restoreThreshold"`
	ActionName         string `json:"actionName"`
	Strategy           string `json:"strategy"`
}

// ReadNodeQOS reads an object's JSON. Even if there are problems, Name and Nodes say whom they concern.
func ReadNodeQOS(text []byte) (NodeQOS, *Findings) {
	f := &Findings{}
	name, spec := decode[nodeSpec](f, text, false)
	policy := NodeQOS{Name: name, Nodes: f.selector(specPath.Child("selector"), spec.Selector), Local: spec.Probe.Local != nil}
	if f.Err() != nil {
		policy.Nodes = labels.Everything()
		return policy, f
	}
	switch probe := specPath.Child("nodeQualityProbe"); {
	case policy.Local == (spec.Probe.HTTP != nil):
		f.fail(probe, "needs exactly one of nodeLocalGet and httpGet; write nodeLocalGet: {}")
	case !policy.Local:
		f.warn(probe.Child("httpGet"), "is ignored by Inlay; these rules run only on nodes where another NodeQOS has nodeLocalGet")
	}
	f.ignored(specPath, map[string]json.RawMessage{
		"elasticCpuLimit": spec.ElasticCPULimit, "memLimit": spec.MemLimit, "memoryCompression": spec.MemoryCompression, "netLimits": spec.NetLimits,
	})
	if n := len(spec.Rules); n == 0 || n > maxRules {
		f.fail(specPath.Child("rules"), "has %d rules; write 1 to %d", n, maxRules)
		return policy, f
	}
	for i, given := range spec.Rules {
		path := specPath.Child("rules").Index(i)
		if len(validation.IsDNS1123Label(given.Name)) > 0 {
			f.fail(path.Child("name"), "is %.70q; write up to 63 lower-case letters, digits and dashes", given.Name)
		} else if slices.ContainsFunc(spec.Rules[:i], func(r ruleSpec) bool { return r.Name == given.Name }) {
			f.fail(path.Child("name"), "is %q, like an earlier rule's", given.Name)
		}
		policy.Rules = append(policy.Rules, f.rule(path, name, given))
	}
	return policy, f
}

func (f *Findings) rule(path *field.Path, policy string, given ruleSpec) Rule {
	metric := path.Child("metricRule")
	rule := Rule{
		Name: policy + "/" + given.Name, Metric: Metric(given.MetricRule.Name), ActionName: given.ActionName, Preview: given.Strategy == "Preview",
		Series:             f.selector(metric.Child("selector"), given.MetricRule.Selector),
		Watermark:          f.watermark(metric.Child("value"), strings.Trim(string(given.MetricRule.Value), `"`)),
		AvoidanceThreshold: f.number(path.Child("avoidanceThreshold"), given.AvoidanceThreshold, 1, 1, math.MaxInt32),
		RestoreThreshold:   f.number(path.Child("restoreThreshold"), given.RestoreThreshold, 1, 1, math.MaxInt32),
	}
	if given.Strategy != "" {
		f.oneOf(path.Child("strategy"), given.Strategy, []string{"None", "Preview"})
	}
	if len(validation.IsDNS1123Subdomain(given.ActionName)) > 0 {
		f.fail(path.Child("actionName"), "is %.70q; write the name of an AvoidanceAction", given.ActionName)
	}
	keys, known := labelsOf[rule.Metric]
	if !known {
		var names []string
		for _, name := range slices.Sorted(maps.Keys(labelsOf)) {
			names = append(names, string(name))
		}
		f.oneOf(metric.Child("name"), given.MetricRule.Name, names)
		return rule
	}
	// A misspelt key under NotIn or DoesNotExist would select every series.
	requirements, _ := rule.Series.Requirements()
	for _, requirement := range requirements {
		if len(keys) == 0 {
			f.fail(metric.Child("selector"), "names the label %q, but %s has no labels", requirement.Key(), rule.Metric)
		} else {
			f.oneOf(metric.Child("selector", "key"), requirement.Key(), keys)
		}
	}
	return rule
}

func (f *Findings) watermark(path *field.Path, text string) int64 {
	quantity, err := configfile.Quantity([]byte(strconv.Quote(text)))
	if err != nil || quantity.Sign() <= 0 || quantity.CmpInt64(1<<62) > 0 {
		f.fail(path, "is %.40q; write a quantity above zero, such as 6000 or 48Gi", text)
		return 0
	}
	if strings.HasSuffix(text, "m") || quantity.CmpInt64(quantity.Value()) != 0 {
		f.warn(path, "is %s, which counts as %d in the metric's own unit", text, quantity.Value())
	}
	return quantity.Value()
}
