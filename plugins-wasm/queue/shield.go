package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

// shields spares a workload from eviction for as long after its start as its quota asks, under any policy.
type shields struct {
	// asked holds the teams that ask for a shield.
	asked map[string]int64
}

func (s *shields) decide(q *sdk.Queue) {
	for _, name := range q.RemovedTeams {
		delete(s.asked, name)
	}
	var changed map[string]bool
	for _, team := range q.ChangedTeams {
		seconds := min(max(team.ShieldSeconds, 0), year)
		if seconds == s.asked[team.Name] {
			continue
		}
		if s.asked == nil {
			s.asked = map[string]int64{}
		}
		if changed == nil {
			changed = map[string]bool{}
		}
		s.asked[team.Name], changed[team.Name] = seconds, true
	}
	if changed != nil {
		for w := range q.Workloads() {
			if changed[w.Team] {
				s.shield(q, w)
			}
		}
	}
	if len(s.asked) > 0 {
		for _, w := range q.Changed {
			s.shield(q, w)
		}
	}
}

func (s *shields) shield(q *sdk.Queue, w *sdk.Workload) {
	if !w.Runs() {
		return
	}
	if until := w.Start + s.asked[w.Team]; until > max(w.Start, q.Now) {
		q.Edit(w).ShieldedUntil = until
	} else if w.Decision.ShieldedUntil > q.Now {
		q.Edit(w).ShieldedUntil = 0
	}
}
