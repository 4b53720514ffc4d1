// Package queuepolicy is the host's side of the queue role. It keeps the plugins told of workloads and teams, and holds
// their decisions.
//
// There are two layers. The built-in policy decides first, and a user's plugin is sent those decisions and changes what
// it likes. A layer that fails is passed over until it has been started afresh, so no plugin can stop scheduling by failing.
package queuepolicy

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Host is the scheduler's core.
type Host interface {
	// Describe returns a workload without its id, labels and decision, and its first pod.
	Describe(*Record) (*abi.Workload, *corev1.Pod)
	// DescribeTeam returns a team with its usage since a time.
	DescribeTeam(name string, since time.Time) *abi.Team
	// Capacity is in thousandths of a card.
	Capacity() int64
	// Decided is called after a record's decision has changed, and Weighted after a team's factor has.
	Decided(r *Record, old *abi.Decision)
	Weighted(team string, factor float64)
}

// States keeps what plugins want saved, by their names.
type States interface {
	State(plugin string) []byte
	SetState(plugin string, state []byte)
}

// A Record is a workload as the plugins know it.
type Record struct {
	// Key is the host's name for it.
	Key string
	ID  uint64
	// Decision is the one in force. It is nil until the first Sync, and is replaced rather than changed.
	Decision *abi.Decision

	facts *abi.Workload
	pod   *corev1.Pod
	// proposed is the built-in policy's decision.
	proposed *abi.Decision
}

// Facts returns the workload as of the last Sync, or nil.
func (r *Record) Facts() *abi.Workload { return r.facts }

// Renew takes a later version of the pod that stands for the workload, so that the earlier one can be freed.
func (r *Record) Renew(pod *corev1.Pod) {
	if r.pod != nil && r.pod.UID == pod.UID {
		r.pod = pod
	}
}

type team struct {
	// members counts its workloads. A quota's team lasts without any.
	members          int
	quota            bool
	proposed, factor float64
}

// A Policy belongs to the loop.
type Policy struct {
	host   Host
	timers *timer.Timers
	states States

	records map[uint64]*Record
	teams   map[string]*team
	lastID  uint64
	// outdated holds the records whose facts have changed. Unless urgent is set, that can wait while there is other work.
	outdated map[uint64]*Record
	urgent   bool

	builtIn, user *layer
	shadows       []*layer
}

// New returns a policy without plugins, under which workloads go by priority and then by arrival.
func New(host Host, timers *timer.Timers, states States) *Policy {
	return &Policy{host: host, timers: timers, states: states, records: map[uint64]*Record{}, teams: map[string]*team{}, outdated: map[uint64]*Record{}}
}

func (p *Policy) layers() []*layer {
	return slices.DeleteFunc(append([]*layer{p.builtIn, p.user}, p.shadows...), func(l *layer) bool { return l == nil })
}

// Amended reports whether a user's plugin has a say.
func (p *Policy) Amended() bool { return p.user != nil }

// Add returns the record of a new workload.
func (p *Policy) Add(key string) *Record {
	p.lastID++
	r := &Record{Key: key, ID: p.lastID}
	p.records[r.ID] = r
	p.Changed(r, true)
	return r
}

// Changed notes that a workload's facts have. If that is not urgent, it could not change who runs next.
func (p *Policy) Changed(r *Record, urgent bool) {
	p.outdated[r.ID], p.urgent = r, p.urgent || urgent
}

// End forgets a workload that ran for so long.
func (p *Policy) End(r *Record, ran time.Duration, evicted bool) {
	delete(p.records, r.ID)
	delete(p.outdated, r.ID)
	if r.facts == nil {
		return
	}
	p.urgent = true
	for _, l := range p.layers() {
		l.ended(&abi.Ending{Id: r.ID, Seconds: int64(ran.Seconds()), Evicted: evicted})
	}
	p.count(r.facts.Team, -1)
}

