package pluginset

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An origin is a kind of entry. A later one outranks an earlier.
type origin int

const (
	builtIn origin = iota
	fromFile
	fromResource
)

// An entry is one source of plugins.
type entry struct {
	origin origin
	name   string
	// stats go on from one version to the next.
	stats *guest.Stats
	swaps int64

	current, previous *version
	// fallback is tried if a built-in plugin refuses its configuration.
	fallback *version
	// displaced is set if it took its slot from a plugin that was running.
	displaced bool
	loading   bool
	// problem is why current is not what the source asks for.
	problem error

	file  File
	stamp pluginfile.Stamp

	resource *Plugin
	// cancel ends the fetching of the resource's spec.
	cancel    context.CancelFunc
	published time.Time
}

func newEntry(origin origin, name string) *entry {
	return &entry{origin: origin, name: name, stats: &guest.Stats{}}
}

func (e *entry) String() string {
	return [...]string{"builtin:", "file:", "resource:"}[e.origin] + e.name
}

// outranks prefers the older of two resources.
func (e *entry) outranks(other *entry) bool {
	if e.origin != fromResource || other.origin != fromResource {
		return e.origin > other.origin
	}
	return cmp.Or(e.resource.CreationTimestamp.Compare(other.resource.CreationTimestamp.Time), cmp.Compare(e.name, other.name)) < 0
}

// A slot is a place for one plugin.
type slot struct {
	role abi.Role
	// name is set for the score role, and shadow for an entry on trial.
	name   string
	shadow *entry
	// under is set for the built-in queue policy, which runs beneath a user's plugin and not in its place.
	under bool
}

func (s slot) String() string {
	if s.name != "" {
		return "named " + s.name
	}
	return "of the " + guest.RoleName(s.role) + " role"
}

func (e *entry) wants() slot {
	s := slot{role: guest.RoleOf(e.current.manifest)}
	s.under = s.role == abi.Role_ROLE_QUEUE && e.origin == builtIn
	if s.role == abi.Role_ROLE_SCORE {
		s.name = e.current.manifest.Name
	}
	if e.current.settings.Shadow {
		s.shadow = e
	}
	return s
}

// So many faults within the window are more than bad luck.
const (
	mostFaults  = 3
	faultWindow = time.Minute
)

// A version is a module with its configuration and settings.
type version struct {
	read                 func() ([]byte, error)
	config, deviceConfig []byte
	settings             pluginfile.Settings
	// spec is that of the resource which asked for it, in JSON.
	spec string

	manifest *abi.Manifest
	digest   string
	// loaded is a plugin that has yet to be put in its slot.
	loaded *guest.Plugin

	// A fault is reported while the scheduler waits, which must not be for the set.
	mu        sync.Mutex
	faults    []time.Time
	lastFault error
}

func (v *version) unload() {
	if v != nil && v.loaded != nil {
		v.loaded.Release()
		v.loaded = nil
	}
}

func (v *version) fault(cause error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.faults, v.lastFault = append(v.faults[max(0, len(v.faults)-mostFaults+1):], time.Now()), cause
}

func (v *version) faulting() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.faults) == mostFaults && time.Since(v.faults[0]) < faultWindow
}

func (v *version) lastError() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.lastFault
}

// A State is what an entry is doing.
type State string

// The states.
const (
	// Loading: what the source asks for is being fetched. An earlier version goes on meanwhile.
	Loading State = "Loading"
	Active  State = "Active"
	Shadow  State = "Shadow"
	// Standby: another entry has its slot.
	Standby State = "Standby"
	// Faulting: it keeps faulting, and there is no version to go back to.
	Faulting State = "Faulting"
	// RolledBack: an earlier version runs in place of what the source asks for.
	RolledBack State = "RolledBack"
	// Failed: no version of it runs.
	Failed State = "Failed"
)

// A Status describes an entry. Empty fields are written too, so that as a merge patch it clears them.
type Status struct {
	ObservedGeneration int64          `json:"observedGeneration"`
	State              State          `json:"state"`
	Name               string         `json:"name"`
	Version            string         `json:"version"`
	Role               string         `json:"role"`
	Digest             string         `json:"digest"`
	LastError          string         `json:"lastError"`
	LastGood           string         `json:"lastGood"`
	Shadow             *shadow.Report `json:"shadow"`
}

func (r *Set) status(e *entry) (s Status) {
	const mostBytes = 1024
	v, problem := e.current, e.problem
	var t *activePlugin
	if v != nil {
		s = Status{Name: v.manifest.Name, Version: v.manifest.Version, Role: guest.RoleName(guest.RoleOf(v.manifest)), Digest: v.digest, LastGood: v.spec}
		if t = r.slots[e.wants()]; t != nil && t.entry != e {
			s.LastError, t = "outranked by "+t.entry.String(), nil
		}
		problem = cmp.Or(problem, v.lastError())
	}
	if problem != nil {
		s.LastError = guest.PlainText(problem.Error(), mostBytes)
	}
	if t != nil && t.trial != nil {
		s.Shadow = new(t.trial.Report())
	}
	switch {
	case e.loading:
		s.State = Loading
	case v == nil:
		s.State = Failed
	case t == nil:
		s.State = Standby
	case v.faulting():
		s.State = Faulting
	case e.problem != nil:
		s.State = RolledBack
	case t.trial != nil:
		s.State = Shadow
	default:
		s.State = Active
	}
	return s
}
