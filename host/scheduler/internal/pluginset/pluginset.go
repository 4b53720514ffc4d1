// Package pluginset decides which plugins run, and changes them while the scheduler runs.
//
// Each origin (a built-in module, a file or a Plugin resource) is an entry, which keeps its current version and
// the one before. There is a slot for the device role, one for the quota role, and one for each name of score
// plugin. The highest entry that wants a slot gets it: its plugin is warmed up beside the running one, and takes
// over between two pods.
package pluginset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queuepolicy"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/internal/notify"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Options says what to load at the start.
type Options struct {
	CacheDir string
	// Runtime, unless nil, is shared with other sets, and outlasts this one.
	Runtime *sandbox.Runtime
	Files   []File
	// DeviceConfig is for the built-in device plugin, and for one from a file that has no configuration of its own.
	DeviceConfig []byte
	// QuotaConfig is for the built-in quota plugin, which is not loaded without it.
	QuotaConfig []byte
	// QueueConfig is for the built-in queue policy.
	QueueConfig []byte
}

// Host is where plugins are put to work.
type Host struct {
	Ranker *rank.Ranker
	Quotas *quota.Manager
	Ledger *ledger.Ledger
	// Queue belongs to the scheduling loop, and so is used only through Between.
	Queue    *queuepolicy.Policy
	Recorder events.EventRecorder
	// Between calls f while no pod is being scheduled, unless ctx ends first.
	Between func(ctx context.Context, f func()) error
	// Swapped is called after the plugins have changed.
	Swapped func()
}

// A Set is safe for concurrent use.
type Set struct {
	ctx     context.Context
	logger  klog.Logger
	options Options
	runtime *sandbox.Runtime
	// faulted and changed ring for a plugin's fault, a pod that comes or goes, and an entry's new status.
	faulted, changed notify.Bell
	// loading is held for reading while a module is compiled, so that the runtime is not closed under it.
	loading sync.RWMutex
	excused atomic.Int32

	mu      sync.Mutex
	host    *Host
	entries []*entry
	slots   map[slot]*activePlugin
	closed  bool
}

// New loads the built-in modules and the files, all of which must succeed. They are freed when ctx ends.
func New(ctx context.Context, options Options) (*Set, error) {
	r := &Set{
		ctx: ctx, logger: klog.FromContext(ctx), options: options, slots: map[slot]*activePlugin{},
		faulted: notify.New(), changed: notify.New(),
	}
	var err error
	r.runtime = options.Runtime
	if r.runtime == nil {
		r.runtime, err = sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: options.CacheDir})
	}
	if err != nil && options.CacheDir != "" {
		r.logger.Info("Modules will be compiled at every start", "reason", err)
		r.runtime, err = sandbox.NewRuntime(ctx, sandbox.Options{})
	}
	if err != nil {
		return nil, err
	}
	if err := r.loadFirst(); err != nil {
		r.close()
		return nil, err
	}
	context.AfterFunc(ctx, r.close)
	return r, nil
}

func (r *Set) loadFirst() error {
	taken := map[slot]string{}
	for _, file := range r.options.Files {
		e := newEntry(fromFile, file.Path)
		e.file, e.stamp = file, file.Stamp()
		var err error
		if e.current, err = r.loadFile(file); err != nil {
			return fmt.Errorf("plugin %s: %w", file.Path, err)
		}
		r.entries = append(r.entries, e)
		if other, clash := taken[e.wants()]; clash {
			return fmt.Errorf("plugins %s and %s both are %s; keep one, or give one shadow=true", other, file.Path, e.wants())
		}
		taken[e.wants()] = file.Path
	}
	for _, b := range []struct {
		role   abi.Role
		read   func() ([]byte, error)
		config []byte
	}{
		{abi.Role_ROLE_DEVICE, builtin.Device, r.options.DeviceConfig}, {abi.Role_ROLE_QUOTA, builtin.Quota, r.options.QuotaConfig},
		{abi.Role_ROLE_QUEUE, builtin.Queue, r.options.QueueConfig},
	} {
		if b.role == abi.Role_ROLE_QUOTA && b.config == nil {
			continue
		}
		e := newEntry(builtIn, guest.RoleName(b.role))
		// One that is replaced from the start is loaded only if it is ever needed.
		e.current = &version{read: b.read, config: b.config, manifest: &abi.Manifest{Name: e.name, Roles: []abi.Role{b.role}}}
		r.entries = append(r.entries, e)
		if taken[e.wants()] != "" {
			// The flags were meant for its replacement.
			if b.role == abi.Role_ROLE_DEVICE {
				e.fallback = &version{read: b.read, manifest: e.current.manifest}
			}
		} else if err := r.load(e.current); err != nil {
			return fmt.Errorf("the built-in %s plugin: %w", e.name, err)
		}
	}
	return nil
}

