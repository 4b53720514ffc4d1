package check

import (
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// loads are the percent in use of a node's CPU, memory and card, in one sample after another. Below zero there is no sample.
var loads = []float64{50, 90, 95, -1, 99, 40, 40, 40, 40, 10}

// exercisePlanner plays the loads on a few nodes, of which one instance serves all, as in the simulator.
func exercisePlanner(s *session) {
	for _, n := range s.inOrder(len(s.values) + 1) {
		node := s.busyNode(n)
		for i, load := range loads {
			question := describe(fmt.Sprintf("sample %d of node %d", i+1, n), node.Labels, node.Annotations)
			if !s.cycle(question, node, load) {
				break
			}
		}
	}
}

// busyNode has pods of each class. The first is protected, the second is terminating, and the last has vanished.
func (s *session) busyNode(n int) *abi.QosQuery {
	const pods = 9
	m := s.Manifest
	node := &abi.QosQuery{
		TimeMs: 1_800_000_000_000, CpuMilli: 16_000, MemoryBytes: 64 << 30, MaxEvictions: 5, Excess: 0.1,
		Labels: s.pairs(m.NodeLabels, n), Annotations: s.pairs(m.NodeAnnotations, n),
	}
	var candidates []uint32
	for i := range pods {
		container := &abi.QosContainer{CpuMilli: float64(i%5) * 400, QuotaUs: abi.NoQuota, PeriodUs: 100_000}
		if i%3 > 0 {
			container.RequestMilli, container.LimitMilli, container.QuotaUs = 100, 4000, 400_000
		}
		node.Pods = append(node.Pods, &abi.QosPod{
			Uid: fmt.Sprint("pod-", i), Priority: int32(i % 2), QosClass: abi.QosClass(1 + i%3), StartTime: int64(i), Leaving: i == 1,
			CpuMilli: container.CpuMilli, MemoryBytes: int64(i) << 30, Containers: []*abi.QosContainer{container},
			Cards:     []*abi.CardUse{{CardId: fmt.Sprint("card-", i%2), MemoryBytes: 8 << 30, MemoryPercent: 10, UtilizationPercent: -1}},
			Namespace: "team", Labels: s.pairs(m.PodLabels, n+i), Annotations: s.pairs(m.PodAnnotations, n+i),
		})
		if i > 0 {
			candidates = append(candidates, uint32(i))
		}
	}
	node.Pods = append(node.Pods, &abi.QosPod{Uid: "gone", Vanished: true, CpuMilli: 100})
	node.Rules = []*abi.QosRule{
		{Metric: "cpu_total_utilization", Watermark: 50, Throttles: true, Evicts: true, Preview: true},
		{Metric: "cpu_total_utilization", Watermark: 60, Throttles: true, MinCpuPercent: 10, StepCpuPercent: 50},
		{Metric: "memory_total_utilization", Watermark: 85, Evicts: true, GraceSeconds: -1},
		{Metric: "gpu_memory_utilization", Watermark: 85, Evicts: true, GraceSeconds: 5},
		{Metric: "cpu_load_1_min", Watermark: 90},
	}
	for i, rule := range node.Rules {
		rule.Name, rule.AvoidanceThreshold, rule.RestoreThreshold, rule.CooldownSeconds = fmt.Sprint("sample/rule-", i), uint32(1+i%2), 2, 15
		rule.Candidates = candidates
	}
	return m.QosView(node)
}

// cycle has the first step of a plan fail and asks again, and then carries that plan out.
func (s *session) cycle(question string, node *abi.QosQuery, load float64) bool {
	node.TimeMs, node.Samples = node.TimeMs+10_000, nil
	for _, rule := range node.Rules {
		if rule.Samples = nil; load >= 0 {
			rule.Samples = []*abi.Sample{{Metric: rule.Metric, Value: load}}
			if rule.Metric == "gpu_memory_utilization" {
				rule.Samples[0].CardId = "card-0"
			}
		}
		if !rule.Preview {
			node.Samples = append(node.Samples, rule.Samples...)
		}
	}
	query := node.CloneVT()
	plan := s.plan(question, query)
	if plan != nil && len(plan.Evictions)+len(plan.Quotas) > 0 {
		if len(plan.Evictions) > 0 {
			query.Pods[plan.Evictions[0].Pod].Refused = true
		} else {
			query.Pods[plan.Quotas[0].Pod].Containers[plan.Quotas[0].Container].Refused = true
		}
		plan = s.plan(question+", after a refusal", query)
	}
	if plan == nil {
		return false
	}
	node.State, node.UnderPressure = plan.State, plan.UnderPressure
	for _, eviction := range plan.Evictions {
		node.Pods[eviction.Pod].Leaving = true
	}
	for _, quota := range plan.Quotas {
		container := node.Pods[quota.Pod].Containers[quota.Container]
		if !container.Lowered {
			container.OriginalQuotaUs = container.QuotaUs
		}
		container.QuotaUs = container.OriginalQuotaUs
		if container.Lowered = abi.QuotaBelow(quota.QuotaUs, container.OriginalQuotaUs); container.Lowered {
			container.QuotaUs = quota.QuotaUs
		}
	}
	node.Pods = slices.DeleteFunc(node.Pods, (*abi.QosPod).GetVanished)
	return true
}

// plan returns nil after a fault.
func (s *session) plan(question string, query *abi.QosQuery) (plan *abi.QosPlan) {
	s.call("plan", question, func() (err error) {
		plan, err = s.Plan(query)
		return err
	})
	text := fmt.Sprintf("pressure %t, statuses %v, state %.60q", plan.GetUnderPressure(), plan.GetStatuses(), plan.GetState())
	for _, eviction := range plan.GetEvictions() {
		text += fmt.Sprint(", evict pod ", eviction.Pod)
	}
	for _, quota := range plan.GetQuotas() {
		text += fmt.Sprintf(", quota %d for pod %d", quota.QuotaUs, quota.Pod)
	}
	s.answers[question] = answer{text: text}
	return plan
}
