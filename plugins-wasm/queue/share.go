package main

import (
	"cmp"
	"math"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const (
	// A team's delay is a multiple of the cluster's recent work, counted as time on all cards and up to a day. The multiple is
	// shareGain times a power of the team's part, and at most maxShareDelay.
	shareGain, sharePower, maxShareDelay = 40, 4, 30
	// shareInterval is how often shares are worked out while workloads wait and nothing changes.
	shareInterval = 10 * sdk.Minute
	// realUsage is the part of what the cluster could have done lately from which usage changes weights.
	realUsage = 0.02
	// A weight factor is a power of factorStep, at most factorSteps from 1.
	factorStep, factorSteps = math.Sqrt2, 6
)

type sharing struct {
	sharedAt int64
	// accounts holds every team, by name. It is nil when one has come or gone.
	accounts []*account
	byName   map[string]*account
}

// An account is a team's past usage, in card-seconds.
type account struct {
	*sdk.Team
	// own is its workloads', and all includes the quotas below it.
	own, all float64
	// excess is its part of all usage, less its guarantee's part of the cluster, over its weight.
	excess float64
	// steps is the power of factorStep that its weight factor is.
	steps int
}

// share follows the teams' usage and histories. It goes through all teams, so the more there are, the more seldom it does.
func (f *fair) share() {
	q := f.q
	f.syncAccounts()
	interval := int64(shareInterval)
	if len(q.Changed)+len(q.Ended)+len(q.ChangedTeams) > 0 {
		interval = 1 + int64(len(f.byName)/100)
	}
	if q.Now < f.sharedAt+interval && q.Now >= f.sharedAt {
		return
	}
	f.sharedAt = q.Now
	if f.accounts == nil {
		for _, a := range f.byName {
			f.accounts = append(f.accounts, a)
		}
		slices.SortFunc(f.accounts, func(a, b *account) int { return cmp.Compare(a.Name, b.Name) })
	}
	total := 0.0
	for _, a := range f.accounts {
		a.own = q.RecentUsage(a.Team, f.HalfLifeSeconds)
		a.all = a.own
		total += a.own
	}
	// worked is for how long the whole cluster would have had to work for that.
	worked := total / (float64(max(q.GpuMilli, 1)) / 1000)
	f.setDelays(total, worked)
	f.setWeights(worked)
}

func (f *fair) syncAccounts() {
	for _, name := range f.q.RemovedTeams {
		delete(f.byName, name)
		f.accounts = nil
	}
	for _, team := range f.q.ChangedTeams {
		a := f.byName[team.Name]
		if a == nil {
			if f.byName == nil {
				f.byName = map[string]*account{}
			}
			a = &account{}
			f.byName[team.Name], f.accounts = a, nil
		}
		a.Team = team
		if a.steps != 0 {
			f.q.SetWeightFactor(team, a.factor())
		}
	}
}

func (a *account) factor() float64 { return math.Pow(factorStep, float64(a.steps)) }

// setDelays puts each team back by a steep power of its part in all that was used above guarantees. So a team that dominates
// yields to everyone, while among many teams the likely size of a workload counts for more.
func (f *fair) setDelays(total, worked float64) {
	var weights, weighted float64
	active := 0
	for _, a := range f.accounts {
		if t := f.teams[a.Name]; t != nil && t.jobs > 0 {
			active++
		}
		if a.Weight > 0 && a.own > 0 {
			weights, weighted = weights+float64(a.Weight), weighted+1
		}
	}
	// Starting above 0 keeps a trifling excess from counting as all of it.
	excess := 0.1
	for _, a := range f.accounts {
		a.excess = 0
		if a.own > 0 {
			a.excess = max(a.own/total-float64(a.MinGpuMilli)/float64(max(f.q.GpuMilli, 1)), 0)
		}
		if a.excess > 0 && a.Weight > 0 {
			a.excess *= weights / weighted / float64(a.Weight)
		}
		excess += a.excess
	}
	for _, a := range f.accounts {
		delay := int64(min(worked, sdk.Day) * min(shareGain*math.Pow(a.excess/excess, sharePower), maxShareDelay))
		t := f.teams[a.Name]
		if t == nil && delay == 0 {
			continue
		} else if t == nil {
			t = f.team(a.Name)
		}
		// The more workloads a change would move, the larger it must be.
		changed := max(delay-t.delay, t.delay-delay) > t.delay/16+int64(t.waiting/4)
		if changed {
			t.delay = delay
		}
		if rivalled := active > min(t.jobs, 1); rivalled != t.rivalled {
			t.rivalled, changed = rivalled, changed || t.delay > 0
		}
		for _, k := range t.kinds {
			if k != nil && k.waiting > 0 && k.follow(f.q.Now) {
				changed = true
			}
		}
		if changed && t.waiting > 0 {
			f.outdate(t)
		}
	}
}

// setWeights lowers the weight of a quota that has had more of what its siblings used above their guarantees than its
// weight is worth, and raises that of one that has had less.
func (f *fair) setWeights(worked float64) {
	type family struct{ excess, weight float64 }
	families := map[string]family{}
	strength := worked / (float64(f.HalfLifeSeconds) / math.Ln2)
	excess := func(a *account) float64 { return max(a.all-float64(a.MinGpuMilli)/1000*worked, 0) }
	if strength >= realUsage {
		for _, a := range f.accounts {
			// The depth is bounded in case parents form a ring while a tree is rearranged.
			for above, depth := f.byName[a.Parent], 0; above != nil && depth < 32; above, depth = f.byName[above.Parent], depth+1 {
				above.all += a.own
			}
		}
		for _, a := range f.accounts {
			if a.IsQuota && a.Weight > 0 {
				sum := families[a.Parent]
				families[a.Parent] = family{sum.excess + excess(a), sum.weight + float64(a.Weight)}
			}
		}
	}
	capacity := float64(f.q.GpuMilli) / 1000 * float64(f.HalfLifeSeconds) / math.Ln2
	for _, a := range f.accounts {
		steps := 0.0
		if sum := families[a.Parent]; a.IsQuota && a.Weight > 0 && sum.excess > realUsage*capacity {
			due := float64(a.Weight) / sum.weight
			// At full strength, having had twice its due costs a quota three quarters of its weight.
			steps = 4 * (1 - excess(a)/sum.excess/due) * min(4*sum.excess/capacity, 1)
			steps = min(max(steps, -factorSteps), factorSteps)
		}
		// A quota that is just between two steps stays where it is.
		if math.Abs(steps-float64(a.steps)) > 0.75 {
			a.steps = int(math.Round(steps))
			f.q.SetWeightFactor(a.Team, a.factor())
		}
	}
}