// load makes a version's first plugin, or its next.
func (r *Set) load(v *version) error {
	r.loading.RLock()
	defer r.loading.RUnlock()
	wasm, err := v.read()
	if err = cmp.Or(err, r.ctx.Err()); err != nil {
		return err
	}
	plugin, err := guest.Load(r.ctx, r.runtime, wasm, func(m *abi.Manifest) ([]byte, error) {
		switch role := guest.RoleOf(m); {
		case role == abi.Role_ROLE_QOS:
			return nil, fmt.Errorf("its role is %s, which the scheduler does not run; give it to the agent", guest.RoleName(role))
		case v.config == nil && role == abi.Role_ROLE_DEVICE:
			return v.deviceConfig, nil
		}
		return v.config, nil
	})
	if err != nil {
		return err
	}
	v.loaded, v.manifest, v.digest = plugin, plugin.Manifest, cmp.Or(v.digest, plugin.Digest)
	return nil
}

// Start slots the plugins, and follows their files until the set's context ends.
func (r *Set) Start(host Host) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.host = &host
	r.settle()
	for _, e := range r.entries {
		if e.problem != nil {
			return fmt.Errorf("%s: %w", e, e.problem)
		}
		if e.origin == fromFile {
			go e.file.Watch(r.ctx, e.stamp, func() {
				v, err := r.loadFile(e.file)
				r.offer(r.ctx, e, v, err, true)
			})
		}
	}
	go r.run()
	return r.ctx.Err()
}

func (r *Set) run() {
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.faulted:
			r.dismissFaulting()
		}
	}
}

// A File is a module on disk. Config stands in for a configuration file.
type File struct {
	pluginfile.Source
	Config []byte
}

func (r *Set) loadFile(file File) (*version, error) {
	wasm, config, err := file.Read()
	if err != nil {
		return nil, err
	}
	if config == nil {
		config = file.Config
	}
	v := &version{read: func() ([]byte, error) { return wasm, nil }, config: config, deviceConfig: r.options.DeviceConfig, settings: file.Settings}
	return v, r.load(v)
}

// offer gives an entry its next version, or the reason that there is none. It does nothing once ctx has ended.
func (r *Set) offer(ctx context.Context, e *entry, v *version, cause error, latest bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || ctx.Err() != nil {
		v.unload()
		return
	}
	if e.loading = !latest; cause != nil {
		r.complain(e, cause)
		return
	}
	// A version that keeps faulting is nothing to go back to.
	if e.current != nil && !e.current.faulting() {
		e.previous = e.current
	}
	e.current, e.problem = v, nil
	r.settle()
}

func (r *Set) complain(e *entry, cause error) {
	const mostBytes = 1024
	if text := guest.PlainText(cause.Error(), mostBytes); e.problem == nil || e.problem.Error() != text {
		e.problem = errors.New(text)
		r.logger.Error(e.problem, "Cannot use a plugin; the last good one stays", "source", e.String())
	}
	r.changed.Ring()
}

func (r *Set) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, t := range r.slots {
		r.vacate(t)
	}
	clear(r.slots)
	r.loading.Lock()
	defer r.loading.Unlock()
	if r.options.Runtime == nil {
		_ = r.runtime.Close(r.ctx) // It holds nothing but memory.
	}
}
