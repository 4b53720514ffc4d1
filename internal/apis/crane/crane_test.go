package crane

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func object(t *testing.T, kind, name, spec string) []byte {
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", Version, kind, name, spec))
	require.NoError(t, err)
	return text
}

const local = "nodeQualityProbe: {nodeLocalGet: {}}, "

func ruleOn(metricRule string) string {
	return local + "rules: [{name: a, actionName: evict, metricRule: {" + metricRule + "}}]"
}

func ruleWith(fields string) string {
	return local + "rules: [{metricRule: {name: cpu_total_usage, value: 1}, " + fields + "}]"
}

func scope(fields string) string { return "scopeSelector: {matchExpressions: [{" + fields + "}]}" }

func TestRefusalsNameTheCause(t *testing.T) {
	for kind, tests := range map[string]map[string]string{
		NodeKind: {
			ruleOn("name: cpu_total_usag, value: 1"):             `spec.rules[0].metricRule.name is "cpu_total_usag", which is unknown; did you mean "cpu_total_usage"?`,
			ruleOn("name: heat, value: 1"):                       "write one of container_cpu_limit, ",
			ruleOn("name: cpu_total_usage"):                      "write a quantity above zero",
			ruleOn("name: cpu_total_usage, value: 0"):            "write a quantity above zero",
			ruleOn("name: cpu_total_usage, value: -5"):           "write a quantity above zero",
			ruleOn("name: cpu_total_usage, value: 80%"):          `is "80%"`,
			ruleOn("name: cpu_total_usage, value: '1e99999999'"): "write a quantity above zero",
			ruleOn("name: cpu_total_usage, value: 9Ei"):          "write a quantity above zero",

			ruleOn("name: gpu_power, value: 1, selector: {matchExpressions: [{key: CardID, operator: NotIn, values: [a]}]}"): `did you mean "CardId"?`,
			ruleOn("name: cpu_total_usage, value: 1, selector: {matchLabels: {a: b}}"):                                       "has no labels",

			ruleWith("name: a"):                                           "write the name of an AvoidanceAction",
			ruleWith("name: A_b, actionName: evict"):                      "lower-case letters",
			ruleWith("name: a, actionName: evict, strategy: preview"):     `did you mean "Preview"?`,
			ruleWith("name: a, actionName: evict, avoidanceThreshold: 0"): "avoidanceThreshold is 0; write 1 to",
			ruleWith("name: a, actionName: evict, restoreThreshold: two"): "restoreThreshold must be a number",
			ruleWith("name: a, actionName: evict}, {name: a"):             "like an earlier rule's",

			local:         "has 0 rules",
			"rules: [{}]": "exactly one of nodeLocalGet and httpGet",
			"selector: {matchExpressions: [{key: a, operator: Is}]}": "spec.selector.matchExpressions[0].operator",
		},
		PodKind: {
			scope("scopeName: QosClass, operator: In, values: [BestEffort]"):    `did you mean "QOSClass"?`,
			scope("scopeName: QOSClass, operator: NotIn, values: [guaranteed]"): `did you mean "Guaranteed"?`,
			scope("scopeName: QOSClass, operator: Exists, values: [Burstable]"): "write one of In, NotIn",
			scope("scopeName: Namespace, operator: NotIn"):                      "list at least one",
			scope("scopeName: Namespace, operator: NotIn, values: ['kube-*']"):  "not a namespace's name",
			scope("scopeName: Priority, operator: NotIn, values: ['9-1']"):      "a rising range",
			scope("scopeName: Priority, operator: NotIn, values: [high]"):       "a rising range",

			"labelSelector: {matchLabels: {a: b}}, scopeselector: {}": `unknown field "spec.scopeselector"`,
			"labelSelector: {matchLabel: {a: b}}":                     `unknown field "spec.labelSelector.matchLabel"; did you mean "matchLabels"?`,
		},
		ActionKind: {
			"coolDownSeconds: 0":                            "spec.coolDownSeconds is 0",
			"throttle: {cpuThrottle: {stepCPURatio: 101}}":  "stepCPURatio is 101; write 0 to 100",
			"throttle: {cpuThrottle: {minCPURatio: -1}}":    "minCPURatio is -1",
			"eviction: {terminationGracePeriodSeconds: -1}": "terminationGracePeriodSeconds is -1",
			"description: " + strings.Repeat("é", 1025):     "has 1025 characters",
		},
	} {
		for spec, says := range tests {
			require.ErrorContains(t, Check(kind, object(t, kind, "x", spec), []string{"evict"}).Err(), says, spec)
		}
	}
}

