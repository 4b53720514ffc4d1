package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	quotautil "k8s.io/apiserver/pkg/quota/v1"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// With returns the cluster to simulate. A profile's nodes, quotas and pods are added; its nodes and quotas take the
// place of those with their names. With again, every pod that could run elsewhere loses its node.
func (s *Snapshot) With(ctx context.Context, profile *workload.Workload, schedulerName string, again bool) (*Snapshot, error) {
	next := &Snapshot{Namespaces: slices.Clone(s.Namespaces), PriorityClasses: slices.Clone(s.PriorityClasses), ResourceQuotas: s.ResourceQuotas, Taken: s.Taken}
	for _, budget := range s.DisruptionBudgets {
		next.DisruptionBudgets = append(next.DisruptionBudgets, countedBudget(budget))
	}
	nodes, replaced := make([]*corev1.Node, len(profile.Nodes)), sets.New[string]()
	for i, spec := range profile.Nodes {
		var err error
		if nodes[i], err = spec.Node(ctx); err != nil {
			return nil, err
		}
		replaced.Insert(spec.Name)
	}
	var pods []*corev1.Pod
	for _, spec := range slices.Concat(profile.Running, profile.Pods) {
		pods = append(pods, spec.Object(schedulerName))
	}
	for _, node := range overlay(s.Nodes, nodes, func(_, added *corev1.Node) *corev1.Node { return added }) {
		next.Nodes = append(next.Nodes, simulated(node, profile.HandOver))
	}
	for _, q := range overlay(s.Quotas, profile.Quotas, overrideQuota) {
		typed := elasticquota.New(q.Namespace, q.Name)
		typed.ObjectMeta, typed.Spec = q.ObjectMeta, q.Spec
		next.Quotas = append(next.Quotas, typed)
	}
	vendors, addGroupTerms, quotas := hami.DefaultVendors(), s.groupTerms(), elasticquota.NewIndex(next.Quotas, elasticquota.Gates{})
	for _, pod := range slices.Concat(s.Pods, pods) {
		pod = admissible(pod)
		pod.Spec.SchedulerName = schedulerName
		// A node that is replaced has other cards.
		if pod.Spec.NodeName == "" || pod.Annotations[pinnedKey] == "" && (again || replaced.Has(pod.Spec.NodeName)) {
			pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{}
			for _, v := range vendors {
				delete(pod.Annotations, v.AllocatedKey)
			}
		}
		addGroupTerms(pod)
		chooseQuota(pod, quotas)
		next.classify(pod)
		next.Pods = append(next.Pods, pod)
	}
	// A profile numbers its pods, so only by chance, or in a snapshot of a simulation, is a name taken.
	taken := sets.New[string]()
	for _, pod := range next.Pods {
		for taken.Has(key(pod)) {
			pod.Name += "-added"
		}
		taken.Insert(key(pod))
	}
	if err := next.carryDRA(ctx, s, profile, replaced); err != nil {
		return nil, err
	}
	next.addNamespaces()
	return next, next.checkSize()
}

func overlay[T metav1.Object](base, added []T, merge func(old, added T) T) []T {
	all, positions := slices.Clone(base), map[string]int{}
	for i, o := range base {
		positions[o.GetName()] = i
	}
	for _, o := range added {
		if i, found := positions[o.GetName()]; found {
			all[i] = merge(all[i], o)
		} else {
			all = append(all, o)
		}
	}
	return all
}

// overrideQuota keeps what a profile has no word for, such as the quota's namespaces, and its place in the tree
// unless the profile nests it.
func overrideQuota(old, added *elasticquota.ElasticQuota) *elasticquota.ElasticQuota {
	q := elasticquota.New(old.Namespace, old.Name)
	q.Spec = added.Spec
	for _, from := range []*elasticquota.ElasticQuota{old, added} {
		maps.Copy(q.Labels, from.Labels)
		maps.Copy(q.Annotations, from.Annotations)
	}
	if added.Parent() == elasticquota.Root {
		q.Labels[elasticquota.ParentLabel] = old.Parent()
	}
	// As the manager's webhook would, give a resource that is new in the max a weight. Without one it gets only its min.
	if given, _ := q.Resources(elasticquota.WeightKey); len(given) > 0 { // The scheduler ignores a malformed one.
		weight := maps.Clone(q.Spec.Max)
		maps.Copy(weight, quotautil.Mask(q.Spelled(given), quotautil.ResourceNames(weight)))
		text, _ := json.Marshal(weight) // Quantities always encode.
		q.Annotations[elasticquota.WeightKey] = string(text)
	}
	return q
}

