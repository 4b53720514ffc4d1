package pluginset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An activePlugin is a version at work in a slot.
type activePlugin struct {
	entry           *entry
	version         *version
	plugin, standIn *guest.Plugin
	feed            *ledger.Feed
	trial           *shadow.Trial
}

// settle gives each slot to the entry that should have it. A version that cannot take its slot is given up.
func (r *Set) settle() {
	defer r.changed.Ring()
	for again := true; again && r.ctx.Err() == nil; {
		again = false
		wanted := map[slot]*entry{}
		for _, e := range r.entries {
			if e.current != nil && (wanted[e.wants()] == nil || e.outranks(wanted[e.wants()])) {
				wanted[e.wants()] = e
			}
		}
		for _, e := range r.entries {
			if e.current == nil || wanted[e.wants()] != e {
				e.current.unload()
			} else if t := r.slots[e.wants()]; t == nil || t.version != e.current {
				if err := r.slot(e); err != nil {
					// The version at work may keep faulting, but it is more of a policy than none.
					e.previous = cmp.Or(r.atWork(e), e.previous)
					r.giveUp(e, err)
					again = true
					break // It may now want a slot that was about to go to another.
				}
			}
		}
		for s, t := range r.slots {
			// The last device or quota plugin keeps its slot even so, since nothing could be scheduled without it.
			needed := s.shadow == nil && s.role != abi.Role_ROLE_SCORE && s.role != abi.Role_ROLE_QUEUE
			if !again && wanted[s] == nil && !needed && r.host.Between(r.ctx, func() { r.withdraw(t) }) == nil {
				r.vacate(t)
				delete(r.slots, s)
				r.logger.Info("Removed a plugin", "source", t.entry.String())
				r.host.Swapped()
			}
		}
	}
}

// atWork returns the earlier version of an entry that has a slot, or nil.
func (r *Set) atWork(e *entry) *version {
	for _, t := range r.slots {
		if t.entry == e && t.version != e.current {
			return t.version
		}
	}
	return nil
}

func (r *Set) giveUp(e *entry, cause error) {
	if r.ctx.Err() != nil {
		return
	}
	if e.current, e.previous = e.previous, nil; e.fallback != nil {
		e.current, e.fallback = e.fallback, nil
		return
	}
	r.complain(e, cause)
}

// Excuse runs f, during which no fault counts towards a rollback. Whoever may ask for a dry run must not be able to
// change the cluster's policy with one.
func (r *Set) Excuse(f func()) {
	r.excused.Add(1)
	defer r.excused.Add(-1)
	f()
}

func (r *Set) slot(e *entry) error {
	s, v, started := e.wants(), e.current, time.Now()
	if v.loaded == nil {
		if err := r.load(v); err != nil {
			return err
		}
	}
	t := &activePlugin{entry: e, version: v, plugin: v.loaded}
	v.loaded, t.plugin.Stats = nil, e.stats
	t.plugin.Faulted = func(cause error) {
		if r.excused.Load() == 0 {
			v.fault(cause)
			r.faulted.Ring()
		}
	}
	old := r.slots[s]
	takeOver, err := r.ready(s, t)
	if err == nil {
		err = r.host.Between(r.ctx, takeOver)
	}
	if err != nil {
		r.vacate(t)
		return err
	}
	r.slots[s] = t
	if old != nil {
		e.swaps++
		e.displaced = e.displaced || old.entry != e
		r.vacate(old)
	}
	logger := r.logger.WithValues("plugin", v.manifest.Name, "role", guest.RoleName(s.role), "digest", v.digest, "source", e.String())
	switch {
	case t.trial != nil:
		logger.Info("Running a plugin in the shadow")
		return nil
	case old != nil:
		logger.Info("Swapped a plugin", "warmUp", time.Since(started).Round(time.Millisecond))
	case e.origin != builtIn:
		logger.Info("Running a plugin")
	}
	r.host.Swapped()
	return nil
}

