package quota

import (
	"math"
	"slices"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Names returns the quotas that are teams to the queue policy.
func (m *Manager) Names() (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Load() {
		m.settle()
	}
	for name, a := range m.accounts {
		if a.spec != nil && !a.spec.IsDefault {
			names = append(names, name)
		}
	}
	return names
}

// Team returns a team without its usage.
func (m *Manager) Team(name string) *abi.Team {
	m.mu.Lock()
	defer m.mu.Unlock()
	team, a := &abi.Team{Name: name}, m.accounts[name]
	if a == nil || a.spec == nil {
		return team
	}
	shield, _ := a.object.MinRuntime() // It has had its event.
	team.IsQuota, team.Parent, team.ShieldSeconds = true, a.spec.Parent, int64(shield.Seconds())
	team.MinGpuMilli, team.Weight = m.cardsIn(a.spec.Min), m.cardsIn(a.spec.Weight)
	return team
}

// cardsIn returns thousandths of a card, also for a quota that is written in whole cards or in models.
func (m *Manager) cardsIn(list amounts) (milli int64) {
	if milli, listed := valueOf(list, string(elasticquota.GPUMilli)); listed {
		return milli
	}
	milli = m.vendorsCardsIn(list)
	if milli == 0 {
		for _, ofModel := range only(list, isModel) {
			milli = plus(milli, ofModel.Value)
		}
	}
	return milli
}

func (m *Manager) vendorsCardsIn(list amounts) (milli int64) {
	for _, vendor := range m.options.Vendors {
		cards, _ := valueOf(list, string(vendor.Count))
		for name, perCard := range vendor.KoordinatorOffer(1, 0) {
			if amount, _ := valueOf(list, string(name)); perCard > 0 {
				cards = max(cards, amount/perCard)
			}
		}
		milli = plus(milli, min(cards, math.MaxInt64/1000)*1000)
	}
	return milli
}

// SetWeightFactor multiplies a quota's weights, as the plugin is told them.
func (m *Manager) SetWeightFactor(name string, factor float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	scaled := len(m.factors) > 0
	m.factors[name] = factor
	if factor == 1 {
		delete(m.factors, name)
	}
	m.version++
	for _, f := range m.feeds {
		if a := m.accounts[name]; a != nil && a.spec != nil {
			f.quotas[name] = struct{}{}
		}
		if scaled != (len(m.factors) > 0) {
			f.everyQuota(m.accounts)
		}
	}
}

func (f *feed) everyQuota(accounts map[string]*account) {
	for name, a := range accounts {
		if a.spec != nil {
			f.quotas[name] = struct{}{}
		}
	}
}

// weighted returns a quota as the plugin is told it. While any has a factor, all weights are a hundred times as large, so
// that small ones can be scaled too.
func (m *Manager) weighted(a *account) *abi.Quota {
	if len(m.factors) == 0 {
		return a.spec
	}
	spec, factor := *a.spec, 100.0
	if own, scaled := m.factors[a.name]; scaled {
		factor *= own
	}
	spec.Weight = slices.Clone(spec.Weight)
	for i, weight := range spec.Weight {
		spec.Weight[i] = &abi.Amount{Resource: weight.Resource, Value: int64(min(math.Ceil(float64(weight.Value)*factor), 1<<62))}
	}
	return &spec
}
