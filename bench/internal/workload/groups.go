package workload

import (
	"slices"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

func readGroupSizes(list configfile.Value) (sizes []int64) {
	list.OneOrMore(func(v configfile.Value) { sizes = append(sizes, v.Int(1, podgroup.MaxSize)) })
	if len(sizes) == 0 {
		list.Fail("%s is an empty list", list.Key)
	}
	return sizes
}

// dealToGroups puts each group in its first member's quota. Members are still in a row.
func dealToGroups(pods []Pod) {
	for i := 1; i < len(pods); i++ {
		if pods[i].Group != "" && pods[i].Group == pods[i-1].Group {
			pods[i].Quota = pods[i-1].Quota
		}
	}
}

// Groups counts the groups whose pods are bound together.
func (w *Workload) Groups() int {
	names := map[string]struct{}{}
	for _, pod := range w.Pods {
		if pod.Group != "" {
			names[pod.Group] = struct{}{}
		}
	}
	return len(names)
}

// WithoutGroups returns the same pods, each on its own.
func (w *Workload) WithoutGroups() *Workload {
	without := *w
	without.Pods = slices.Clone(w.Pods)
	for i := range without.Pods {
		without.Pods[i].Group, without.Pods[i].GroupSize = "", 0
	}
	return &without
}
