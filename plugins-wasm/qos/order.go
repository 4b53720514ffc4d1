package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// sort puts pods, given by position, in the order in which they are taken for a resource.
func (c *cycle) sort(pods []int, u usage, cardID string) {
	slices.SortFunc(pods, func(i, j int) int {
		a, b := c.Pods[i], c.Pods[j]
		usedA, usedB := u.of(a, cardID), u.of(b, cardID)
		limitA, limitB := u.elasticLimit(a), u.elasticLimit(b)
		return cmp.Or(
			cmp.Compare(min(limitB, 1), min(limitA, 1)),
			cmp.Compare(a.Priority, b.Priority),
			cmp.Compare(a.QosClass, b.QosClass),
			compareRoughly(usedB, usedA),
			compareRoughly(partOf(usedA, limitA), partOf(usedB, limitB)),
			cmp.Compare(startOrNever(b), startOrNever(a)),
			cmp.Compare(a.Uid, b.Uid),
		)
	})
}

func (u usage) elasticLimit(pod *sdk.QosPod) int64 {
	if u.elastic == nil {
		return 0
	}
	return u.elastic(pod)
}

func partOf(used float64, limit int64) float64 {
	if limit == 0 {
		return 0
	}
	return used / float64(limit)
}

func startOrNever(pod *sdk.QosPod) int64 { return cmp.Or(pod.StartTime, math.MaxInt64) }

func compareRoughly(a, b float64) int {
	if math.Abs(a-b) <= tolerance {
		return 0
	}
	return cmp.Compare(a, b)
}
