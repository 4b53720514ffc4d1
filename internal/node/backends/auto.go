package backends

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/inlay-scheduler/inlay/hal"
)

// vendors are the real backends. NVML comes last: it loads its symbols for all to see, and Hygon's libraries use some
// of the same names.
var vendors = []string{"amd", "dcu", "nvidia"}

// openEach returns the backends that open, and each name's error or nil.
func (o Options) openEach(ctx context.Context, names []string) (found several, failures []error) {
	for _, name := range names {
		o.Backend = name
		backend, err := o.Open(ctx)
		failures = append(failures, err)
		if err == nil {
			found = append(found, backend)
		}
	}
	return found, failures
}

// openAll opens every real backend that finds cards.
func (o Options) openAll(ctx context.Context) (Backend, error) {
	found, failures := o.openEach(ctx, vendors)
	var broken []error
	var reasons []string
	for _, err := range failures {
		if err == nil {
			continue
		}
		reasons = append(reasons, err.Error())
		if !errors.Is(err, hal.ErrAbsent) {
			broken = append(broken, err)
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, errors.Join(ctx.Err(), found.Close())
	case len(found) == 0 && len(broken) > 0:
		return nil, errors.Join(broken...)
	case len(found) == 0:
		return nil, fmt.Errorf("%w; to try Inlay without any, use --backend fake\n%s", hal.ErrAbsent, strings.Join(reasons, "\n"))
	}
	for _, err := range broken {
		if o.Warn != nil {
			o.Warn(err)
		}
	}
	return found, nil
}

// several is the backends of all the vendors on a machine.
type several []Backend

func (several) Name() string { return "auto" }

// gather asks all backends at once, so that one vendor's timeout is not added to another's.
func gather[T any](ctx context.Context, s several, ask func(Backend, context.Context) (T, error)) ([]T, error) {
	answers, errs := make([]T, len(s)), make([]error, len(s))
	var wg sync.WaitGroup
	for i, backend := range s {
		wg.Go(func() { answers[i], errs[i] = ask(backend, ctx) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return answers, nil
}

func (s several) Devices(ctx context.Context) ([]hal.Device, error) {
	lists, err := gather(ctx, s, Backend.Devices)
	return slices.Concat(lists...), err
}

func (s several) Usage(ctx context.Context) (map[string]hal.Usage, error) {
	each, err := gather(ctx, s, Backend.Usage)
	if err != nil {
		return nil, err
	}
	all := map[string]hal.Usage{}
	for _, usage := range each {
		maps.Copy(all, usage)
	}
	return all, nil
}

func (s several) Close() error {
	var errs []error
	for _, backend := range s {
		errs = append(errs, backend.Close())
	}
	return errors.Join(errs...)
}