// ready does all that can be done beside the running plugin, and returns the rest.
func (r *Set) ready(s slot, t *activePlugin) (takeOver func(), err error) {
	settings := t.version.settings
	ignore := settings.FailurePolicy == pluginfile.Ignore
	if s.shadow != nil {
		t.trial = shadow.Start(r.reporter(t.plugin.Manifest.Name))
	}
	switch {
	case s.role == abi.Role_ROLE_QUEUE && t.trial != nil:
		return func() { r.host.Queue.Shadow(t.plugin, t.trial) }, nil
	case s.role == abi.Role_ROLE_QUEUE:
		var rehearse func() error
		if err := r.host.Between(r.ctx, func() { rehearse = r.host.Queue.Rehearsal(t.plugin) }); err != nil {
			return nil, err
		}
		return func() { r.host.Queue.Use(t.plugin, s.under) }, rehearse()
	case s.role == abi.Role_ROLE_QUOTA && t.trial != nil:
		return func() { r.host.Quotas.Shadow(t.plugin, t.trial) }, nil
	case s.role == abi.Role_ROLE_QUOTA:
		return r.host.Quotas.Warm(t.plugin, ignore)
	case t.plugin.Manifest.PlacedPods:
		t.feed = r.host.Ledger.Subscribe()
	}
	member := rank.Member{Plugin: t.plugin, Weight: 1, Ignore: ignore, Feed: t.feed}
	if settings.Weight != nil {
		member.Weight = float64(*settings.Weight)
	}
	if t.trial != nil {
		return func() { r.host.Ranker.Shadow(member, t.trial) }, nil
	}
	if s.role == abi.Role_ROLE_DEVICE && (ignore || !t.plugin.Manifest.Claims) {
		standIn := &version{read: builtin.Device}
		if err := r.load(standIn); err != nil {
			return nil, fmt.Errorf("loading the built-in plugin to stand in for it: %w", err)
		}
		t.standIn, member.StandIn = standIn.loaded, standIn.loaded
	}
	return r.host.Ranker.Warm(member)
}

// reporter tells of some of a candidate's differences. Its report counts all.
func (r *Set) reporter(name string) func(*corev1.Pod, shadow.Outcome) {
	limit := rate.NewLimiter(1, 20)
	return func(pod *corev1.Pod, o shadow.Outcome) {
		if limit.Allow() {
			r.logger.Info("A shadow plugin differs", "plugin", name, "pod", klog.KObj(pod), "decided", o.Decided, "would", o.Would)
			r.host.Recorder.Eventf(pod, nil, corev1.EventTypeNormal, "ShadowDiffered", "Shadow", "decided: %s; with plugin %s: %s", o.Decided, name, o.Would)
		}
	}
}

func (r *Set) withdraw(t *activePlugin) {
	r.host.Ranker.Drop(t.plugin)
	r.host.Quotas.Drop(t.plugin)
}

// vacate frees an activePlugin, once no call to it is running.
func (r *Set) vacate(t *activePlugin) {
	if t.plugin.Role() == abi.Role_ROLE_QUEUE {
		// Also when the scheduler stops, a step that has begun must end first. But a cycle of upstream's never hands the loop back then.
		const longestStep = 10 * time.Second
		ctx, giveUp := context.WithCancel(context.WithoutCancel(r.ctx))
		stop := context.AfterFunc(r.ctx, func() { time.AfterFunc(longestStep, giveUp) })
		_ = r.host.Between(ctx, func() { r.host.Queue.Drop(t.plugin) })
		stop()
		giveUp()
	}
	r.withdraw(t)
	if t.trial != nil {
		t.trial.Stop()
	}
	if t.feed != nil {
		t.feed.Close()
	}
	if t.plugin.Release(); t.standIn != nil {
		t.standIn.Release()
	}
}

// dismissFaulting goes back to what ran before each version that keeps faulting, where anything did.
func (r *Set) dismissFaulting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	for _, e := range r.entries {
		v := e.current
		if v == nil || e.origin == builtIn || v.settings.Shadow || !v.faulting() {
			continue
		}
		rival := func(other *entry) bool { return other != e && other.current != nil && other.wants() == e.wants() }
		if e.previous != nil || e.wants().role == abi.Role_ROLE_QUEUE || e.displaced && slices.ContainsFunc(r.entries, rival) {
			r.giveUp(e, fmt.Errorf("%s faulted %d times within %v, last because %w", v.digest, mostFaults, faultWindow, v.lastError()))
		}
	}
	r.settle()
}