func TestWarnings(t *testing.T) {
	valid := ruleOn("name: cpu_total_usage, value: 6000")
	for _, test := range []struct{ kind, spec, want string }{
		{NodeKind, valid + ", elasticCpuLimit: {elasticNodeCpuLimit: {}}, netLimits: {rxBpsMin: null}, memLimit: {}", ""},
		{NodeKind, valid + ", elasticCpuLimit: {elasticNodeCpuLimit: {percent: 90}}", "spec.elasticCpuLimit is ignored by Inlay"},
		{NodeKind, ruleOn("name: cpu_total_usage, value: 6000m"), "spec.rules[0].metricRule.value is 6000m, which counts as 6 in the metric's own unit"},
		{NodeKind, ruleOn("name: cpu_load_1_min, value: '1.5'"), "spec.rules[0].metricRule.value is 1.5, which counts as 2 in the metric's own unit"},
		{NodeKind, strings.Replace(valid, "nodeLocalGet", "httpGet", 1), "spec.nodeQualityProbe.httpGet is ignored by Inlay; these rules run only on nodes where another NodeQOS has nodeLocalGet"},
		{NodeKind, ruleWith("name: a, actionName: evcit"), `spec.rules[0].actionName is "evcit", but there is no such AvoidanceAction; did you mean "evict"?`},
		{NodeKind, ruleWith("name: a, actionName: later"), `spec.rules[0].actionName is "later", but there is no such AvoidanceAction yet; until there is, this has no effect`},
		{PodKind, "labelSelector: {}, allowedActions: [evict]", "spec has neither labelSelector nor scopeSelector, so it matches no pod"},
		{PodKind, "labelSelector: {matchLabels: {a: b}}, resourceQOS: {cpuQOS: {cpuPriority: 7}}", "spec.resourceQOS is ignored by Inlay"},
		{PodKind, "labelSelector: {matchLabels: {a: b}}, allowedActions: [Evict]", `spec.allowedActions[0] is "Evict", but there is no such AvoidanceAction; did you mean "evict"?`},
		{ActionKind, "throttle: {cpuThrottle: {stepCPURatio: 5}, memoryThrottle: {forceGC: true}}", "spec.throttle.memoryThrottle is ignored by Inlay"},
		{ActionKind, "", ""},
	} {
		findings := Check(test.kind, object(t, test.kind, "x", test.spec), []string{"evict"})
		require.NoError(t, findings.Err(), test.spec)
		require.Equal(t, test.want, strings.Join(findings.Warnings, "\n"))
	}
}

func TestPodMatching(t *testing.T) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Labels: map[string]string{"tier": "batch"}},
		Spec:       corev1.PodSpec{Priority: new(int32(-5))}, Status: corev1.PodStatus{QOSClass: corev1.PodQOSBurstable},
	}
	const batch = "labelSelector: {matchLabels: {tier: batch}}, "
	for spec, want := range map[string]bool{
		"":                                     false,
		"labelSelector: {}, scopeSelector: {}": false,
		batch:                                  true,
		batch + scope("scopeName: Namespace, operator: NotIn, values: [team]"): false,
		batch + scope("scopeName: Tenant, operator: In, values: [a]"):          false,
		batch + "scopeSelectr: {}": false,
		scope("scopeName: Namespace, operator: In, values: [other, team]"):          true,
		scope("scopeName: QOSClass, operator: In, values: [BestEffort]"):            false,
		scope("scopeName: QOSClass, operator: NotIn, values: [Guaranteed]"):         true,
		scope("scopeName: Priority, operator: In, values: ['-5']"):                  true,
		scope("scopeName: Priority, operator: In, values: ['-10--5']"):              true,
		scope("scopeName: Priority, operator: In, values: ['-4-999']"):              false,
		scope("scopeName: Priority, operator: NotIn, values: ['-9-0', '100-1000']"): false,
	} {
		policy, _ := ReadPodQOS(object(t, PodKind, "x", spec))
		require.Equal(t, want, policy.Matches(pod), spec)
	}
}

func TestANodesRules(t *testing.T) {
	var objects []*unstructured.Unstructured
	add := func(kind, name, spec string) *Policies {
		parsed := &unstructured.Unstructured{}
		require.NoError(t, parsed.UnmarshalJSON(object(t, kind, name, spec)))
		objects = append(objects, parsed)
		return NewPolicies(objects)
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pool": "a"}}}
	memory := ruleOn("name: memory_total_usage, value: 48Gi")
	add(ActionKind, "evict", "eviction: {}")
	add(NodeKind, "elsewhere", "selector: {matchLabels: {pool: b}}, "+memory)
	add(NodeKind, "broken-elsewhere", "selector: {matchLabels: {pool: b}}")
	rules, problems := add(NodeKind, "remote", strings.Replace(memory, "nodeLocalGet", "httpGet", 1)).For(node)
	require.Empty(t, rules, "nothing starts collection")
	require.Empty(t, problems)

	add(NodeKind, "broken", ruleOn("name: heat, value: 1"))
	add(PodKind, "odd", scope("scopeName: Tenant, operator: In, values: [a]"))
	rules, problems = add(NodeKind, "here", "selector: {matchLabels: {pool: a}}, "+memory).For(node)
	require.Len(t, rules, 2)
	require.Equal(t, ActiveRule{
		Rule{Name: "here/a", Metric: MemoryUsage, Series: rules[0].Series, Watermark: 48 << 30, AvoidanceThreshold: 1, RestoreThreshold: 1, ActionName: "evict"},
		Action{Name: "evict", CooldownSeconds: 300, Evicts: true, GraceSeconds: OwnGrace},
	}, rules[0])
	require.Len(t, problems, 2)
	require.Contains(t, problems[0], `NodeQOS broken is ignored: spec.rules[0].metricRule.name is "heat"`)
	require.Contains(t, problems[1], `PodQOS odd is ignored: spec.scopeSelector.matchExpressions[0].scopeName is "Tenant"`)
}

func FuzzCheck(f *testing.F) {
	f.Add(`{"spec":{"nodeQualityProbe":{"nodeLocalGet":{}},"rules":[{"name":"a","actionName":"a","metricRule":{"name":"gpu_power","value":"1.5k"}}]}}`)
	f.Add(`{"spec":{"scopeSelector":{"matchExpressions":[{"scopeName":"Priority","operator":"NotIn","values":["-3--1"]}]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if policy, findings := ReadPodQOS([]byte(text)); policy.Matches(&corev1.Pod{}) {
			require.NoError(t, findings.Err())
		}
		if policy, findings := ReadNodeQOS([]byte(text)); findings.Err() == nil {
			require.Positive(t, policy.Rules[0].Watermark)
		}
	})
}
