package queuepolicy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const saveInterval = time.Minute

// changes are what the next layer is to be sent, and whose decisions are to be worked out again.
type changes struct {
	records map[uint64]*Record
	teams   map[string]bool
	// reset is set if a layer's earlier decisions have all lapsed.
	reset bool
}

// A layer is one plugin with what it has yet to be told.
type layer struct {
	plugin  *guest.Plugin
	builtIn bool
	trial   *shadow.Trial
	// told is set while the instance has been sent all but what is below.
	told    bool
	records map[uint64]*Record
	endings []*abi.Ending
	// teams is true for one that is gone.
	teams  map[string]bool
	toldAt map[string]time.Time

	// asked is set once the time that the plugin asked for has come, and save once its state is to be saved.
	asked, save        bool
	ask, saving, pause timer.Timer
	pauses             wait.Backoff
}

func newLayer(plugin *guest.Plugin) *layer { return &layer{plugin: plugin, pauses: firstPauses()} }

func firstPauses() wait.Backoff {
	return wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Cap: time.Minute, Steps: math.MaxInt}
}

func (l *layer) ended(ending *abi.Ending) {
	// A plugin in shadow mode that has fallen this far behind starts afresh.
	const mostEndings = 1 << 18
	l.told = l.told && len(l.endings) < mostEndings
	if l.told {
		delete(l.records, ending.Id)
		l.endings = append(l.endings, ending)
	}
}

func (l *layer) teamChanged(name string, gone bool) {
	if l.told {
		l.teams[name] = gone
	}
}

func (l *layer) note(c *changes) {
	if !l.told {
		return
	}
	maps.Copy(l.records, c.records)
	for name := range c.teams {
		l.teams[name] = false
	}
}

// queries returns what a layer has yet to be told, or for a new instance everything. It adds all that it sends to sent.
func (p *Policy) queries(l *layer, sent *changes) (queries []*abi.QueueQuery) {
	now := p.timers.Now()
	first := &abi.QueueQuery{Endings: l.endings}
	if !l.told {
		first = &abi.QueueQuery{State: p.states.State(l.plugin.Manifest.Name)}
		l.records, l.teams, l.toldAt = maps.Clone(p.records), map[string]bool{}, map[string]time.Time{}
		for name := range p.teams {
			l.teams[name] = false
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.teams)) {
		if l.teams[name] {
			first.RemovedTeams = append(first.RemovedTeams, name)
			delete(l.toldAt, name)
			continue
		}
		t := p.host.DescribeTeam(name, l.toldAt[name])
		t.WeightFactor, l.toldAt[name], sent.teams[name] = 1, now, true
		if !l.builtIn {
			t.WeightFactor = p.teams[name].proposed
		}
		first.Teams = append(first.Teams, t)
	}
	queries = []*abi.QueueQuery{first}
	for _, r := range byID(l.records) {
		if r.facts == nil {
			continue
		}
		if last := queries[len(queries)-1]; len(last.Workloads) == guest.MaxQueueWorkloads {
			last.More, queries = true, append(queries, &abi.QueueQuery{})
		}
		last := queries[len(queries)-1]
		last.Workloads, sent.records[r.ID] = append(last.Workloads, l.describe(r)), r
	}
	capacity := p.host.Capacity()
	for _, query := range queries {
		query.Now, query.GpuMilli = now.Unix(), capacity
	}
	queries[len(queries)-1].Save = l.save
	l.told, l.records, l.endings, l.teams, l.asked, l.save = true, map[uint64]*Record{}, nil, map[string]bool{}, false, false
	return queries
}

func (l *layer) describe(r *Record) *abi.Workload {
	w, manifest := *r.facts, l.plugin.Manifest
	w.Labels, w.Annotations, w.Decision = guest.Pairs(r.pod.Labels, manifest.PodLabels), guest.Pairs(r.pod.Annotations, manifest.PodAnnotations), r.proposed
	if l.builtIn {
		w.Decision = plain(r)
	}
	if manifest.PodNamespace {
		w.Namespace = r.pod.Namespace
	}
	return &w
}

// call returns the plans for some queries.
func (l *layer) call(queries []*abi.QueueQuery, known int) (plans []*abi.QueuePlan, err error) {
	if err := l.plugin.Prepare(); err != nil {
		return nil, err
	}
	for _, query := range queries {
		plan, err := l.plugin.Queue(query, known)
		if err != nil {
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

// consult brings a layer up to date, and returns its word on what is then in c. It does nothing for nil.
func (p *Policy) consult(l *layer, c *changes) (decisions map[uint64]*abi.Decision, factors map[string]float64) {
	decisions, factors = map[uint64]*abi.Decision{}, map[string]float64{}
	if l == nil || l.pause.Pending() {
		return decisions, factors
	}
	l.note(c)
	if l.told && !l.asked && !l.save && len(l.records)+len(l.endings)+len(l.teams) == 0 {
		return decisions, factors
	}
	c.reset = !l.told
	queries := p.queries(l, c)
	plans, err := l.call(queries, len(p.records)+len(p.teams))
	for i := 0; i < len(plans) && err == nil; i++ {
		err = p.read(l, plans[i], c, decisions, factors)
	}
	if err != nil {
		p.lapse(c)
		l.told = false
		p.timers.Set(&l.pause, p.timers.Now().Add(l.pauses.Step()), func() { p.urgent = true })
		clear(decisions)
		clear(factors)
	} else {
		p.setTimers(l, queries[len(queries)-1], plans[len(plans)-1])
	}
	if l.builtIn {
		for name := range c.teams {
			factors[name] = cmp.Or(factors[name], 1)
		}
	}
	return decisions, factors
}

func (p *Policy) read(l *layer, plan *abi.QueuePlan, c *changes, decisions map[uint64]*abi.Decision, factors map[string]float64) error {
	for _, d := range plan.Decisions {
		r := p.records[d.Id]
		if r == nil || r.facts == nil {
			return l.plugin.Fault(fmt.Errorf("it decided on workload %d, which it was not sent or has ended", d.Id))
		}
		c.records[d.Id], decisions[d.Id] = r, d
	}
	for _, t := range plan.Teams {
		if p.teams[t.Name] == nil {
			return l.plugin.Fault(fmt.Errorf("it decided on team %.70q, which it was not sent or has been removed", t.Name))
		}
		c.teams[t.Name], factors[t.Name] = true, t.WeightFactor
	}
	return nil
}

// lapse has every decision worked out again.
func (p *Policy) lapse(c *changes) {
	c.reset = true
	for id, r := range p.records {
		if r.facts != nil {
			c.records[id] = r
		}
	}
	for name := range p.teams {
		c.teams[name] = true
	}
}

func (p *Policy) setTimers(l *layer, query *abi.QueueQuery, plan *abi.QueuePlan) {
	now := p.timers.Now()
	p.timers.Stop(&l.ask)
	if plan.AskAt != 0 {
		p.timers.Set(&l.ask, time.Unix(max(plan.AskAt, now.Unix()+1), 0), func() { l.asked, p.urgent = true, true })
	}
	if query.Save {
		// It has worked for a while.
		l.pauses = firstPauses()
		p.states.SetState(l.plugin.Manifest.Name, plan.State)
	} else if !l.saving.Pending() {
		p.timers.Set(&l.saving, now.Add(saveInterval), func() { l.save, p.urgent = true, true })
	}
}
