package quota

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// modelKeys are the keys for models that some quota has and that count some card. While there are none, models cost nothing.
type modelKeys struct {
	// byTree holds those that every quota of a tree counts: a guarantee must hold against the quotas that do not name it too.
	// The key for all cards is among them, since a card of a model is one of all cards.
	byTree map[string][]corev1.ResourceName
	// byModel holds the keys that count each model that has any, in order.
	byModel map[string][]corev1.ResourceName
}

func (k modelKeys) any() bool { return len(k.byModel) > 0 }

// kind is equal for cards that count for the same keys.
func (k modelKeys) kind(models ...ledger.ModelCost) string {
	var keys []string
	for _, cost := range models {
		for _, key := range k.byModel[cost.Model] {
			keys = append(keys, string(key))
		}
	}
	slices.Sort(keys)
	return strings.Join(slices.Compact(keys), " ")
}

func (k modelKeys) charge(u units, cost ledger.Cost) {
	for _, part := range cost.Models {
		for _, key := range k.byModel[part.Model] {
			// An init container gives its card back, so the sum over the models can be more than the pod ever holds.
			u[key] = min(u[key]+part.Milli, cost.Milli)
		}
	}
}

func isModel(a *abi.Amount) bool { return elasticquota.IsModelKey(corev1.ResourceName(a.Resource)) }

func isAllCards(a *abi.Amount) bool { return a.Resource == string(elasticquota.GPUMilli) }

func only(list amounts, keep func(*abi.Amount) bool) amounts {
	return except(list, func(a *abi.Amount) bool { return !keep(a) })
}

func except(list amounts, drop func(*abi.Amount) bool) amounts {
	return slices.DeleteFunc(slices.Clone(list), drop)
}

// findModels works the keys out after a change of quotas or of the kinds of card, and counts everything again if they differ.
func (m *Manager) findModels() {
	found := modelKeys{map[string][]corev1.ResourceName{}, map[string][]corev1.ResourceName{}}
	named, offered := map[corev1.ResourceName][]string{}, map[string]amounts{}
	for _, a := range m.accounts {
		if a.spec == nil {
			continue
		}
		for _, list := range []corev1.ResourceList{a.object.Spec.Min, a.object.Spec.Max} {
			for name := range list {
				if elasticquota.IsModelKey(name) {
					key := elasticquota.Canonical(name)
					named[key] = append(named[key], a.spec.Tree)
				}
			}
		}
		if a.spec.IsTreeRoot {
			offered[a.spec.Tree] = append(offered[a.spec.Tree], a.spec.TreeTotal...)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(named)) {
		models := slices.DeleteFunc(m.fleet.models(), func(model string) bool { return !elasticquota.CountsModel(key, model) })
		for _, model := range models {
			found.byModel[model] = append(found.byModel[model], key)
		}
		slices.Sort(named[key])
		for _, tree := range slices.Compact(named[key]) {
			// A named tree has none of what its total leaves out.
			if _, has := valueOf(offered[tree], string(key)); len(models) > 0 && (has || tree == "") {
				found.byTree[tree] = append(found.byTree[tree], key)
			}
		}
	}
	for tree, keys := range found.byTree {
		if _, has := valueOf(offered[tree], string(elasticquota.GPUMilli)); has || tree == "" {
			found.byTree[tree] = append(keys, elasticquota.GPUMilli)
		}
	}
	if old := m.fleet.keys; maps.EqualFunc(found.byTree, old.byTree, slices.Equal) && maps.EqualFunc(found.byModel, old.byModel, slices.Equal) {
		return
	}
	m.fleet.keys = found
	m.fleet.reclassify()
	for _, a := range m.accounts {
		if a.spec != nil {
			a.spec = m.specOf(a.object, !a.spec.Unshared)
		}
	}
	for _, f := range m.feeds {
		f.everyQuota(m.accounts)
	}
	for _, name := range slices.Collect(maps.Keys(m.fleet.nodes)) {
		m.setNode(name, m.options.Ledger.Node(name))
	}
	for _, e := range m.pods {
		if e.placedPod != nil {
			m.price(e)
		}
	}
}

// withModels completes a quota's terms for the models that are counted in its tree. Where it says nothing of one, what it says
// of all cards holds.
func (m *Manager) withModels(spec *abi.Quota) *abi.Quota {
	keys := slices.Clone(m.fleet.keys.byTree[spec.Tree])
	for _, least := range only(spec.Min, isModel) {
		keys = append(keys, corev1.ResourceName(least.Resource))
	}
	if len(keys) == 0 {
		return spec
	}
	most, limited := valueOf(spec.Max, string(elasticquota.GPUMilli))
	if !limited {
		most = elasticquota.Unlimited
	}
	// One that is written in a vendor's resources keeps its guarantee.
	if least := m.vendorsCardsIn(spec.Min); !limited && least > 0 && slices.Contains(keys, elasticquota.GPUMilli) {
		spec.Min = larger(spec.Min, amounts{{Resource: string(elasticquota.GPUMilli), Value: least}})
	}
	// A quota that says nothing of cards at all has had no limit on them, and must not come to a weight of 0.
	weight := m.cardsIn(spec.Weight)
	if m.cardsIn(spec.Max) == 0 {
		weight = cmp.Or(weight, m.cardsIn(spec.Min), ledger.WholeCard)
	}
	complete := func(list amounts, value int64) amounts {
		for _, key := range keys {
			if _, listed := valueOf(list, string(key)); !listed {
				list = append(list, &abi.Amount{Resource: string(key), Value: value})
			}
		}
		return sorted(list)
	}
	spec.Max, spec.Weight = complete(spec.Max, most), complete(spec.Weight, weight)
	return spec
}
