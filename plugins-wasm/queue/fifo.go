package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

// fifo lets only the first in line be tried. The line passes over a workload that room would not help, which is tried
// beside the first until it starts or wants room again.
type fifo struct {
	places map[uint64]*place
	line   line[place]
	first  *sdk.Workload
}

// A place is a workload's, with the figures by which the line was ordered.
type place struct {
	workload *sdk.Workload
	seniority
	position int32
}

// seniority is the order of Kubernetes: by priority, and then by arrival.
type seniority struct {
	priority int32
	arrival  int64
	id       uint64
}

func seniorityOf(w *sdk.Workload) seniority { return seniority{w.Priority, w.Arrival, w.Id} }

func (a *seniority) before(b *seniority) bool {
	if a.priority != b.priority {
		return a.priority > b.priority
	}
	return a.arrival < b.arrival || a.arrival == b.arrival && a.id < b.id
}

func newFifo() *fifo {
	return &fifo{places: map[uint64]*place{}, line: line[place]{
		before:   func(a, b *place) bool { return a.before(&b.seniority) },
		position: func(p *place) *int32 { return &p.position },
	}}
}

func (f *fifo) Decide(q *sdk.Queue) {
	for _, ending := range q.Ended {
		f.leave(ending.Workload)
	}
	for _, w := range q.Changed {
		f.leave(w)
		// A group that has lost a member has had its turn, and holds room while it waits.
		if !w.Runs() && (w.Obstacle == sdk.ObstacleUntried || w.Obstacle == sdk.ObstacleRoom) {
			f.places[w.Id] = &place{workload: w, seniority: seniorityOf(w)}
			f.line.put(f.places[w.Id])
			hold(q.Edit(w))
		}
	}
	if first := f.line.first(); first != nil && first.workload != f.first {
		if f.first != nil {
			hold(q.Edit(f.first))
		}
		f.first = first.workload
		d := q.Edit(f.first)
		d.Held, d.Reason = false, "first in line"
	}
}

func hold(d *sdk.Decision) { d.Held, d.Reason = true, "an earlier workload is first in line" }

func (f *fifo) leave(w *sdk.Workload) {
	if p := f.places[w.Id]; p != nil {
		f.line.remove(p)
		delete(f.places, w.Id)
	}
	if f.first == w {
		f.first = nil
	}
}
