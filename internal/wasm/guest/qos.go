package guest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Plan returns a plan that has a status for each rule, and only steps that the query allows. It may have more
// evictions than the query's cap, and raises past the original quota.
func (p *Plugin) Plan(query *abi.QosQuery) (*abi.QosPlan, error) {
	answer, err := p.call(abi.Op_OP_QOS, query, len(query.Pods)+len(query.Rules))
	if err == nil {
		err = checkPlan(answer.Plan, query)
	}
	if err != nil {
		return nil, p.Fault(err)
	}
	return answer.Plan, nil
}

func checkPlan(plan *abi.QosPlan, query *abi.QosQuery) error {
	switch {
	case plan == nil:
		return errors.New("it gave no plan")
	case len(plan.State) > abi.MaxStateBytes:
		return fmt.Errorf("its state is larger than the limit of %d MiB", abi.MaxStateBytes>>20)
	case len(plan.Statuses) != len(query.Rules):
		return fmt.Errorf("it gave %d statuses for %d rules", len(plan.Statuses), len(query.Rules))
	case slices.ContainsFunc(plan.Statuses, func(s abi.RuleStatus) bool { return abi.RuleStatus_name[int32(s)] == "" }):
		return errors.New("it gave a rule an unknown status")
	case plan.UnderPressure && !slices.ContainsFunc(query.Rules, func(r *abi.QosRule) bool { return !r.Preview }):
		return errors.New("it asked for the taint, but no rule may act")
	}
	return cmp.Or(checkEvictions(plan.Evictions, query), checkQuotas(plan.Quotas, query))
}

func checkEvictions(evictions []*abi.QosEviction, query *abi.QosQuery) error {
	named := map[uint32]bool{}
	for _, eviction := range evictions {
		rule, err := allowingRule(query, eviction.Rule, eviction.Pod)
		if err != nil {
			return fmt.Errorf("it would evict pod %d, but %w", eviction.Pod, err)
		}
		pod := query.Pods[eviction.Pod]
		switch {
		case !rule.Evicts:
			return fmt.Errorf("it would evict pod %d, but rule %s does not evict", eviction.Pod, rule.Name)
		case named[eviction.Pod] || pod.Leaving || pod.Refused:
			return fmt.Errorf("it would evict pod %d again", eviction.Pod)
		case !slices.ContainsFunc(rule.Samples, func(s *abi.Sample) bool { return s.CardId == "" || pod.Card(s.CardId) != nil }):
			return fmt.Errorf("it would evict pod %d, which is on no card that rule %s watches", eviction.Pod, rule.Name)
		}
		named[eviction.Pod] = true
	}
	return nil
}

func checkQuotas(quotas []*abi.QosQuota, query *abi.QosQuery) error {
	named := map[*abi.QosContainer]bool{}
	for _, quota := range quotas {
		if quota.Pod >= uint32(len(query.Pods)) || quota.Container >= uint32(len(query.Pods[quota.Pod].Containers)) {
			return fmt.Errorf("it set the quota of container %d of pod %d, which does not exist", quota.Container, quota.Pod)
		}
		container := query.Pods[quota.Pod].Containers[quota.Container]
		switch {
		case named[container] || container.Refused:
			return fmt.Errorf("it set a quota of pod %d again", quota.Pod)
		case quota.QuotaUs < abi.MinQuota && quota.QuotaUs != abi.NoQuota:
			return fmt.Errorf("it set a quota of %d µs, but the least is %d", quota.QuotaUs, abi.MinQuota)
		case abi.QuotaBelow(container.QuotaUs, quota.QuotaUs) && !container.Lowered:
			return fmt.Errorf("it would raise a quota of pod %d that Inlay did not lower", quota.Pod)
		case abi.QuotaBelow(quota.QuotaUs, container.QuotaUs):
			rule, err := allowingRule(query, quota.Rule, quota.Pod)
			if err != nil {
				return fmt.Errorf("it would throttle pod %d, but %w", quota.Pod, err)
			} else if !rule.Throttles {
				return fmt.Errorf("it would throttle pod %d, but rule %s does not throttle", quota.Pod, rule.Name)
			}
		}
		named[container] = true
	}
	return nil
}

func allowingRule(query *abi.QosQuery, position, pod uint32) (*abi.QosRule, error) {
	if position >= uint32(len(query.Rules)) {
		return nil, fmt.Errorf("there is no rule %d", position)
	}
	rule := query.Rules[position]
	if _, candidate := slices.BinarySearch(rule.Candidates, pod); !candidate {
		return nil, fmt.Errorf("it is not a candidate of rule %s", rule.Name)
	} else if rule.Preview {
		return nil, fmt.Errorf("rule %s is a preview", rule.Name)
	} else if len(rule.Samples) == 0 {
		return nil, fmt.Errorf("rule %s has no sample", rule.Name)
	}
	return rule, nil
}
