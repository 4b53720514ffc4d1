package qos

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// mostFaults in a row bring the last good version back.
const mostFaults = 3

// A Module is the qos plugin in use. Any number of loops may share it.
type Module struct {
	// Stats adds up the work of all versions.
	Stats guest.Stats

	ctx     context.Context
	runtime *sandbox.Runtime
	watcher sync.WaitGroup
	stop    context.CancelFunc

	// cycles is held for reading through each cycle, so that versions change only between them.
	cycles sync.RWMutex

	mu sync.Mutex
	// lastGood is an earlier version that has answered, or nil.
	current, lastGood *guest.Plugin
	answered          bool
	faults            int
}

// NewModule returns the built-in plugin, which costs nothing until a node has a rule. It must be closed.
func NewModule(ctx context.Context, cacheDir string) (*Module, error) {
	runtime, err := sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: cacheDir})
	if err != nil {
		return nil, err
	}
	m := &Module{runtime: runtime}
	m.ctx, m.stop = context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx)))
	return m, nil
}

// Close frees the module. No cycle may be running.
func (m *Module) Close() {
	m.stop()
	m.watcher.Wait()
	for _, plugin := range []*guest.Plugin{m.current, m.lastGood} {
		if plugin != nil {
			plugin.Release()
		}
	}
	_ = m.runtime.Close(context.WithoutCancel(m.ctx)) // It holds nothing but memory.
}

// Suits reports whether a file holds a qos plugin.
func (m *Module) Suits(source pluginfile.Source) (suits bool) {
	if wasm, err := sandbox.ReadModule(source.Path); err == nil {
		_, _ = guest.Load(m.ctx, m.runtime, wasm, func(manifest *abi.Manifest) ([]byte, error) {
			suits = guest.RoleOf(manifest) == abi.Role_ROLE_QOS
			return nil, errors.ErrUnsupported // That ends the loading.
		})
	}
	return suits
}

// Follow puts a file's plugin in the built-in one's place, and each later version of it that loads.
func (m *Module) Follow(source pluginfile.Source) error {
	stamp, logger := source.Stamp(), klog.FromContext(m.ctx).WithValues("path", source.Path)
	if err := m.swap(source); err != nil {
		return fmt.Errorf("--plugin %s: %w", source.Path, err)
	}
	m.watcher.Go(func() {
		source.Watch(m.ctx, stamp, func() {
			if err := m.swap(source); err != nil {
				logger.Error(err, "The changed qos plugin cannot be loaded, so the running version stays")
			}
		})
	})
	return nil
}

func (m *Module) swap(source pluginfile.Source) error {
	wasm, config, err := source.Read()
	if err != nil {
		return err
	}
	next, err := m.load(wasm, config)
	if err != nil {
		return err
	}
	if source.Settings != (pluginfile.Settings{}) {
		next.Release()
		return errors.New("a qos plugin takes no weight, failurePolicy or shadow; to try it harmlessly, give the rules strategy: Preview")
	}
	m.cycles.Lock()
	defer m.cycles.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	dropped := m.current
	if m.answered {
		dropped, m.lastGood = m.lastGood, m.current
		m.lastGood.Close()
	}
	if dropped != nil {
		dropped.Release()
	}
	m.current, m.answered, m.faults = next, false, 0
	klog.FromContext(m.ctx).Info("Loaded the qos plugin", "plugin", next.Manifest.Name, "version", next.Manifest.Version, "digest", next.Digest)
	return nil
}

func (m *Module) load(wasm, config []byte) (*guest.Plugin, error) {
	plugin, err := guest.Load(m.ctx, m.runtime, wasm, func(manifest *abi.Manifest) ([]byte, error) {
		if role := guest.RoleOf(manifest); role != abi.Role_ROLE_QOS {
			return nil, fmt.Errorf("it has the %s role, which is for the scheduler; an agent takes a qos plugin", guest.RoleName(role))
		}
		return config, nil
	})
	if err == nil {
		plugin.Stats = &m.Stats
	}
	return plugin, err
}

// Plugin returns the name and digest of the version in use, which are empty until one has been loaded.
func (m *Module) Plugin() (name, digest string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current == nil {
		return "", ""
	}
	return m.current.Manifest.Name, m.current.Digest
}

// use runs a cycle's questions with one version.
func (m *Module) use(ask func(*guest.Plugin) error) error {
	defer m.fallBack()
	m.cycles.RLock()
	defer m.cycles.RUnlock()
	plugin, err := m.loaded()
	if err != nil {
		return err
	}
	return ask(plugin)
}

// Load compiles the plugin now, if the first cycle would have to.
func (m *Module) Load() error {
	_, err := m.loaded()
	return err
}

func (m *Module) loaded() (*guest.Plugin, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil {
		return m.current, nil
	}
	wasm, err := builtin.Qos()
	if err == nil {
		m.current, err = m.load(wasm, nil)
	}
	return m.current, err
}

func (m *Module) plan(plugin *guest.Plugin, query *abi.QosQuery) (plan *abi.QosPlan, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err = plugin.Prepare(); err == nil {
		plan, err = plugin.Plan(query)
	}
	if m.faults++; err == nil {
		m.answered, m.faults = true, 0
	}
	return plan, err
}

func (m *Module) failing() bool { return m.faults >= mostFaults && m.lastGood != nil }

func (m *Module) fallBack() {
	m.mu.Lock()
	failing := m.failing()
	m.mu.Unlock()
	if !failing {
		return
	}
	m.cycles.Lock()
	defer m.cycles.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failing() {
		klog.FromContext(m.ctx).Error(nil, "The qos plugin keeps failing, so the last good version is back", "digest", m.lastGood.Digest)
		m.current.Release()
		m.current, m.lastGood, m.answered, m.faults = m.lastGood, nil, true, 0
	}
}
