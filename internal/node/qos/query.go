package qos

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

var classes = map[corev1.PodQOSClass]abi.QosClass{
	corev1.PodQOSBestEffort: abi.QosClass_QOS_CLASS_BEST_EFFORT,
	corev1.PodQOSBurstable:  abi.QosClass_QOS_CLASS_BURSTABLE,
	corev1.PodQOSGuaranteed: abi.QosClass_QOS_CLASS_GUARANTEED,
}

// allowed returns the names of the actions that may be taken on a pod. Every step of a plan is checked against it.
func (c *cycle) allowed(pod *corev1.Pod) []string {
	if protected(pod) {
		return nil
	}
	return c.policies.Allowed(pod)
}

// describe sets the cycle's query, and the pods that its positions stand for.
func (c *cycle) describe(manifest *abi.Manifest) {
	s := c.sample
	c.query = &abi.QosQuery{
		TimeMs: s.Time.UnixMilli(), CpuMilli: s.CPUMilli, MemoryBytes: s.MemoryBytes, UnderPressure: tainted(s.Node) || conditionTrue(s.Node),
		MaxEvictions: uint32(c.MaxEvictions), Excess: c.Excess,
		Labels: guest.Pairs(s.Node.Labels, manifest.NodeLabels), Annotations: guest.Pairs(s.Node.Annotations, manifest.NodeAnnotations),
	}
	if c.State.Plugin == manifest.Name {
		c.query.State = c.State.PluginState
	}
	for _, metric := range slices.Sorted(maps.Keys(s.series)) {
		for _, each := range s.series[metric] {
			if each.Pod == nil && each.Disk == "" && each.Interface == "" {
				c.query.Samples = append(c.query.Samples, each.sample(metric))
			}
		}
	}

	candidates := map[string][]uint32{}
	for _, pod := range s.Pods {
		if use := s.Use(pod); use != nil && use.Rated {
			for _, action := range slices.Compact(slices.Sorted(slices.Values(c.allowed(pod)))) {
				candidates[action] = append(candidates[action], uint32(len(c.pods)))
			}
			c.pods, c.query.Pods = append(c.pods, pod), append(c.query.Pods, c.describePod(pod, use, manifest))
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(c.vanished)) {
		c.query.Pods = append(c.query.Pods, &abi.QosPod{Uid: string(uid), Vanished: true, CpuMilli: c.vanished[uid]})
	}
	for _, rule := range c.rules {
		c.query.Rules = append(c.query.Rules, describeRule(rule, s, candidates[rule.ActionName]))
	}
}

func describeRule(rule crane.ActiveRule, s *Sample, candidates []uint32) *abi.QosRule {
	action := rule.Action
	return &abi.QosRule{
		Name: rule.Name, Metric: string(rule.Metric), Watermark: float64(rule.Watermark), Preview: rule.Preview,
		AvoidanceThreshold: uint32(rule.AvoidanceThreshold), RestoreThreshold: uint32(rule.RestoreThreshold), CooldownSeconds: action.CooldownSeconds,
		Throttles: action.Throttles, MinCpuPercent: uint32(action.MinCPUPercent), StepCpuPercent: uint32(action.StepCPUPercent),
		Evicts: action.Evicts, GraceSeconds: action.GraceSeconds,
		Samples: s.Select(rule.Metric, rule.Series), Candidates: candidates,
	}
}

func (c *cycle) describePod(pod *corev1.Pod, use *PodUse, manifest *abi.Manifest) *abi.QosPod {
	described := &abi.QosPod{
		Uid: string(pod.UID), Priority: ptr.Deref(pod.Spec.Priority, 0), QosClass: classes[pod.Status.QOSClass],
		CpuMilli: use.CPUMilli, MemoryBytes: use.MemoryBytes, Cards: c.sample.cards[pod.UID],
		ElasticCpuMilli: elasticOf(pod, elasticCPU), ElasticMemoryBytes: elasticOf(pod, elasticMemory),
		Leaving: pod.DeletionTimestamp != nil || c.evicted[pod.UID],
		Labels:  guest.Pairs(pod.Labels, manifest.PodLabels), Annotations: guest.Pairs(pod.Annotations, manifest.PodAnnotations),
	}
	if pod.Status.StartTime != nil {
		described.StartTime = pod.Status.StartTime.Unix()
	}
	if manifest.PodNamespace {
		described.Namespace = pod.Namespace
	}
	for _, container := range use.Containers {
		spec := specOf(pod, container.Name)
		record, lowered := c.State.Lowered[container.ID]
		described.Containers = append(described.Containers, &abi.QosContainer{
			CpuMilli: container.CPUMilli.Value, QuotaUs: container.Quota, PeriodUs: container.Period, Lowered: lowered, OriginalQuotaUs: record.Original,
			RequestMilli: spec.Resources.Requests.Cpu().MilliValue(), LimitMilli: spec.Resources.Limits.Cpu().MilliValue(),
			ElasticMilli: elasticAmount(spec, elasticCPU),
		})
	}
	return described
}

// remember notes the pods of this sample, and which of the last one's are missing from it.
func (c *cycle) remember() {
	c.vanished, c.lastCPU = c.lastCPU, make(map[types.UID]float64, len(c.sample.uses))
	for uid, use := range c.sample.uses {
		if c.lastCPU[uid] = use.CPUMilli; use.Rated {
			delete(c.vanished, uid)
		}
	}
	listed := make(map[types.UID]bool, len(c.sample.Pods))
	for _, pod := range c.sample.Pods {
		listed[pod.UID] = true
	}
	maps.DeleteFunc(c.evicted, func(uid types.UID, _ bool) bool { return !listed[uid] })
	maps.DeleteFunc(c.State.Lowered, func(_ string, record Lowering) bool { return !listed[record.Pod] })
}
