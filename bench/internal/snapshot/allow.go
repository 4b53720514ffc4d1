package snapshot

import (
	"encoding/json"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// pinnedKey marks a DaemonSet's pod or a static one, which can run only where it does.
const pinnedKey = "inlay.dev/pinned"

// An allowList makes new objects from the fields that it names. Nothing is copied and then cleaned, so a field that
// Kubernetes adds later stays out.
type allowList struct {
	vendors hami.Vendors
	// These are annotations.
	ofNodes, ofPods, ofQuotas []string
}

func newAllowList(extra []string) allowList {
	a := allowList{vendors: hami.DefaultVendors()}
	a.ofNodes = append([]string{hami.CordonKey, hami.TopologyKey, "node.koordinator.sh/reservation"}, extra...)
	a.ofPods = append([]string{
		"hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "hami.io/device-scoring-weights",
		podgroup.NameKey, podgroup.MinKey, podgroup.TopologyKey, podgroup.PreferredKey, podgroup.RunTimeKey,
	}, extra...)
	a.ofQuotas = append([]string{
		elasticquota.WeightKey, elasticquota.NamespacesKey, elasticquota.StrictKeysKey, elasticquota.AdmissionKey,
		elasticquota.TotalKey, elasticquota.UnschedulableKey, elasticquota.ResourceKeysKey, elasticquota.MinRuntimeKey,
	}, extra...)
	for _, v := range a.vendors {
		a.ofNodes = append(a.ofNodes, v.RegisterKey)
		a.ofPods = append(a.ofPods, v.AllocatedKey, v.UseTypeKey, v.AvoidTypeKey, v.UseIDKey, v.AvoidIDKey, v.NUMABindKey, v.ModeKey)
	}
	return a
}

func meta(o metav1.Object, annotations []string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), Labels: maps.Clone(o.GetLabels())}
	for _, key := range annotations {
		if value, found := o.GetAnnotations()[key]; found {
			metav1.SetMetaDataAnnotation(&m, key, value)
		}
	}
	return m
}

func (a allowList) node(live *corev1.Node) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: meta(live, a.ofNodes),
		Spec:       corev1.NodeSpec{Unschedulable: live.Spec.Unschedulable, Taints: live.Spec.Taints},
		Status:     corev1.NodeStatus{Capacity: live.Status.Capacity, Allocatable: live.Status.Allocatable},
	}
	// A registration may carry further fields of any content.
	for _, v := range a.vendors {
		if node.Annotations[v.RegisterKey] != "" {
			cards, _ := v.CardsOn(live)                               // The scheduler too takes a bad one for no cards.
			known, _ := json.Marshal(append([]hami.Card{}, cards...)) // Cards always encode.
			node.Annotations[v.RegisterKey] = string(known)
		}
	}
	return node
}

func (a allowList) pod(live *corev1.Pod) *corev1.Pod {
	spec := &live.Spec
	pod := &corev1.Pod{ObjectMeta: meta(live, a.ofPods), Spec: corev1.PodSpec{
		NodeName: spec.NodeName, SchedulerName: spec.SchedulerName, SchedulingGates: spec.SchedulingGates,
		Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, PreemptionPolicy: spec.PreemptionPolicy,
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		InitContainers: containers(spec.InitContainers), Containers: containers(spec.Containers), Overhead: spec.Overhead,
		ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
	}}
	pod.CreationTimestamp, pod.Status.StartTime = live.CreationTimestamp, live.Status.StartTime
	keepClaimNames(pod, live)
	if spec.Resources != nil {
		pod.Spec.Resources = &corev1.ResourceRequirements{Requests: spec.Resources.Requests, Limits: spec.Resources.Limits}
	}
	if owner := metav1.GetControllerOf(live); owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, pinnedKey, "true")
	}
	return pod
}

func containers(live []corev1.Container) (kept []corev1.Container) {
	for _, c := range live {
		container := corev1.Container{
			Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: corev1.ResourceRequirements{Requests: c.Resources.Requests, Limits: c.Resources.Limits, Claims: c.Resources.Claims},
		}
		for _, p := range c.Ports {
			if p.HostPort != 0 {
				container.Ports = append(container.Ports, corev1.ContainerPort{HostIP: p.HostIP, HostPort: p.HostPort, ContainerPort: p.ContainerPort, Protocol: p.Protocol})
			}
		}
		kept = append(kept, container)
	}
	return kept
}

func (a allowList) quota(live *elasticquota.ElasticQuota) *elasticquota.ElasticQuota {
	return &elasticquota.ElasticQuota{ObjectMeta: meta(live, a.ofQuotas), Spec: live.Spec}
}

// namespace leaves out Pod Security's labels, since a pod without its security context would be refused.
func namespace(live *corev1.Namespace) *corev1.Namespace {
	kept := &corev1.Namespace{ObjectMeta: meta(live, nil)}
	maps.DeleteFunc(kept.Labels, func(key, _ string) bool { return strings.HasPrefix(key, "pod-security.kubernetes.io/") })
	return kept
}

func priorityClass(live *schedulingv1.PriorityClass) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: live.Name}, Value: live.Value, GlobalDefault: live.GlobalDefault, PreemptionPolicy: live.PreemptionPolicy,
	}
}

func disruptionBudget(live *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	spec, status := &live.Spec, &live.Status
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: meta(live, nil),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: spec.Selector, MinAvailable: spec.MinAvailable, MaxUnavailable: spec.MaxUnavailable, UnhealthyPodEvictionPolicy: spec.UnhealthyPodEvictionPolicy,
		},
		Status: policyv1.PodDisruptionBudgetStatus{
			DisruptionsAllowed: status.DisruptionsAllowed, CurrentHealthy: status.CurrentHealthy, DesiredHealthy: status.DesiredHealthy, ExpectedPods: status.ExpectedPods,
		},
	}
}

func resourceQuota(live *corev1.ResourceQuota) *corev1.ResourceQuota {
	spec := corev1.ResourceQuotaSpec{Hard: live.Spec.Hard, Scopes: live.Spec.Scopes, ScopeSelector: live.Spec.ScopeSelector}
	return &corev1.ResourceQuota{ObjectMeta: meta(live, nil), Spec: spec}
}