// SetQuotas names the teams that are quotas. All are sent again.
func (p *Policy) SetQuotas(names []string) {
	for _, t := range p.teams {
		t.quota = false
	}
	for _, name := range names {
		p.team(name).quota = true
	}
	for _, name := range slices.Sorted(maps.Keys(p.teams)) {
		p.count(name, 0)
	}
	p.urgent = true
}

func (p *Policy) team(name string) *team {
	if p.teams[name] == nil {
		p.teams[name] = &team{proposed: 1, factor: 1}
	}
	return p.teams[name]
}

// count changes a team's members, and has it sent again or removed.
func (p *Policy) count(name string, members int) {
	t := p.team(name)
	t.members += members
	gone := t.members == 0 && !t.quota
	if gone {
		delete(p.teams, name)
	}
	for _, l := range p.layers() {
		l.teamChanged(name, gone)
	}
}

// Urgent reports whether Sync must come before the next attempt.
func (p *Policy) Urgent() bool {
	const batch = 256
	return p.urgent || len(p.outdated) >= batch
}

// Due reports whether Sync has anything to do.
func (p *Policy) Due() bool { return p.urgent || len(p.outdated) > 0 }

func byID(records map[uint64]*Record) []*Record {
	return slices.SortedFunc(maps.Values(records), func(a, b *Record) int { return cmp.Compare(a.ID, b.ID) })
}

func plain(r *Record) *abi.Decision {
	priority := int64(r.facts.Priority)
	return &abi.Decision{Id: r.ID, Tier: priority, Key: float64(r.facts.Arrival), VictimTier: priority}
}

// Sync tells the plugins what has changed, and the host what they decide.
func (p *Policy) Sync() {
	if !p.Due() {
		return
	}
	c := changes{records: p.outdated, teams: map[string]bool{}}
	p.outdated, p.urgent = map[uint64]*Record{}, false
	for _, r := range c.records {
		old := r.facts
		r.facts, r.pod = p.host.Describe(r)
		r.facts.Id, r.proposed = r.ID, plain(r)
		if old == nil || old.Team != r.facts.Team {
			p.count(r.facts.Team, +1)
		} else if old.Start != r.facts.Start {
			p.count(r.facts.Team, 0)
		}
		if old != nil && old.Team != r.facts.Team {
			p.count(old.Team, -1)
		}
	}

	decisions, factors := p.consult(p.builtIn, &c)
	for id, r := range c.records {
		if decisions[id] != nil {
			r.proposed = decisions[id]
		} else if c.reset {
			r.proposed = plain(r)
		}
	}
	for name, factor := range factors {
		p.teams[name].proposed = factor
	}
	c.reset = false
	decisions, factors = p.consult(p.user, &c)
	for _, r := range byID(c.records) {
		old := r.Decision
		r.Decision = cmp.Or(decisions[r.ID], r.proposed)
		if old == nil || !same(old, r.Decision) {
			p.host.Decided(r, old)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.teams)) {
		t := p.teams[name]
		if factor := cmp.Or(factors[name], t.proposed); factor != t.factor {
			t.factor = factor
			p.host.Weighted(name, factor)
		}
	}
	for _, l := range p.shadows {
		p.offer(l, c)
	}
}

func same(a, b *abi.Decision) bool {
	return a.Tier == b.Tier && a.Key == b.Key && a.Held == b.Held && a.Reason == b.Reason && a.Keep == b.Keep && a.Review == b.Review &&
		a.KeepUntil == b.KeepUntil && a.LendUntil == b.LendUntil && a.FillSeconds == b.FillSeconds &&
		a.ExpectedEnd == b.ExpectedEnd && a.VictimTier == b.VictimTier && a.ShieldedUntil == b.ShieldedUntil &&
		a.MoveBudget == b.MoveBudget && a.MoveBudgetPerSecond == b.MoveBudgetPerSecond &&
		a.MoveCost == b.MoveCost && a.MoveCostPerSecond == b.MoveCostPerSecond
}
