package backends

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/inlay-scheduler/inlay/hal"
)

var lookBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Cap: 15 * time.Second, Steps: math.MaxInt}

// A Patient is a backend for a machine that may have no cards, or no driver for them yet. It lists no devices of a
// vendor until Await has found them.
type Patient struct {
	options Options

	mu    sync.Mutex
	found several
	// failures has the latest error of each vendor that is not open.
	failures map[string]error
}

// OpenPatiently is like Open, but does not fail for want of cards or of a driver.
func (o Options) OpenPatiently(ctx context.Context) (*Patient, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	names := []string{o.Backend}
	if o.Backend == "" || o.Backend == "auto" {
		names = vendors
	}
	p := &Patient{options: o, failures: map[string]error{}}
	if err := p.open(ctx, names); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// open fails if no vendor works, and one has a library that did not start. Only a new process can load another.
func (p *Patient) open(ctx context.Context, names []string) error {
	found, failures := p.options.openEach(ctx, names)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.found = slices.Concat(p.found, found)
	var broken []error
	for i, err := range failures {
		last := p.failures[names[i]]
		if err == nil {
			delete(p.failures, names[i])
			continue
		}
		p.failures[names[i]] = err
		switch {
		case errors.Is(err, hal.ErrAbsent):
		case len(p.found) == 0 && !errors.Is(err, hal.ErrNoDriver):
			broken = append(broken, err)
		case p.options.Warn != nil && (last == nil || cause(last) != cause(err)):
			p.options.Warn(err)
		}
	}
	return errors.Join(append(broken, ctx.Err())...)
}

// cause leaves out the paths that were tried.
func cause(err error) string {
	text, _, _ := strings.Cut(err.Error(), ". Tried:")
	return text
}

// Await looks again for the vendors that lack a driver, and for all while there are no cards. It returns nil once none
// is left to wait for.
func (p *Patient) Await(ctx context.Context) error {
	for backoff := lookBackoff; ; {
		names := p.awaited()
		if len(names) == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(backoff.Step()):
		}
		if err := p.open(ctx, names); err != nil {
			return err
		}
	}
}

func (p *Patient) awaited() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(vendors), func(name string) bool {
		err := p.failures[name]
		return err == nil || len(p.found) > 0 && !errors.Is(err, hal.ErrNoDriver)
	})
}

// Problems says why cards that the machine has cannot be used.
func (p *Patient) Problems() (problems []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(p.failures)) {
		if err := p.failures[name]; !errors.Is(err, hal.ErrAbsent) {
			problems = append(problems, cause(err))
		}
	}
	return problems
}

func (p *Patient) opened() several {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.found
}

// Name implements hal.Backend.
func (p *Patient) Name() string { return p.options.Backend }

// Devices implements hal.Backend.
func (p *Patient) Devices(ctx context.Context) ([]hal.Device, error) { return p.opened().Devices(ctx) }

// Usage implements hal.Meter.
func (p *Patient) Usage(ctx context.Context) (map[string]hal.Usage, error) {
	return p.opened().Usage(ctx)
}

// Close implements hal.Backend. Await must have returned.
func (p *Patient) Close() error { return p.opened().Close() }
