// Package usage counts the card time that pods hold, and saves it in the cluster.
package usage

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// HistoryDays is how many days before today a team's usage goes back.
	HistoryDays = 35
	// MaxStateBytes bounds one plugin's state.
	MaxStateBytes = 256 << 10

	// A standby remembers pods that ended lately, because the leader may not live to save their last seconds.
	endedFor  = 10 * time.Minute
	mostEnded = 100_000
)

// Team returns the name under which a queue plugin knows the pods of a quota and namespace.
func Team(quota, namespace string) string {
	if quota == "" || quota == elasticquota.Default {
		return "namespace/" + namespace
	}
	return quota
}

// A Meter is safe for concurrent use.
type Meter struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	pods     map[types.UID][]span
	accounts map[usagerecord.Account]*account
	teams    map[string]*tally
	states   map[string][]byte
	// unsavedStates names the plugins whose state has changed.
	unsavedStates map[string]bool
	// takeover is nil until this scheduler leads.
	takeover *takeover
	// ended is kept until this scheduler leads, oldest first.
	ended []span
}

type account struct {
	usagerecord.Account
	// The tally has the days that are yet to be saved.
	tally
	team     *tally
	lastUsed day
}

// A span is a time for which a pod has held cards of one model.
type span struct {
	account *account
	milli   int64
	// from may be before the meter was told.
	from, to instant
}

// New returns a meter that has counted nothing.
func New(clock clock.PassiveClock) *Meter {
	return &Meter{
		clock: clock, pods: map[types.UID][]span{}, accounts: map[usagerecord.Account]*account{}, teams: map[string]*tally{},
		states: map[string][]byte{}, unsavedStates: map[string]bool{},
	}
}

func (m *Meter) now() instant { return instantOf(m.clock.Now()) }

// Set says that from now on a bound pod holds that many thousandths of cards of each model. Without quotas, quota is empty.
func (m *Meter) Set(pod *corev1.Pod, quota string, milliByModel map[string]int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	// A new scheduler may hear of a pod before its quota or its cards, so the time that it has yet to count goes by the last word.
	from := min(now, instantOf(boundAt(pod, now.time())))
	known := m.release(pod.UID, now) != nil
	var spans []span
	for model, milli := range milliByModel {
		if milli > 0 {
			// A model is a node's text, and Prometheus takes only UTF-8.
			model = strings.ToValidUTF8(model[:min(len(model), usagerecord.MaxModelBytes)], "")
			a := m.account(usagerecord.Account{Quota: cmp.Or(quota, elasticquota.Default), Namespace: pod.Namespace, Model: model})
			a.change(now, milli)
			a.team.change(now, milli)
			spans = append(spans, span{account: a, milli: milli, from: from})
		}
	}
	if spans == nil {
		return
	}
	m.pods[pod.UID] = spans
	if m.takeover != nil && !known && from < m.takeover.at {
		m.catchUp(pod.UID, spans, now)
	}
}

func boundAt(pod *corev1.Pod, otherwise time.Time) time.Time {
	_, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	switch {
	case scheduled != nil && scheduled.Status == corev1.ConditionTrue && !scheduled.LastTransitionTime.IsZero():
		return scheduled.LastTransitionTime.Time
	case pod.Status.StartTime != nil:
		return pod.Status.StartTime.Time
	}
	return otherwise
}

// Remove says that a pod holds nothing from now on.
func (m *Meter) Remove(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	for _, s := range m.release(uid, now) {
		if m.takeover == nil {
			s.to = now
			m.ended = append(m.ended, s)
		}
	}
	for len(m.ended) > mostEnded || len(m.ended) > 0 && m.ended[0].to < now-instant(endedFor.Milliseconds()) {
		m.ended = m.ended[1:]
	}
}

func (m *Meter) release(uid types.UID, now instant) []span {
	spans := m.pods[uid]
	delete(m.pods, uid)
	for _, s := range spans {
		s.account.change(now, -s.milli)
		s.account.team.change(now, -s.milli)
	}
	return spans
}

func (m *Meter) account(k usagerecord.Account) *account {
	a := m.accounts[k]
	if a == nil {
		a = &account{Account: k, team: m.team(Team(k.Quota, k.Namespace))}
		m.accounts[k] = a
	}
	return a
}

func (m *Meter) team(name string) *tally {
	t := m.teams[name]
	if t == nil {
		t = &tally{}
		m.teams[name] = t
	}
	return t
}

// Days returns what a team has held up to now, oldest first, from the day of since on. Days without usage are left out.
func (m *Meter) Days(team string, since time.Time) []*abi.UsageDay {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.teams[team]
	if t == nil {
		return nil
	}
	t.change(m.now(), 0)
	first, _ := slices.BinarySearchFunc(t.days, instantOf(since).day(), byDay)
	var days []*abi.UsageDay
	for _, b := range t.days[first:] {
		days = append(days, &abi.UsageDay{Start: b.day.Start().Unix(), CardSeconds: b.held.seconds()})
	}
	return days
}

// State returns what a queue plugin of that name last asked to have saved. The caller must not change it.
func (m *Meter) State(plugin string) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.states[plugin]
}

// SetState keeps a queue plugin's state, unless it is larger than MaxStateBytes.
func (m *Meter) SetState(plugin string, state []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(state) <= MaxStateBytes && !slices.Equal(state, m.states[plugin]) {
		m.states[plugin], m.unsavedStates[plugin] = slices.Clone(state), true
	}
}

// drain hands over all that has yet to be saved, and forgets the accounts that have been idle for a whole day, and the
// teams without history.
func (m *Meter) drain() (now instant, unsaved map[dayAccount]cardTime, states map[string][]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, unsaved, states = m.now(), map[dayAccount]cardTime{}, map[string][]byte{}
	for key, a := range m.accounts {
		a.change(now, 0)
		for _, b := range a.days {
			unsaved[dayAccount{b.day, key}] = b.held
		}
		if a.milli > 0 || len(a.days) > 0 {
			a.days, a.lastUsed = a.days[:0], now.day()
		} else if a.lastUsed < now.day()-1 {
			delete(m.accounts, key)
		}
	}
	for name, t := range m.teams {
		t.change(now, 0)
		if t.milli == 0 && len(t.days) == 0 {
			delete(m.teams, name)
		}
	}
	for plugin := range m.unsavedStates {
		states[plugin] = m.states[plugin]
	}
	clear(m.unsavedStates)
	return now, unsaved, states
}

func byDay(b bucket, d day) int { return cmp.Compare(b.day, d) }
