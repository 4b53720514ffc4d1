// Package guest speaks the plugin ABI to one module. It checks every answer's form, and replaces the module's
// instance after a fault.
package guest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// fuelPerItem and fuelPerByte make a call's budget grow with its work.
	fuelPerItem sandbox.Fuel = 200_000
	fuelPerByte sandbox.Fuel = 200

	// MaxConfigBytes is the largest configuration that a plugin is given.
	MaxConfigBytes = 1 << 20
	// batchPods bounds what a plugin must decode at once.
	batchPods = 1024
)

// A Plugin is a module with its configuration. It is not safe for concurrent use, but its Stats are.
type Plugin struct {
	// Manifest is the one that holds under the configuration.
	Manifest *abi.Manifest
	// Digest is the module's SHA-256, as "sha256:" and hexadecimal.
	Digest string
	// Stats may be replaced before the plugin is shared, to go on with an earlier version's.
	Stats *Stats
	// Pods, if set, returns the changes since it was last called, or every placed pod.
	Pods func(all bool) *abi.PodChanges
	// Faulted, if set, is told of each fault.
	Faulted func(cause error)

	ctx      context.Context
	logger   logr.Logger
	logLimit *rate.Limiter
	module   *sandbox.Module
	config   []byte
	instance *sandbox.Instance
	buffer   []byte

	lives, epoch      uint64
	guestEpoch        uint64
	mix               *abi.Mix
	mixSent, podsSent bool
}

// Stats adds up a plugin's work.
type Stats struct {
	Calls, Nanoseconds, Fuel, Faults atomic.Int64
	// CacheHits and CacheMisses count the answers that a caller did and did not have already.
	CacheHits, CacheMisses atomic.Int64
	// MemoryBytes is the size of the instance's memory after the last call.
	MemoryBytes atomic.Int64
}

