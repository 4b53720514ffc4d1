package elasticquota

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// MaxDepth is the most quotas that may stand one below another, the root aside.
const MaxDepth = 32

// An Index is a set of quotas at one moment.
type Index struct {
	// ByName holds the oldest quota of each name, and Shadowed the others.
	ByName   map[string]*ElasticQuota
	Shadowed []*ElasticQuota
	// SystemNamespaces may use the system quota, as Kubernetes' own may. Set them before the index is shared.
	SystemNamespaces []string

	gates       Gates
	byNamespace map[string]string
	// listed holds the namespaces of each quota that has a list.
	listed map[string][]string
}

// NewIndex gives a name, or a namespace, that several quotas claim to the oldest.
func NewIndex(quotas []*ElasticQuota, gates Gates) *Index {
	x := &Index{
		ByName: make(map[string]*ElasticQuota, len(quotas)), gates: gates,
		byNamespace: map[string]string{}, listed: map[string][]string{},
	}
	for _, q := range slices.SortedFunc(slices.Values(quotas), func(a, b *ElasticQuota) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	}) {
		if x.ByName[q.Name] != nil {
			x.Shadowed = append(x.Shadowed, q)
			continue
		}
		x.ByName[q.Name] = q
		namespaces, malformed := Strings(q.Annotations, NamespacesKey)
		// A slip in the list must not open the quota to everyone.
		if namespaces != nil || malformed != nil {
			x.listed[q.Name] = namespaces
		}
		for _, namespace := range namespaces {
			x.byNamespace[namespace] = cmp.Or(x.byNamespace[namespace], q.Name)
		}
		if q.Name == q.Namespace {
			x.byNamespace[q.Namespace] = q.Name
		}
	}
	return x
}

// Path returns a quota and its ancestors below the root, nearest first, or why they do not lead to the root. The
// quota need not be in the index, and stands for any of its name that is.
func (x *Index) Path(q *ElasticQuota) ([]*ElasticQuota, error) {
	var path []*ElasticQuota
	for at := q; at.Name != Root; {
		path = append(path, at)
		name := at.Parent()
		parent := x.ByName[name]
		switch {
		case name == Root:
			return path, nil
		case slices.ContainsFunc(path, func(below *ElasticQuota) bool { return below.Name == name }):
			var names []string
			for _, step := range path {
				names = append(names, step.Name)
			}
			return nil, fmt.Errorf("the parents of quota %s form a cycle: %s -> %s", q.Name, strings.Join(names, " -> "), name)
		case name == Default || name == System:
			return nil, fmt.Errorf("the parent of quota %s is %s, which cannot have children", at.Name, name)
		case parent == nil:
			return nil, fmt.Errorf("the parent of quota %s is %s, which does not exist", at.Name, name)
		case len(path) == MaxDepth:
			return nil, fmt.Errorf("quota %s is more than %d levels deep", q.Name, MaxDepth)
		case x.gates.MultiQuotaTree && parent.Tree() != at.Tree():
			return nil, fmt.Errorf("quota %s is in tree %q, but its parent %s is in tree %q", at.Name, at.Tree(), name, parent.Tree())
		}
		at = parent
	}
	return nil, nil
}
