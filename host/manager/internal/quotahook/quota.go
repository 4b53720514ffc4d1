package quotahook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/quotas"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// What users write that the checks read.
var (
	placeLabels = []string{elasticquota.ParentLabel, elasticquota.IsParentLabel, elasticquota.TreeLabel}
	// usersAnnotations are those that the scheduler does not write.
	usersAnnotations = []string{
		elasticquota.WeightKey, elasticquota.AdmissionKey, elasticquota.TotalKey, elasticquota.UnschedulableKey,
		elasticquota.NamespacesKey, elasticquota.StrictKeysKey, elasticquota.MinRuntimeKey,
	}
)

var unfinished = client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")}

// defaultQuota leaves a missing parent or a malformed weight for checkQuota to refuse.
func (c *Checker) defaultQuota(ctx context.Context, q *quota) error {
	if q.Name == elasticquota.Root {
		return nil
	}
	metav1.SetMetaDataLabel(&q.ObjectMeta, elasticquota.ParentLabel, q.Parent())
	if q.Tree() == "" && q.Parent() != elasticquota.Root {
		stored := quotas.Read(ctx, c.Live)
		if parent := stored.One(q.Parent()); parent != nil && parent.Tree() != "" {
			q.Labels[elasticquota.TreeLabel] = parent.Tree()
		}
		if stored.Err() != nil {
			return hooks.Failed(stored.Err())
		}
	}
	if given, err := q.Resources(elasticquota.WeightKey); err == nil {
		weight := corev1.ResourceList{}
		for name, most := range q.Spec.Max {
			weight[name] = most
			if key := elasticquota.Canonical(name); has(given, key) {
				weight[name] = given[key]
			}
		}
		// A model that max leaves out may have a weight all the same.
		for name, amount := range given {
			if elasticquota.IsModelKey(name) && !has(q.Max(), name) {
				weight[name] = amount
			}
		}
		text, _ := json.Marshal(weight) // Quantities always encode.
		metav1.SetMetaDataAnnotation(&q.ObjectMeta, elasticquota.WeightKey, string(text))
	}
	return nil
}

// A review is one request about a quota, with the cluster as it is stored.
type review struct {
	*Checker
	ctx    context.Context
	stored *quotas.Reading
	// old is nil for a new quota.
	q, old   *quota
	children []*quota
}

func (c *Checker) checkQuota(ctx context.Context, change change[quota]) error {
	r := &review{Checker: c, ctx: ctx, stored: quotas.Read(ctx, c.Live), q: cmp.Or(change.new, change.old), old: change.old}
	var err error
	switch {
	case change.new == nil:
		err = r.deletion()
	case r.old != nil && !r.reshaped():
		err = r.edits()
	default:
		err = first(r.changeable, r.q.CheckResources, r.amounts, r.annotations, r.strictKeys, r.claims, r.place, r.relatives)
	}
	// A verdict on a part of the tree is worth nothing.
	return cmp.Or(hooks.Failed(r.stored.Err()), err)
}

func first(checks ...func() error) error {
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (r *review) reshaped() bool {
	q, old := r.q, r.old
	return !equality.Semantic.DeepEqual(q.Spec, old.Spec) || q.Parent() != old.Parent() || q.IsParent() != old.IsParent() || q.Tree() != old.Tree() ||
		q.Annotations[elasticquota.NamespacesKey] != old.Annotations[elasticquota.NamespacesKey]
}

// edits looks only at the annotations that change, so that a quota which is stored broken can be mended step by step.
func (r *review) edits() error {
	r.q = r.q.DeepCopy()
	maps.DeleteFunc(r.q.Annotations, func(key, value string) bool { return r.old.Annotations[key] == value })
	return r.annotations()
}

func (r *review) changeable() error {
	switch name := r.q.Name; {
	case r.old != nil && (name == elasticquota.Root || name == elasticquota.System):
		return fmt.Errorf("quota %s is built in and cannot be changed", name)
	case elasticquota.IsBuiltIn(name) && name != elasticquota.Root && (r.q.Parent() != elasticquota.Root || r.q.IsParent() || r.q.Tree() != ""):
		return fmt.Errorf("quota %s is built in, and stays a leaf under the root of the default tree", name)
	case r.old != nil && r.q.Tree() != r.old.Tree():
		return fmt.Errorf("quota %s is in tree %q, and label %s never changes; create a new quota instead", name, r.old.Tree(), elasticquota.TreeLabel)
	}
	return nil
}

func (r *review) annotations() error {
	if problems := r.q.Malformed(); len(problems) > 0 {
		return fmt.Errorf("quota %s: %w", r.q.Name, problems[0])
	}
	for _, namespace := range r.q.Namespaces() {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("quota %s: annotation %s lists %.80q, which no namespace can be called", r.q.Name, elasticquota.NamespacesKey, namespace)
		}
	}
	return nil
}