// Load compiles and starts a module, and gives it the JSON that config returns for its first manifest. The plugin
// logs to the logger of ctx, or else to the process's, and must be released.
func Load(ctx context.Context, runtime *sandbox.Runtime, wasm []byte, config func(*abi.Manifest) ([]byte, error)) (*Plugin, error) {
	module, err := runtime.Compile(ctx, wasm)
	if err != nil {
		return nil, err
	}
	p := &Plugin{
		Digest: Digest(wasm), Stats: &Stats{}, ctx: ctx, module: module,
		// An instance has such a limit too, but each fault makes a new instance.
		logger: klog.FromContext(ctx), logLimit: rate.NewLimiter(10, 100),
	}
	if err := p.start(config); err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

// Digest returns what a Plugin's Digest is for a module.
func Digest(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

// Config is Load's config for a configuration that does not depend on the manifest.
func Config(json []byte) func(*abi.Manifest) ([]byte, error) {
	return func(*abi.Manifest) ([]byte, error) { return json, nil }
}

func (p *Plugin) start(config func(*abi.Manifest) ([]byte, error)) error {
	if err := p.instantiate(); err != nil {
		return err
	}
	first, err := p.manifest(abi.Op_OP_DESCRIBE, &abi.Configuration{})
	if err != nil {
		return err
	}
	p.logger = p.logger.WithValues("plugin", first.Name)
	if p.config, err = config(first); err != nil {
		return err
	}
	if len(p.config) > MaxConfigBytes {
		return fmt.Errorf("its configuration is larger than the limit of %d MiB", MaxConfigBytes>>20)
	}
	if p.Manifest, err = p.manifest(abi.Op_OP_CONFIGURE, &abi.Configuration{Json: p.config}); err != nil {
		return err
	}
	if RoleOf(p.Manifest) != RoleOf(first) {
		return errors.New("its configuration changed its role")
	}
	return nil
}

// Role returns the plugin's role.
func (p *Plugin) Role() abi.Role { return RoleOf(p.Manifest) }

// IsDevice reports whether the plugin names cards.
func (p *Plugin) IsDevice() bool { return p.Role() == abi.Role_ROLE_DEVICE }

// Life numbers the current instance. A new one knows no nodes and no quotas.
func (p *Plugin) Life() uint64 { return p.lives }

// Epoch changes whenever earlier answers may no longer hold.
func (p *Plugin) Epoch() uint64 { return p.epoch }

// DateReads is how often the current instance has read the date.
func (p *Plugin) DateReads() int64 {
	if p.instance == nil {
		return 0
	}
	return p.instance.DateReads()
}

// AdvanceClock moves the current instance's clock. Call it after Prepare.
func (p *Plugin) AdvanceClock(d time.Duration) { p.instance.AdvanceClock(d) }

// SetMix gives the plugin a new mix at the next Prepare, if it wants one.
func (p *Plugin) SetMix(mix *abi.Mix) {
	if p.Manifest.Mix {
		p.mix, p.mixSent = mix, false
	}
}

// Prepare makes sure that there is an instance, and that it is up to date. Call it before each question.
func (p *Plugin) Prepare() error {
	if p.instance == nil {
		if err := p.instantiate(); err != nil {
			return p.Fault(err)
		}
		if _, err := p.manifest(abi.Op_OP_CONFIGURE, &abi.Configuration{Json: p.config}); err != nil {
			return p.Fault(err)
		}
	}
	if p.mix != nil && !p.mixSent {
		p.mixSent = true
		if _, err := p.call(abi.Op_OP_MIX, p.mix, 0); err != nil {
			p.mix = nil // Replaying it would fail every pod.
			return p.Fault(err)
		}
	}
	if p.Pods != nil && p.Manifest.PlacedPods {
		if err := p.sendPods(); err != nil {
			return p.Fault(err)
		}
	}
	return nil
}

func (p *Plugin) sendPods() error {
	changes := p.Pods(!p.podsSent)
	p.podsSent = true
	for removed, placed := changes.GetRemoved(), changes.GetPlaced(); len(removed)+len(placed) > 0; {
		batch := &abi.PodChanges{Removed: removed, Placed: placed[:min(len(placed), batchPods)]}
		if _, err := p.call(abi.Op_OP_PODS, batch, len(batch.Removed)+len(batch.Placed)); err != nil {
			return err
		}
		removed, placed = nil, placed[len(batch.Placed):]
	}
	return nil
}

func (p *Plugin) instantiate() (err error) {
	p.lives++
	p.epoch++
	p.mixSent, p.podsSent = false, false
	p.instance, err = p.module.Instantiate(p.ctx, func(line string) {
		if p.logLimit.Allow() {
			p.logger.Info("Plugin output", "text", PlainText(line, maxLongTextBytes))
		}
	})
	return err
}

// Fault discards the instance because of cause, and returns the error to report.
func (p *Plugin) Fault(cause error) error {
	p.Close()
	p.Stats.Faults.Add(1)
	// A panic's stack trace has just used the limit up, and this line is the one that matters.
	if p.logLimit.Allow() || p.Stats.Faults.Load()%100 < 10 {
		p.logger.Error(cause, "Plugin failed; it will be started afresh")
	}
	if p.Faulted != nil {
		p.Faulted(cause)
	}
	return fmt.Errorf("plugin %s failed: %w", p.Manifest.Name, cause)
}

// Close frees the instance. The next Prepare makes another.
func (p *Plugin) Close() {
	if p.instance != nil {
		p.instance.Close()
		p.instance = nil
	}
}

// Release frees the instance and the compiled code, for good.
func (p *Plugin) Release() {
	p.Close()
	_ = p.module.Close(p.ctx) // It holds nothing but memory.
}

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

// call allows fuel for so many items: nodes, pods or claims.
func (p *Plugin) call(op abi.Op, request message, items int) (*abi.Answer, error) {
	size := request.SizeVT()
	p.buffer = slices.Grow(p.buffer[:0], size)[:size]
	if _, err := request.MarshalToSizedBufferVT(p.buffer); err != nil {
		return nil, err
	}
	started := time.Now()
	encoded, err := p.instance.Call(op, p.buffer, fuelPerItem*sandbox.Fuel(items)+fuelPerByte*sandbox.Fuel(size))
	p.Stats.Calls.Add(1)
	p.Stats.Nanoseconds.Add(int64(time.Since(started)))
	p.Stats.Fuel.Add(int64(p.instance.FuelUsed()))
	if err != nil {
		return nil, err
	}
	p.Stats.MemoryBytes.Store(int64(p.instance.MemoryBytes()))
	answer, err := decode(encoded)
	if err != nil {
		return nil, err
	}
	if answer.Epoch != p.guestEpoch {
		p.guestEpoch = answer.Epoch
		p.epoch++
	}
	if answer.Error != "" {
		return nil, errors.New(PlainText(answer.Error, maxTextBytes))
	}
	return answer, nil
}
