// Package quotatree is "inlayctl quota", which draws a cluster's quotas from the ElasticQuota objects alone.
package quotatree

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A node is a quota with those below it.
type node struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Parent    string `json:"parent"`
	Tree      string `json:"tree,omitempty"`

	Min     corev1.ResourceList `json:"min"`
	Max     corev1.ResourceList `json:"max"`
	Runtime corev1.ResourceList `json:"runtime"`
	Used    corev1.ResourceList `json:"used"`
	// Waiting counts the pods without a node, those of the quotas below too.
	Waiting int `json:"waiting"`

	// Broken says why the quota's parents do not lead to the root.
	Broken   string   `json:"broken,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Children []*node  `json:"children,omitempty"`
}

func describe(q *elasticquota.ElasticQuota) *node {
	orEmpty := func(list corev1.ResourceList) corev1.ResourceList {
		if list == nil {
			return corev1.ResourceList{}
		}
		return list
	}
	runtime, err := q.Resources(elasticquota.RuntimeKey)
	n := &node{
		Name: q.Name, Namespace: q.Namespace, Parent: q.Parent(), Tree: q.Tree(),
		Min: orEmpty(q.Min()), Max: q.Limits(), Runtime: orEmpty(runtime), Used: orEmpty(q.Used()),
	}
	if waiting, err := strconv.ParseUint(q.Annotations[elasticquota.WaitingKey], 10, 31); err == nil {
		n.Waiting = int(waiting)
	}
	for _, problem := range append(q.Malformed(), q.CheckResources(), err) {
		if problem != nil {
			n.Warnings = append(n.Warnings, problem.Error())
		}
	}
	return n
}

// build returns the quotas under the root, then the tops of the broken subtrees; or only those of one name.
func build(quotas []*elasticquota.ElasticQuota, only string) ([]*node, error) {
	index := elasticquota.NewIndex(quotas, elasticquota.Gates{})
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(index.ByName)), func(name string) bool { return name == elasticquota.Root })
	children := map[string][]string{}
	for _, name := range names {
		if parent := index.ByName[name].Parent(); parent != elasticquota.Default && parent != elasticquota.System {
			children[parent] = append(children[parent], name)
		}
	}
	nodes := map[string]*node{}
	var grow func(name string) *node
	grow = func(name string) *node {
		n := describe(index.ByName[name])
		if _, err := index.Path(index.ByName[name]); err != nil {
			n.Broken = err.Error()
		}
		nodes[name] = n
		for _, child := range children[name] {
			if nodes[child] == nil {
				n.Children = append(n.Children, grow(child))
				n.Waiting += nodes[child].Waiting
			}
		}
		return n
	}

	tops := []*node{}
	for _, name := range children[elasticquota.Root] {
		tops = append(tops, grow(name))
	}
	for _, name := range names {
		if nodes[name] == nil {
			tops = append(tops, grow(breakAbove(index, name)))
		}
	}
	found := []*node{}
	if nodes[only] != nil {
		found = append(found, nodes[only])
	}
	for _, q := range index.Shadowed {
		n := describe(q)
		n.Broken = fmt.Sprintf("the quota %s in namespace %s is ignored, because an older one in %s has its name", q.Name, q.Namespace, index.ByName[q.Name].Namespace)
		if tops = append(tops, n); q.Name == only {
			found = append(found, n)
		}
	}

	switch {
	case only == "" || only == elasticquota.Root:
		return tops, nil
	case len(found) > 0:
		return found, nil
	}
	if nearest := configfile.Nearest(only, names); nearest != "" {
		return nil, fmt.Errorf("there is no quota %.253q; did you mean %q?", only, nearest)
	}
	return nil, fmt.Errorf("there is no quota %.253q; leave the name out to see all", only)
}

// breakAbove climbs to a quota that has no usable parent, or to the first that is part of a cycle.
func breakAbove(index *elasticquota.Index, name string) string {
	for seen := map[string]bool{}; !seen[name]; {
		seen[name] = true
		if parent := index.ByName[name].Parent(); index.ByName[parent] != nil && !elasticquota.IsBuiltIn(parent) {
			name = parent
		}
	}
	return name
}
