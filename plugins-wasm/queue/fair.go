package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

// fair keeps room for the workload that has waited longest.
type fair struct {
	config
	places map[uint64]*place
	line   line[place]
	holder *sdk.Workload
}

func newFair(c config) *fair {
	return &fair{config: c, places: map[uint64]*place{}, line: newFifo().line}
}

func (f *fair) Decide(q *sdk.Queue) {
	for _, ending := range q.Ended {
		f.leave(ending.Workload)
	}
	for _, w := range q.Changed {
		f.leave(w)
		if w.Obstacle == sdk.ObstacleRoom {
			f.places[w.Id] = &place{workload: w, seniority: seniorityOf(w)}
			f.line.put(f.places[w.Id])
		}
		if shield := q.Team(w.Team).ShieldSeconds; shield > 0 && w.Runs() {
			q.Edit(w).ShieldedUntil = w.Start + shield
		}
	}
	first := f.line.first()
	if first == nil || first.workload == f.holder {
		return
	}
	if due := first.arrival + f.PatienceSeconds; q.Now < due {
		q.AskAt(due)
		return
	}
	if f.holder != nil {
		d := q.Edit(f.holder)
		d.Keep, d.Reason = sdk.KeepNothing, ""
	}
	f.holder = first.workload
	d := q.Edit(f.holder)
	d.Keep, d.KeepUntil, d.Reason = sdk.KeepRoom, first.arrival+365*sdk.Day, "room is kept for it"
}

func (f *fair) leave(w *sdk.Workload) {
	if p := f.places[w.Id]; p != nil {
		f.line.remove(p)
		delete(f.places, w.Id)
	}
	if f.holder == w {
		f.holder = nil
	}
}
