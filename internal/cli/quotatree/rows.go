package quotatree

import (
	"maps"
	"slices"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A Row is a quota, ready to be shown.
type Row struct {
	Name      string     `json:"name"`
	Depth     int        `json:"depth"`
	Waiting   int        `json:"waiting"`
	Resources []Resource `json:"resources,omitempty"`
	Problems  []string   `json:"problems,omitempty"`
}

// A Resource holds a quota's figures as "inlayctl quota" writes them.
type Resource struct {
	Name    string `json:"name"`
	Min     string `json:"min"`
	Max     string `json:"max"`
	Runtime string `json:"runtime"`
	Used    string `json:"used"`
	// Share is the part of the max that is used.
	Share float64 `json:"share"`
}

// Rows returns the quotas whose names match, with all above and below them, each after its parent.
// The built-in ones come last.
func Rows(quotas []*elasticquota.ElasticQuota, matches func(name string) bool) (rows []Row) {
	var add func(n *node, depth int, wanted bool)
	add = func(n *node, depth int, wanted bool) {
		at := len(rows)
		wanted = wanted || matches(n.Name)
		rows = append(rows, Row{Name: n.Name, Depth: depth, Waiting: n.Waiting, Resources: n.resources(), Problems: n.Warnings})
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

func (n *node) resources() (resources []Resource) {
	for _, name := range slices.Sorted(maps.Keys(n.Max)) {
		r := Resource{Name: string(name), Min: amount(n.Min, name), Max: amount(n.Max, name), Runtime: amount(n.Runtime, name), Used: amount(n.Used, name)}
		if n.Broken != "" || elasticquota.IsBuiltIn(n.Name) { // These take no part in sharing.
			r.Runtime = "-"
		}
		r.Share = float64(elasticquota.Units(name, n.Used[name])) / float64(max(1, elasticquota.Units(name, n.Max[name])))
		resources = append(resources, r)
	}
	return resources
}
