package quotatree

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A Row is a quota in its place in the tree.
type Row struct {
	Name, Namespace string
	Depth           int
	// Runtime is nil for a quota that takes no part in sharing.
	Min, Max, Runtime corev1.ResourceList
	Problems          []string
}

// Rows returns the quotas whose names match, with all above and below them, each after its parent.
// The built-in ones come last.
func Rows(quotas []*elasticquota.ElasticQuota, matches func(name string) bool) (rows []Row) {
	var add func(n *node, depth int, wanted bool)
	add = func(n *node, depth int, wanted bool) {
		at := len(rows)
		wanted = wanted || matches(n.Name)
		rows = append(rows, Row{Name: n.Name, Namespace: n.Namespace, Depth: depth, Min: n.Min, Max: n.Max, Problems: n.Warnings})
		if n.shares() {
			rows[at].Runtime = n.Runtime
		}
		if n.Broken != "" {
			rows[at].Problems = append(rows[at].Problems, n.Broken)
		}
		for _, child := range n.Children {
			add(child, depth+1, wanted)
		}
		if !wanted && len(rows) == at+1 {
			rows = rows[:at]
		}
	}
	tops, _ := build(quotas, "") // Only a name can be wrong.
	for _, builtIn := range []bool{false, true} {
		for _, top := range tops {
			if elasticquota.IsBuiltIn(top.Name) == builtIn {
				add(top, 0, false)
			}
		}
	}
	return rows
}

func (n *node) shares() bool { return n.Broken == "" && !elasticquota.IsBuiltIn(n.Name) }
