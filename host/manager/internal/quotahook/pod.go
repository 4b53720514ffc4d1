package quotahook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	lists "k8s.io/apiserver/pkg/quota/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotas"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// quotaOf returns nil for a pod without a stored quota. It trusts the cache only for an answer that lets the pod in.
func (c *Checker) quotaOf(ctx context.Context, pod *corev1.Pod) (*quota, error) {
	index, err := c.Store.Cached(ctx)
	if err != nil {
		return nil, hooks.Failed(err)
	}
	label, stored := pod.Labels[elasticquota.NameLabel], quotas.Read(ctx, c.Live)
	q := index.ByName[cmp.Or(label, index.Of(pod))]
	switch {
	case label != "" && (q == nil || c.takesNoPods(q)):
		q = stored.One(label)
	case q != nil && c.takesNoPods(q):
		index = elasticquota.NewIndex(stored.All(), c.Gates)
		q = index.ByName[index.Of(pod)]
	}
	return q, hooks.Failed(stored.Err())
}

func (c *Checker) takesNoPods(q *quota) bool { return q.IsParent() && !c.Gates.ParentQuotaSubmitPod }

func (c *Checker) checkPod(ctx context.Context, change change[corev1.Pod]) error {
	pod, old := change.new, change.old
	switch {
	case pod == nil:
		return nil
	case old != nil && elasticquota.Preemptible(old) != elasticquota.Preemptible(pod):
		return fmt.Errorf("label %s cannot change; create a new pod instead", elasticquota.PreemptibleLabel)
	case old != nil && old.Labels[elasticquota.NameLabel] == pod.Labels[elasticquota.NameLabel]:
		return nil
	}
	index, err := c.Store.Cached(ctx)
	if err != nil {
		return hooks.Failed(err)
	}
	stored, counted := quotas.Read(ctx, c.Live), c.Gates.Admission && (old == nil || c.Gates.AdmissionOnUpdate)
	switch refusal := stored.CheckPod(index, pod); {
	case stored.Err() != nil:
		return hooks.Failed(stored.Err())
	case refusal != nil && counted:
		return refusal
	case refusal != nil:
		change.warn("Inlay will not place this pod yet: " + refusal.Error())
		return nil
	}
	q, err := c.quotaOf(ctx, pod)
	switch {
	case err != nil:
		return err
	case q != nil && c.takesNoPods(q):
		return fmt.Errorf("the pod would be in quota %s, which holds quotas rather than pods; name one of its children in label %s", q.Name, elasticquota.NameLabel)
	case !counted || q == nil || elasticquota.IsBuiltIn(q.Name):
		return nil
	}
	if old != nil {
		if was, err := c.quotaOf(ctx, old); err != nil || was != nil && was.Name == q.Name {
			return err
		}
	}
	return c.admit(ctx, client.ObjectKeyFromObject(q), podspec.Demand(c.Vendors, pod, c.Gates), change.dryRun)
}

// admit counts a pod in its quota's child-request at once, since the scheduler takes up to a second to.
func (c *Checker) admit(ctx context.Context, key client.ObjectKey, request corev1.ResourceList, dryRun bool) error {
	defer c.lock(key.Name)()
	for {
		q := &quota{}
		if err := c.Live.Get(ctx, key, q); err != nil {
			return hooks.Failed(err)
		}
		// A malformed annotation counts as absent, as it does for the scheduler.
		asked, _ := q.Resources(elasticquota.ChildRequestKey)
		limit, _ := q.Resources(elasticquota.AdmissionKey)
		if limit == nil {
			limit = q.Max()
		}
		counted := lists.Mask(request, names(q.Max()))
		total := lists.Add(asked, counted)
		for _, name := range names(counted) {
			if amount, sum, most := counted[name], total[name], limit[name]; has(limit, name) && sum.Cmp(most) > 0 {
				return fmt.Errorf("quota %s admits pods that ask for %s %s in all, and this pod's %s would make %s", q.Name, &most, name, &amount, &sum)
			}
		}
		if dryRun || len(counted) == 0 {
			return nil
		}
		raised := q.DeepCopy()
		text, _ := json.Marshal(total) // Quantities always encode.
		metav1.SetMetaDataAnnotation(&raised.ObjectMeta, elasticquota.ChildRequestKey, string(text))
		if err := c.Writer.Patch(ctx, raised, client.MergeFromWithOptions(q, client.MergeFromWithOptimisticLock{})); !errors.IsConflict(err) {
			return hooks.Failed(err)
		}
	}
}

// confinePod keeps a pod of a profile's tree on that profile's nodes.
func (c *Checker) confinePod(ctx context.Context, pod *corev1.Pod) error {
	q, err := c.quotaOf(ctx, pod)
	if err != nil || q == nil || q.Tree() == "" {
		return err
	}
	var profiles elasticquota.ElasticQuotaProfileList
	// A list that is certain to be current makes the pod wait, so it is the second choice.
	recent := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	for _, freshness := range []*client.ListOptions{recent, {}} {
		if err := c.Live.List(ctx, &profiles, client.MatchingLabels{elasticquota.TreeLabel: q.Tree()}, freshness); err != nil {
			return hooks.Failed(err)
		}
		if len(profiles.Items) > 0 {
			addAffinity(pod, nodeRequirements(profiles.Items[0].Spec.NodeSelector))
			break
		}
	}
	return nil
}

func nodeRequirements(selector *metav1.LabelSelector) (all []corev1.NodeSelectorRequirement) {
	if selector == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		all = append(all, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{selector.MatchLabels[key]}})
	}
	for _, e := range selector.MatchExpressions {
		all = append(all, corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOperator(e.Operator), Values: e.Values})
	}
	return all
}

// addAffinity adds to every term, since a node need match only one.
func addAffinity(pod *corev1.Pod, requirements []corev1.NodeSelectorRequirement) {
	if len(requirements) == 0 {
		return
	}
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	nodes := cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(nodes.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{})
	pod.Spec.Affinity.NodeAffinity, nodes.RequiredDuringSchedulingIgnoredDuringExecution = nodes, required
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, requirements...)
	}
}
