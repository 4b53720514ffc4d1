package crane

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// Policies is a cluster's objects at one moment. The zero value has none.
type Policies struct {
	nodes   []checkedNodeQOS
	pods    []PodQOS
	actions map[string]Action
	// refused says why PodQOS and AvoidanceAction objects are left out.
	refused []string
}

type checkedNodeQOS struct {
	NodeQOS
	err error
}

// NewPolicies leaves out the objects that a webhook would have refused.
func NewPolicies(objects []*unstructured.Unstructured) *Policies {
	p := &Policies{actions: map[string]Action{}}
	for _, object := range slices.SortedFunc(slices.Values(objects), func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetKind(), b.GetKind()), cmp.Compare(a.GetName(), b.GetName()))
	}) {
		text, _ := object.MarshalJSON() // No text is refused like any other that is not JSON.
		var err error
		switch object.GetKind() {
		case NodeKind:
			policy, findings := ReadNodeQOS(text)
			p.nodes = append(p.nodes, checkedNodeQOS{policy, findings.Err()})
		case PodKind:
			policy, findings := ReadPodQOS(text)
			p.pods, err = append(p.pods, policy), findings.Err()
		case ActionKind:
			action, findings := ReadAction(text)
			if err = findings.Err(); err == nil {
				p.actions[action.Name] = action
			}
		}
		if err != nil {
			p.refused = append(p.refused, fmt.Sprintf("%s %s is ignored: %v", object.GetKind(), object.GetName(), err))
		}
	}
	return p
}

// HasRules reports whether there is any NodeQOS.
func (p *Policies) HasRules() bool { return len(p.nodes) > 0 }

// An ActiveRule is a rule whose action exists.
type ActiveRule struct {
	Rule
	Action Action
}

// For returns a node's rules, and what was left out that could bear on it.
func (p *Policies) For(node *corev1.Node) (rules []ActiveRule, problems []string) {
	local := false
	for _, policy := range p.nodes {
		if !policy.Nodes.Matches(labels.Set(node.Labels)) {
			continue
		}
		if policy.err != nil {
			problems = append(problems, fmt.Sprintf("%s %s is ignored: %v", NodeKind, policy.Name, policy.err))
			continue
		}
		local = local || policy.Local
		for _, rule := range policy.Rules {
			if action, found := p.actions[rule.ActionName]; found {
				rules = append(rules, ActiveRule{rule, action})
			} else {
				problems = append(problems, fmt.Sprintf("Rule %s is ignored: there is no valid %s named %s", rule.Name, ActionKind, rule.ActionName))
			}
		}
	}
	if len(rules)+len(problems) > 0 {
		problems = append(problems, p.refused...)
	}
	if !local {
		return nil, problems
	}
	return rules, problems
}

// Allowed returns the names of the actions that may be taken on a pod.
func (p *Policies) Allowed(pod *corev1.Pod) []string {
	var actions []string
	for _, policy := range p.pods {
		if policy.Matches(pod) {
			actions = append(actions, policy.Actions...)
		}
	}
	return actions
}
