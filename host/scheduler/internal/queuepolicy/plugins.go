package queuepolicy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Rehearsal returns a function that shows a plugin the queue as it is now, and returns its fault. That function is not for
// the loop, and leaves the plugin knowing nothing.
func (p *Policy) Rehearsal(plugin *guest.Plugin) func() error {
	l, known := newLayer(plugin), len(p.records)+len(p.teams)
	if known == 0 {
		return func() error { return nil }
	}
	queries := p.queries(l, &changes{records: map[uint64]*Record{}, teams: map[string]bool{}})
	return func() error {
		_, err := l.call(queries, known)
		plugin.Close()
		return err
	}
}

// Use puts a plugin in the place of the built-in policy or of the user's plugin. The one that it replaces is asked for its
// state first, and is then the caller's to release.
func (p *Policy) Use(plugin *guest.Plugin, builtIn bool) {
	place := &p.user
	if builtIn {
		place = &p.builtIn
	}
	if old := *place; old != nil && old.told {
		old.save, p.urgent = true, true
		p.Sync()
	}
	p.stop(*place)
	*place, p.urgent = newLayer(plugin), true
	(*place).builtIn = builtIn
}

// Shadow has a plugin's decisions compared with those in force.
func (p *Policy) Shadow(plugin *guest.Plugin, trial *shadow.Trial) {
	l := newLayer(plugin)
	l.trial, p.shadows, p.urgent = trial, append(p.shadows, l), true
}

// Drop makes no further use of a plugin.
func (p *Policy) Drop(plugin *guest.Plugin) {
	p.shadows = slices.DeleteFunc(p.shadows, func(l *layer) bool { return l.plugin == plugin })
	for _, place := range []**layer{&p.builtIn, &p.user} {
		if l := *place; l != nil && l.plugin == plugin {
			p.stop(l)
			*place = nil
			for _, r := range p.records {
				p.Changed(r, true)
			}
			for name := range p.teams {
				p.count(name, 0)
			}
		}
	}
}

func (p *Policy) stop(l *layer) {
	if l != nil {
		p.timers.Stop(&l.ask)
		p.timers.Stop(&l.saving)
		p.timers.Stop(&l.pause)
	}
}

// offer compares the decisions on the workloads that a plugin in shadow mode is sent.
func (p *Policy) offer(l *layer, c changes) {
	l.note(&c)
	if l.told && len(l.records) == 0 {
		return
	}
	l.trial.OfferAll(func(whole bool) shadow.Questions {
		afresh, sent := whole || !l.told, changes{records: map[uint64]*Record{}, teams: map[string]bool{}}
		l.told = !afresh
		queries, known := p.queries(l, &sent), len(p.records)+len(p.teams)
		pods, decided, would := map[uint64]*corev1.Pod{}, map[uint64]*abi.Decision{}, map[uint64]*abi.Decision{}
		records := byID(sent.records)
		for _, r := range records {
			pods[r.ID], decided[r.ID], would[r.ID] = r.pod, r.Decision, r.proposed
		}
		return func() (outcomes []shadow.Comparison, err error) {
			if afresh {
				l.plugin.Close()
			}
			plans, err := l.call(queries, known)
			for _, plan := range plans {
				for _, d := range plan.Decisions {
					would[d.Id] = d
				}
			}
			for _, r := range records {
				outcomes = append(outcomes, shadow.Comparison{Pod: pods[r.ID], Outcome: shadow.Outcome{Decided: inWords(decided[r.ID]), Would: inWords(would[r.ID])}})
			}
			return outcomes, err
		}
	})
}

// inWords leaves out the reason, and what is not set.
func inWords(d *abi.Decision) string {
	text := fmt.Sprintf("tier %d, key %.10g, victim tier %d", d.Tier, d.Key, d.VictimTier)
	if d.Held {
		text += ", held"
	}
	if d.Keep == abi.Keep_KEEP_ROOM {
		text += fmt.Sprintf(", room kept until %d and lent until %d", d.KeepUntil, d.LendUntil)
	}
	for _, figure := range []struct {
		name  string
		value int64
	}{{"fills for", d.FillSeconds}, {"expected to end at", d.ExpectedEnd}, {"shielded until", d.ShieldedUntil}} {
		if figure.value != 0 {
			text += fmt.Sprint(", ", figure.name, " ", figure.value)
		}
	}
	if d.MoveBudget+d.MoveBudgetPerSecond > 0 {
		text += fmt.Sprintf(", move budget %.10g and %.10g a second", d.MoveBudget, d.MoveBudgetPerSecond)
	}
	if d.MoveCost+d.MoveCostPerSecond > 0 {
		text += fmt.Sprintf(", move cost %.10g and %.10g a second", d.MoveCost, d.MoveCostPerSecond)
	}
	return text
}
