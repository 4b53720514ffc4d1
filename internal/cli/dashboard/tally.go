package dashboard

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A tally is counted from the pods and claims, since a quota's status is only as fresh as the last scheduler left it.
type tally struct {
	units   map[corev1.ResourceName]int64
	models  map[string]int64
	waiting int
	hours   [usageDays]float64
}

func (t *tally) add(name corev1.ResourceName, units int64) {
	t.units[name] = min(t.units[name], math.MaxInt64-units) + units
}

func (t *tally) used(name corev1.ResourceName) (units int64) {
	if name != elasticquota.GPUMilli && !elasticquota.IsModelKey(name) {
		return t.units[name]
	}
	for model, milli := range t.models {
		if name == elasticquota.GPUMilli || elasticquota.CountsModel(name, model) {
			units += milli
		}
	}
	return units
}

func newTally() *tally {
	return &tally{units: map[corev1.ResourceName]int64{}, models: map[string]int64{}}
}

// ownTallies leaves out the quotas below each.
func (c *cluster) ownTallies(h *history) map[string]*tally {
	own := map[string]*tally{}
	of := func(quota string) *tally {
		if own[quota] == nil {
			own[quota] = newTally()
		}
		return own[quota]
	}
	// What a pod asks for of a card's memory and cores is for each card, and may be a default.
	var shares []corev1.ResourceName
	for _, vendor := range c.vendors {
		shares = append(shares, vendor.Memory, vendor.Cores)
	}
	for _, p := range c.pods {
		t := of(c.quotaOf(p))
		if p.Summary != "" {
			t.waiting++
		}
		for _, r := range p.requests {
			if !slices.Contains(shares, r.name) {
				t.add(r.name, r.units)
			}
		}
	}
	for loads := range maps.Values(c.loads) {
		for i := range loads {
			l := &loads[i]
			for _, held := range l.Tenants {
				payer := &pod{namespace: held.namespace}
				if len(held.Pods) > 0 {
					payer = cmp.Or(c.byName[held.Pods[0]], payer)
				}
				t := of(c.quotaOf(payer))
				t.models[l.Model] += l.milli(held.use)
				t.add(l.vendor.Memory, (held.memoryMiB+l.vendor.MemoryFactor-1)/l.vendor.MemoryFactor)
				t.add(l.vendor.Cores, int64(math.Round(100*fraction(held.cores, l.Cores))))
				if held.Claim != "" && !payer.byClaim {
					t.add(l.vendor.Count, 1)
				}
			}
		}
	}
	if h != nil {
		for quota, hours := range h.hours {
			of(quota).hours = hours
		}
	}
	return own
}

func (c *cluster) tallies(h *history) map[string]*tally {
	sums := map[string]*tally{}
	for name, own := range c.ownTallies(h) {
		names := []string{name}
		if quota := c.index.ByName[name]; quota != nil {
			path, _ := c.index.Path(quota) // A broken quota counts for itself alone.
			for _, above := range path[min(1, len(path)):] {
				names = append(names, above.Name)
			}
		}
		for _, name := range names {
			sum := cmp.Or(sums[name], newTally())
			for resource, units := range own.units {
				sum.add(resource, units)
			}
			for model, milli := range own.models {
				sum.models[model] += milli
			}
			for day, hours := range own.hours {
				sum.hours[day] += hours
			}
			sum.waiting, sums[name] = sum.waiting+own.waiting, sum
		}
	}
	return sums
}
