package quotahook

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	lists "k8s.io/apiserver/pkg/quota/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// place checks what the quota's labels mean for its children and its pods.
func (r *review) place() error {
	q := r.q
	if q.Name == elasticquota.Root {
		return nil
	}
	r.children = r.others(q.Name, q.Name)
	switch {
	case len(r.children) > 0 && !q.IsParent() && (r.old == nil || r.old.IsParent()):
		return fmt.Errorf(`quota %s has children, such as %s, so it needs the label %s: "true"`, q.Name, r.children[0].Name, elasticquota.IsParentLabel)
	case q.IsParent() && r.old != nil && !r.old.IsParent():
		return r.withoutPods("become a parent", append(q.Namespaces(), q.Name)...)
	}
	return nil
}

// others returns a parent's children but one.
func (r *review) others(parent, except string) []*quota {
	return slices.DeleteFunc(r.stored.Children(parent), func(q *quota) bool { return q.Name == except })
}

// relatives checks the quota against those above, below and beside it.
func (r *review) relatives() error {
	q := r.q
	path, err := r.stored.Ancestry(q).Path(q)
	if err != nil || q.Name == elasticquota.Root {
		return err
	}
	if err := r.depth(len(path)); err != nil {
		return err
	}
	exempt := q.IsTreeRoot() || q.Labels[elasticquota.ForceUpdateLabel] == "true"
	for _, child := range r.children {
		if err := r.belongs(child, q); err != nil {
			return err
		}
	}
	if len(path) > 1 {
		if err := r.belongs(q, path[1]); err != nil {
			return err
		}
		if !exempt {
			if err := covers(path[1], append(r.others(q.Parent(), q.Name), q)); err != nil {
				return err
			}
		}
	}
	if exempt {
		return nil
	}
	return first(func() error { return covers(q, r.children) }, func() error { return r.guarantee(path) })
}

// depth checks the quotas that a new or moved one takes along to its level.
func (r *review) depth(level int) error {
	if len(r.children) == 0 || r.old != nil && r.old.Parent() == r.q.Parent() {
		return nil
	}
	below := map[string][]string{}
	for name, q := range elasticquota.NewIndex(r.stored.All(), r.Gates).ByName {
		if name != r.q.Name {
			below[q.Parent()] = append(below[q.Parent()], name)
		}
	}
	for row := below[r.q.Name]; len(row) > 0; {
		if level++; level > elasticquota.MaxDepth {
			return fmt.Errorf("with quota %s under %s, quota %s would be more than %d levels deep", r.q.Name, r.q.Parent(), slices.Min(row), elasticquota.MaxDepth)
		}
		var next []string
		for _, name := range row {
			next = append(next, below[name]...)
		}
		row = next
	}
	return nil
}

func (r *review) belongs(child, parent *quota) error {
	lacking := func(have, need corev1.ResourceList) []corev1.ResourceName {
		return slices.DeleteFunc(names(need), func(name corev1.ResourceName) bool { return has(have, name) })
	}
	notAbove, notBelow, noMin := lacking(parent.Max(), child.Max()), lacking(child.Max(), parent.Max()), lacking(parent.Min(), child.Min())
	// Every quota of a tree counts the models that any of them names.
	notAbove, notBelow = slices.DeleteFunc(notAbove, elasticquota.IsModelKey), slices.DeleteFunc(notBelow, elasticquota.IsModelKey)
	switch {
	case !parent.IsParent():
		return fmt.Errorf(`the parent of quota %s is %s, which lacks the label %s: "true"`, child.Name, parent.Name, elasticquota.IsParentLabel)
	case child.Tree() != parent.Tree():
		return fmt.Errorf("quota %s is in tree %q, but its parent %s is in tree %q", child.Name, child.Tree(), parent.Name, parent.Tree())
	case len(notAbove) > 0:
		return fmt.Errorf("quota %s has a max of %v, and its parent %s must have one too", child.Name, notAbove, parent.Name)
	case len(notBelow) > 0 && !r.Gates.UpdateResourceKey:
		return fmt.Errorf("quota %s has a max of %v, and its child %s must have one too, unless gate ElasticQuotaEnableUpdateResourceKey is on",
			parent.Name, notBelow, child.Name)
	case len(noMin) > 0:
		return fmt.Errorf("quota %s has a min of %v, and its parent %s must have one too", child.Name, noMin, parent.Name)
	}
	return nil
}

// covers checks that a parent's min holds its children's.
func covers(parent *quota, children []*quota) error {
	var sum corev1.ResourceList
	for _, child := range children {
		sum = lists.Add(sum, child.Min())
	}
	if name := exceeded(sum, parent.Min()); name != "" {
		promised, least := sum[name], parent.Min()[name]
		return fmt.Errorf(`the children of quota %s would have mins of %s %s in all, but its own min is %s; raise that, lower theirs, or set the label %s: "true"`,
			parent.Name, &promised, name, &least, elasticquota.ForceUpdateLabel)
	}
	return nil
}

// exceeded returns the first resource of which there is more than a limit, in which a missing one is 0.
func exceeded(amounts, limit corev1.ResourceList) corev1.ResourceName {
	for _, name := range names(amounts) {
		if amount := amounts[name]; amount.Cmp(limit[name]) > 0 {
			return name
		}
	}
	return ""
}

// guaranteed is at least min, also before the scheduler has first written it.
func guaranteed(q *quota) corev1.ResourceList {
	if q == nil {
		return nil
	}
	written, _ := q.Resources(elasticquota.GuaranteedKey) // The scheduler replaces a malformed one.
	return lists.Max(written, q.Min())
}

// guarantee checks that a named tree can spare what a higher min needs, where usage is guaranteed as well as min.
func (r *review) guarantee(path []*quota) error {
	name := exceeded(r.q.Min(), guaranteed(r.old))
	if !r.Gates.GuaranteeUsage || r.q.Tree() == "" || name == "" {
		return nil
	}
	need := lists.Max(r.q.Min(), guaranteed(r.old))
	for i, ancestor := range path[1:] {
		for _, sibling := range r.others(ancestor.Name, path[i].Name) {
			need = lists.Add(need, guaranteed(sibling))
		}
		need = lists.Max(need, ancestor.Min())
		if name = exceeded(need, guaranteed(ancestor)); name == "" {
			return nil
		}
	}
	top, amount := path[len(path)-1], need[name]
	return fmt.Errorf(`with this min for quota %s, quota %s would have to guarantee %s %s, which is more than it has; wait for pods to end, or set the label %s: "true"`,
		r.q.Name, top.Name, &amount, name, elasticquota.ForceUpdateLabel)
}
