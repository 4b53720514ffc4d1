package usage

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

// A takeover joins a new leader's counting to what earlier ones saved.
type takeover struct {
	at instant
	// counted has the pods whose time before then is accounted for.
	counted map[types.UID]bool
	// unsettled spans wait until it is known how much of them was saved.
	unsettled []span
	saved     *progress
}

// progress is how far the saved records go.
type progress struct {
	all instant
	// An account is ahead of that if a save was cut short.
	accounts map[usagerecord.Account]instant
}

// A history is what the records hold.
type history struct {
	progress
	teams  map[string]*tally
	states map[string][]byte
}

// lead drops the sums of a standby, which overlap with its leader's. What it knows of single pods fills the gap after that
// leader's last save.
func (m *Meter) lead() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	m.takeover = &takeover{at: now, counted: map[types.UID]bool{}, unsettled: m.ended}
	m.ended = nil
	for uid, spans := range m.pods {
		m.catchUp(uid, spans, now)
	}
	for _, a := range m.accounts {
		a.tally = tally{milli: a.milli, until: now}
	}
	for _, t := range m.teams {
		*t = tally{milli: t.milli, until: now}
	}
}

// catchUp counts, once, the time up to now of a pod that ran before the takeover.
func (m *Meter) catchUp(uid types.UID, spans []span, now instant) {
	t := m.takeover
	if t.counted[uid] {
		return
	}
	t.counted[uid] = true
	for _, s := range spans {
		s.to = now
		t.unsettled = append(t.unsettled, s)
	}
	t.settle()
}

func (t *takeover) settle() {
	if t.saved == nil {
		return
	}
	for _, s := range t.unsettled {
		from := max(s.from, t.saved.all, t.saved.accounts[s.account.Account], startOf(t.at.day()-HistoryDays))
		s.account.addSpan(from, s.to, s.milli)
		s.account.team.addSpan(from, s.to, s.milli)
	}
	t.unsettled = nil
}

// restore comes once, after lead.
func (m *Meter) restore(h *history) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, past := range h.teams {
		t := m.team(name)
		for _, b := range past.days {
			t.add(b.day, b.held)
		}
	}
	for plugin, state := range h.states {
		if !m.unsavedStates[plugin] {
			m.states[plugin] = state
		}
	}
	m.takeover.saved = new(h.progress)
	m.takeover.settle()
}