func (r *review) amounts() error {
	least, most := r.q.Min(), r.q.Limits()
	for _, name := range names(most) {
		if amount := most[name]; amount.Sign() < 0 {
			return fmt.Errorf("quota %s has a negative max of %s, %s", r.q.Name, name, &amount)
		}
	}
	for _, name := range names(least) {
		switch low, high := least[name], most[name]; {
		case low.Sign() < 0:
			return fmt.Errorf("quota %s has a negative min of %s, %s", r.q.Name, name, &low)
		case !has(most, name):
			return fmt.Errorf("quota %s has a min of %s but no max; add one", r.q.Name, name)
		case low.Cmp(high) > 0:
			return fmt.Errorf("quota %s has a min of %s %s, which is above its max of %s", r.q.Name, &low, name, &high)
		}
	}
	return nil
}

func (r *review) strictKeys() error {
	keys, _ := elasticquota.Strings(r.q.Annotations, elasticquota.StrictKeysKey) // annotations has reported the error.
	for _, key := range keys {
		name := elasticquota.Canonical(corev1.ResourceName(key))
		used, isUsed := r.q.Used()[name]
		if most, limited := r.q.Max()[name]; isUsed && (!limited || most.Cmp(used) < 0) {
			return fmt.Errorf("quota %s uses %s %s, and annotation %s keeps its max from being removed or set lower", r.q.Name, &used, key, elasticquota.StrictKeysKey)
		}
	}
	return nil
}

// claims checks that the name and the listed namespaces are the quota's alone.
func (r *review) claims() error {
	if r.old == nil {
		for _, other := range r.stored.Named(r.q.Name) {
			// In the same namespace it is for the API server to say AlreadyExists, which clients rely on.
			if other.Namespace != r.q.Namespace {
				return fmt.Errorf("a quota named %s exists in namespace %s; names are unique across the cluster", r.q.Name, other.Namespace)
			}
		}
	}
	added := slices.DeleteFunc(r.q.Namespaces(), func(namespace string) bool { return r.old != nil && slices.Contains(r.old.Namespaces(), namespace) })
	if len(added) == 0 {
		return nil
	}
	for _, other := range r.stored.All() {
		for _, namespace := range other.Namespaces() {
			if other.Name != r.q.Name && slices.Contains(added, namespace) {
				return fmt.Errorf("namespace %s is bound to quota %s already; take it out of that quota's annotation %s", namespace, other.Name, elasticquota.NamespacesKey)
			}
		}
	}
	return nil
}

func (r *review) deletion() error {
	var namespace corev1.Namespace
	if err := r.Live.Get(r.ctx, client.ObjectKey{Name: r.q.Namespace}, &namespace); client.IgnoreNotFound(err) != nil {
		return hooks.Failed(err)
	}
	// A namespace is emptied in the order of names and stops at a refusal, so a parent would hold it up for ever.
	emptying := namespace.DeletionTimestamp != nil
	switch {
	case len(r.stored.Named(r.q.Name)) > 1: // The other takes over.
		return nil
	case elasticquota.IsBuiltIn(r.q.Name) && emptying:
		return nil
	case elasticquota.IsBuiltIn(r.q.Name):
		return fmt.Errorf("quota %s is built in and cannot be deleted", r.q.Name)
	}
	for _, child := range r.stored.Children(r.q.Name) {
		if child.Name != r.q.Name && (!emptying || child.Namespace != r.q.Namespace) {
			return fmt.Errorf("quota %s has children, such as %s; delete or move them first", r.q.Name, child.Name)
		}
	}
	return r.withoutPods("be deleted")
}

// withoutPods refuses if an unfinished pod names the quota, or is in one of some namespaces.
func (r *review) withoutPods(action string, namespaces ...string) error {
	var searches []client.ListOption
	if len(validation.IsValidLabelValue(r.q.Name)) == 0 {
		searches = append(searches, client.MatchingLabels{elasticquota.NameLabel: r.q.Name})
	}
	for _, namespace := range namespaces {
		if len(validation.IsDNS1123Label(namespace)) == 0 {
			searches = append(searches, client.InNamespace(namespace))
		}
	}
	for _, search := range searches {
		var pods corev1.PodList
		// A page may be empty and yet not be the last.
		for more := true; more; more = pods.Continue != "" {
			if err := r.Live.List(r.ctx, &pods, search, unfinished, client.Limit(1), client.Continue(pods.Continue)); err != nil {
				return hooks.Failed(err)
			}
			if len(pods.Items) > 0 {
				return fmt.Errorf("quota %s cannot %s while it has pods, such as %s/%s; delete or move them first", r.q.Name, action, pods.Items[0].Namespace, pods.Items[0].Name)
			}
		}
	}
	return nil
}

func has(list corev1.ResourceList, name corev1.ResourceName) bool {
	_, found := list[name]
	return found
}

func names(list corev1.ResourceList) []corev1.ResourceName { return slices.Sorted(maps.Keys(list)) }
