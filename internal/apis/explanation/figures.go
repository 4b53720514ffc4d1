package explanation

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// Figures returns the quota as a table, headings first. A nil quota has none.
func (q *Quota) Figures() [][]string {
	if q == nil {
		return nil
	}
	rows := [][]string{{"Resource", "Min", "Max", "Runtime", "Used", "Demand"}}
	for _, name := range slices.Sorted(maps.Keys(q.Max)) {
		row := []string{string(name)}
		for _, list := range []corev1.ResourceList{q.Min, q.Max, q.Runtime, q.Used, q.Request} {
			row = append(row, elasticquota.Amount(name, list[name]))
		}
		rows = append(rows, row)
	}
	return rows
}
