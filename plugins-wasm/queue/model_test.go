package main

import (
	"cmp"
	"math"
	"slices"
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A run is one job of a trace, and what became of it. Times count from the trace's start.
type run struct {
	team                    string
	submit, duration, limit int64
	pods, cards             int
	priority                int32

	start    int64
	workload sdk.Workload
	decision *sdk.Decision
	// held and kept are the cards that it runs on, and that are kept for it.
	held, kept []*card
	// looked is the decision by which room was last looked for.
	looked *sdk.Decision
}

func (r *run) wait() int64 { return r.start - r.submit }

type card struct{ user, keptFor *run }

type node [8]card

// A model is the scheduler, for whole cards on nodes of eight.
type model struct {
	host             *sdk.QueueTestHost
	epoch            int64
	nodes            []node
	runs             []*run
	waiting, running []*run
	// usage holds each team's card-seconds by day, and holding its cards. Both are as of the time accounted.
	usage     map[string]*sdk.UsageDay
	holding   map[string]int
	accounted map[string]int64
	// What the plugin has cost the host.
	looks, decisions int
}

// play returns copies of the jobs, which must be in order of arrival. One that never starts has the time until as its start.
func play(t testing.TB, config string, nodes int, jobs []run, until int64) *model {
	host := newHost(t, config)
	host.GpuMilli = int64(nodes) * 8000
	m := &model{host: host, epoch: host.Now, nodes: make([]node, nodes),
		usage: map[string]*sdk.UsageDay{}, holding: map[string]int{}, accounted: map[string]int64{}}
	for _, job := range jobs {
		job.start = until
		m.runs = append(m.runs, &job)
	}
	for arrived := 0; arrived < len(jobs) || len(m.waiting) > 0; {
		now := until
		if arrived < len(jobs) {
			now = min(now, jobs[arrived].submit)
		}
		if host.AskAt != 0 {
			now = min(now, host.AskAt-m.epoch)
		}
		for _, r := range m.running {
			now = min(now, r.start+r.duration)
		}
		if now >= until {
			break
		}
		host.Now = m.epoch + now
		freed := m.finish(now)
		for ; arrived < len(jobs) && jobs[arrived].submit <= now; arrived++ {
			r := m.runs[arrived]
			r.workload = sdk.Workload{Id: uint64(arrived + 1), Team: r.team, Priority: r.priority, Pods: int32(r.pods),
				GpuMilli: int64(r.pods*r.cards) * 1000, LimitSeconds: r.limit, Obstacle: sdk.ObstacleUntried}
			m.waiting = append(m.waiting, r)
			m.send(r)
		}
		m.settle(freed)
	}
	return m
}

func (m *model) send(r *run) {
	m.host.Set(&r.workload)
	r.decision = m.host.Decision(r.workload.Id)
}

func (m *model) decide() {
	for _, d := range m.host.Decide() {
		m.runs[d.Id-1].decision = d
		m.decisions++
	}
}

func (m *model) finish(now int64) (freed bool) {
	m.running = slices.DeleteFunc(m.running, func(r *run) bool {
		if r.start+r.duration > now {
			return false
		}
		for _, c := range r.held {
			c.user = nil
		}
		m.account(r.team, -len(r.held))
		m.host.End(r.workload.Id, false)
		freed = true
		return true
	})
	return freed
}

func (m *model) account(name string, change int) {
	team := &sdk.Team{Name: name}
	for from := cmp.Or(m.accounted[name], m.host.Now); from < m.host.Now; {
		midnight := from - from%sdk.Day
		if m.usage[name].GetStart() != midnight {
			m.usage[name] = &sdk.UsageDay{Start: midnight}
		}
		to := min(midnight+sdk.Day, m.host.Now)
		m.usage[name].CardSeconds += float64(m.holding[name]) * float64(to-from)
		team.Usage, from = append(team.Usage, m.usage[name]), to
	}
	m.accounted[name] = m.host.Now
	m.holding[name] += change
	m.host.SetTeam(team)
}

// settle tries the waiting jobs in order, and asks the plugin again whenever one of them changes.
func (m *model) settle(freed bool) {
	retried := map[*run]bool{}
	for changed := true; changed; {
		m.decide()
		slices.SortFunc(m.waiting, func(a, b *run) int {
			x, y := a.decision, b.decision
			if x.Tier != y.Tier {
				return cmp.Compare(y.Tier, x.Tier)
			}
			return cmp.Or(cmp.Compare(x.Key, y.Key), cmp.Compare(x.Id, y.Id))
		})
		for _, r := range m.waiting {
			if r.decision.Keep != sdk.KeepRoom || r.decision.KeepUntil <= m.host.Now {
				r.release()
			}
		}
		free := m.vacancies()
		changed = false
		for _, r := range m.waiting {
			if changed = !r.decision.Held && m.try(r, free, freed && !retried[r]); changed {
				retried[r] = true
				break
			}
			if r.decision.Keep != sdk.KeepNothing {
				retried[r] = true
			}
		}
	}
}

func (r *run) release() {
	for _, c := range r.kept {
		c.keptFor = nil
	}
	r.kept = nil
}

// try reports whether the plugin must be told of something.
func (m *model) try(r *run, free []vacancy, retry bool) bool {
	cards, some := m.place(r, free)
	if cards != nil {
		r.release()
		r.held, r.start = cards, m.host.Now-m.epoch
		r.workload.Start, r.workload.Obstacle, r.workload.ExpectedStart = m.host.Now, sdk.ObstacleNone, 0
		m.waiting, m.running = slices.DeleteFunc(m.waiting, func(w *run) bool { return w == r }), append(m.running, r)
		m.account(r.team, len(cards))
		m.send(r)
		return true
	}
	expected, d := r.workload.ExpectedStart, r.decision
	if d.Keep == sdk.KeepNothing {
		expected, r.looked = 0, nil
	} else if r.looked.GetKeep() != d.Keep || r.looked.Review != d.Review || retry && some {
		expected, r.looked = m.look(r), d
	}
	if r.workload.Obstacle == sdk.ObstacleRoom && r.workload.ExpectedStart == expected {
		return false
	}
	r.workload.Obstacle, r.workload.ExpectedStart = sdk.ObstacleRoom, expected
	m.send(r)
	return true
}

// place puts each pod on the fullest node that fits. If not all fit, it reports whether one would.
func (m *model) place(r *run, free []vacancy) (cards []*card, some bool) {
	fill := r.decision.FillSeconds + r.decision.FillSeconds/4
	usable := func(c *card) bool {
		h := c.keptFor
		return c.user == nil && (h == nil || h == r || r.priority > h.priority || fill > 0 && m.host.Now+fill <= h.decision.LendUntil)
	}
	var slots []*node
	for _, v := range slices.Backward(free) {
		if v.idle < r.cards {
			break
		}
		count := 0
		for i := range v.node {
			if usable(&v.node[i]) {
				count++
			}
		}
		for ; count >= r.cards; count -= r.cards {
			slots = append(slots, v.node)
		}
	}
	if len(slots) < r.pods {
		return nil, len(slots) > 0
	}
	for _, n := range slots[len(slots)-r.pods:] {
		for i, wanted := 0, r.cards; wanted > 0; i++ {
			if usable(&n[i]) {
				n[i].user, cards = r, append(cards, &n[i])
				wanted--
			}
		}
	}
	return cards, true
}

type vacancy struct {
	node *node
	idle int
}

// vacancies returns the nodes that have a free card, the fullest first.
func (m *model) vacancies() (free []vacancy) {
	for n := range m.nodes {
		idle := 0
		for i := range m.nodes[n] {
			if m.nodes[n][i].user == nil {
				idle++
			}
		}
		if idle > 0 {
			free = append(free, vacancy{&m.nodes[n], idle})
		}
	}
	slices.SortStableFunc(free, func(a, b vacancy) int { return a.idle - b.idle })
	return free
}

// look finds the room that is expected to be free soonest, and returns when that is.
func (m *model) look(r *run) int64 {
	m.looks++
	r.release()
	end := func(c *card) int64 {
		if c.user == nil {
			return 0
		}
		return cmp.Or(c.user.decision.ExpectedEnd, math.MaxInt64)
	}
	// A slot is room for one pod.
	type slot struct {
		cards []*card
		end   int64
	}
	slots, usable := make([]slot, 0, len(m.nodes)), make([]*card, 0, 8*len(m.nodes))
	for n := range m.nodes {
		usable = usable[len(usable):]
		for i := range m.nodes[n] {
			if m.nodes[n][i].keptFor == nil {
				usable = append(usable, &m.nodes[n][i])
			}
		}
		slices.SortStableFunc(usable, func(a, b *card) int { return cmp.Compare(end(a), end(b)) })
		for left := usable; len(left) >= r.cards; left = left[r.cards:] {
			slots = append(slots, slot{left[:r.cards], end(left[r.cards-1])})
		}
	}
	if len(slots) < r.pods {
		return 0
	}
	latest := m.host.Now
	for range r.pods {
		best := 0
		for i := range slots {
			if slots[i].end < slots[best].end {
				best = i
			}
		}
		if r.decision.Keep == sdk.KeepRoom {
			r.kept = append(r.kept, slots[best].cards...)
		}
		latest, slots = max(latest, slots[best].end), slices.Delete(slots, best, best+1)
	}
	for _, c := range r.kept {
		c.keptFor = r
	}
	if latest == math.MaxInt64 {
		return 0
	}
	return latest
}

// cardSeconds returns what the jobs that match held before a time.
func (m *model) cardSeconds(until int64, match func(*run) bool) (sum float64) {
	for _, r := range m.runs {
		if match(r) {
			sum += float64(r.pods*r.cards) * float64(max(min(r.start+r.duration, until)-r.start, 0))
		}
	}
	return sum
}

func newHost(t testing.TB, config string) *sdk.QueueTestHost {
	t.Helper()
	host, err := sdk.NewQueueTestHost(manifest, &plugin{}, config)
	if err != nil {
		t.Fatal(err)
	}
	host.GpuMilli = 16_000
	return host
}