// simulated hands a node to KWOK. One that was not ready still has its taint.
func simulated(saved *corev1.Node, handOver hami.HandOver) *corev1.Node {
	node := saved.DeepCopy()
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, hami.KWOKKey, hami.KWOKValue)
	node.Annotations[hami.HandOverKey] = string(handOver)
	node.Status.Phase = corev1.NodeRunning
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}}
	return node
}

// admissible returns a copy that an API server takes, though it has admitted the pod once before.
func admissible(saved *corev1.Pod) *corev1.Pod {
	pod := saved.DeepCopy()
	pod.Status = corev1.PodStatus{StartTime: pod.Status.StartTime, ExtendedResourceClaimStatus: pod.Status.ExtendedResourceClaimStatus}
	spec := &pod.Spec
	// No kubelet may be there to confirm that a victim has stopped.
	spec.AutomountServiceAccountToken, spec.TerminationGracePeriodSeconds = new(false), new(int64(0))
	for row := range hami.Rows(pod) {
		hami.ContainerAt(pod, row).Image = "example.com/workload"
	}
	if len(spec.Overhead) > 0 {
		foldOverhead(spec)
	}
	for i := range spec.TopologySpreadConstraints {
		c := &spec.TopologySpreadConstraints[i]
		c.MatchLabelKeys = unmerged(c.MatchLabelKeys, c.LabelSelector)
	}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil {
		unmergeTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		unmergeTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return pod
}

// foldOverhead moves the overhead, which is refused without its RuntimeClass, into whatever may set the pod's size.
func foldOverhead(spec *corev1.PodSpec) {
	stated := func(list corev1.ResourceList) corev1.ResourceList {
		return quotautil.Mask(spec.Overhead, quotautil.ResourceNames(list))
	}
	add := func(r *corev1.ResourceRequirements, requests corev1.ResourceList) {
		r.Requests, r.Limits = quotautil.Add(r.Requests, requests), quotautil.Add(r.Limits, stated(r.Limits))
	}
	add(&spec.Containers[0].Resources, spec.Overhead)
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways {
			add(&c.Resources, spec.Overhead)
		}
	}
	// What the pod does not state for itself comes from its containers.
	if spec.Resources != nil {
		add(spec.Resources, stated(spec.Resources.Requests))
	}
	spec.Overhead = nil
}

// unmerged drops the keys that an API server has already put in the selector, since it refuses them in both.
func unmerged(keys []string, selector *metav1.LabelSelector) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		return selector != nil && slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == key })
	})
}

func unmergeTerms(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
	unmerge := func(t *corev1.PodAffinityTerm) {
		t.MatchLabelKeys, t.MismatchLabelKeys = unmerged(t.MatchLabelKeys, t.LabelSelector), unmerged(t.MismatchLabelKeys, t.LabelSelector)
	}
	for i := range required {
		unmerge(&required[i])
	}
	for i := range preferred {
		unmerge(&preferred[i].PodAffinityTerm)
	}
}

// classify gives a pod a class that says what the pod does. The API server insists on that, but a pod's own class
// may have been deleted or replaced since the pod was made.
func (s *Snapshot) classify(pod *corev1.Pod) {
	spec := &pod.Spec
	find := func(name string) *schedulingv1.PriorityClass {
		for _, class := range s.PriorityClasses {
			if class.Name == name || name == "" && class.GlobalDefault {
				return class
			}
		}
		return nil
	}
	orUsual := func(policy *corev1.PreemptionPolicy) corev1.PreemptionPolicy {
		return *cmp.Or(policy, new(corev1.PreemptLowerPriority))
	}
	class := find(spec.PriorityClassName)
	if class == nil && spec.PriorityClassName == "" {
		class = &schedulingv1.PriorityClass{}
	}
	if spec.Priority == nil {
		given := cmp.Or(class, &schedulingv1.PriorityClass{})
		spec.Priority, spec.PreemptionPolicy = new(given.Value), given.PreemptionPolicy
	}
	policy := orUsual(spec.PreemptionPolicy)
	if class != nil && class.Value == *spec.Priority && orUsual(class.PreemptionPolicy) == policy {
		return
	}
	spec.PriorityClassName = strings.ToLower(fmt.Sprintf("snapshot-%d-%s", *spec.Priority, policy))
	if find(spec.PriorityClassName) == nil {
		s.PriorityClasses = append(s.PriorityClasses, &schedulingv1.PriorityClass{
			ObjectMeta: metav1.ObjectMeta{Name: spec.PriorityClassName}, Value: *spec.Priority, PreemptionPolicy: &policy,
		})
	}
}
