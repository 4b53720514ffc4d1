package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli/quotatree"
)

func readQuota(object *unstructured.Unstructured) *elasticquota.ElasticQuota {
	quota := elasticquota.New(object.GetNamespace(), object.GetName())
	// One that cannot be decoded is shown as far as it could.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, quota)
	quota.ManagedFields = nil
	return quota
}

// A team is a quota with the figures of all those below it.
type team struct {
	Name      string     `json:"name"`
	Note      string     `json:"note,omitempty"`
	Depth     int        `json:"depth"`
	Waiting   int        `json:"waiting"`
	Resources []resource `json:"resources,omitempty"`
	// Hours is nil while the history is unknown.
	Hours    []float64 `json:"hours,omitempty"`
	Problems []string  `json:"problems,omitempty"`
}

// A resource's figures are "" where they do not apply.
type resource struct {
	Name      string `json:"name"`
	Used      string `json:"used"`
	Guarantee string `json:"guarantee"`
	Borrowed  string `json:"borrowed"`
	Runtime   string `json:"runtime"`
	Limit     string `json:"limit"`
	// These are parts of the limit, or of all cards where there is none.
	UsedPart      float64 `json:"usedPart"`
	GuaranteePart float64 `json:"guaranteePart"`
}

var builtInNotes = map[string]string{elasticquota.Default: "pods in no other quota", elasticquota.System: "the cluster's own pods"}

// teams shows runtimes only while a scheduler may be keeping them up to date.
func (c *cluster) teams(matches func(string) bool, h *history, allCards int, withRuntime bool) capped[team] {
	tallies, quotas := c.tallies(h), c.quotas
	if c.index.ByName[elasticquota.Default] == nil && tallies[elasticquota.Default] != nil {
		quotas = append(slices.Clip(quotas), elasticquota.New(elasticquota.DefaultNamespace, elasticquota.Default))
	}
	rows := upperLevels(slices.DeleteFunc(quotatree.Rows(quotas, matches), func(row quotatree.Row) bool {
		return row.Name == elasticquota.System && tallies[row.Name] == nil
	}))
	teams := capped[team]{Items: []team{}, Total: rows.Total}
	for _, row := range rows.Items {
		shown := team{Name: row.Name, Note: builtInNotes[row.Name], Depth: row.Depth, Problems: row.Problems}
		// Its name's figures are those of the quota that has taken it.
		if row.Namespace == cmp.Or(c.index.ByName[row.Name], elasticquota.New(row.Namespace, "")).Namespace {
			t := cmp.Or(tallies[row.Name], newTally())
			if !withRuntime {
				row.Runtime = nil
			}
			shown.Waiting, shown.Resources = t.waiting, c.resources(row, t, allCards)
			if h != nil {
				shown.Hours = t.hours[:]
			}
		}
		teams.Items = append(teams.Items, shown)
	}
	return teams
}

// resources begins with the cards, whether or not the quota limits them.
func (c *cluster) resources(row quotatree.Row, t *tally, allCards int) (resources []resource) {
	names := slices.Sorted(maps.Keys(row.Max))
	names = slices.DeleteFunc(names, func(name corev1.ResourceName) bool {
		return name == elasticquota.GPUMilli || elasticquota.IsBuiltIn(row.Name) && elasticquota.IsUnlimited(row.Max[name])
	})
	slices.SortStableFunc(names, func(a, b corev1.ResourceName) int {
		order := map[bool]int{true: -1}
		return order[elasticquota.IsModelKey(a)] - order[elasticquota.IsModelKey(b)]
	})
	for _, name := range append([]corev1.ResourceName{elasticquota.GPUMilli}, names...) {
		title, write := c.wording(name)
		used, least := t.used(name), elasticquota.Units(name, row.Min[name])
		r, scale := resource{Name: title, Used: write(used), Limit: "none"}, max(used, least)
		if name == elasticquota.GPUMilli {
			scale = 1000 * int64(allCards)
		}
		most, listed := row.Max[name]
		if listed && !elasticquota.IsUnlimited(most) {
			scale = elasticquota.Units(name, most)
			r.Limit = write(scale)
		}
		r.UsedPart, r.GuaranteePart = fraction(used, max(1, scale)), fraction(least, scale)
		if listed && !elasticquota.IsBuiltIn(row.Name) {
			r.Guarantee, r.Borrowed = write(least), write(max(0, used-least))
		}
		if runtime, known := row.Runtime[name]; known {
			r.Runtime = write(elasticquota.Units(name, runtime))
		}
		resources = append(resources, r)
	}
	return resources
}

// wording returns what a resource is called, and how its amounts are written under that name.
func (c *cluster) wording(name corev1.ResourceName) (title string, write func(units int64) string) {
	if model, isCards := strings.CutPrefix(string(name), string(elasticquota.GPUMilli)); isCards {
		return strings.TrimSpace(strings.TrimPrefix(model, ".") + " cards"), elasticquota.Cards
	}
	for _, vendor := range c.vendors {
		if name == vendor.Memory {
			return vendor.Word + " card memory", func(units int64) string { return gibibytes(min(units, 1<<40) * vendor.MemoryFactor) }
		}
	}
	return string(name), func(units int64) string { return elasticquota.Amount(name, elasticquota.Quantity(name, units)) }
}

// upperLevels leaves out the deepest quotas first, so that a large tree keeps its shape.
func upperLevels(rows []quotatree.Row) capped[quotatree.Row] {
	total := len(rows)
	if total > mostQuotas {
		byDepth := slices.SortedFunc(slices.Values(rows), func(a, b quotatree.Row) int { return cmp.Compare(a.Depth, b.Depth) })
		tooDeep := max(1, byDepth[mostQuotas].Depth)
		rows = slices.DeleteFunc(rows, func(row quotatree.Row) bool { return row.Depth >= tooDeep })
	}
	return capped[quotatree.Row]{first(mostQuotas, rows).Items, total}
}
