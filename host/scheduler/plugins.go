package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/internal/builtin"
	"github.com/inlay-scheduler/inlay/internal/guest"
	"github.com/inlay-scheduler/inlay/internal/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// loadPlugins returns a ranker for the user's modules and, unless one replaces it, the built-in device plugin.
// They are freed when ctx ends.
func loadPlugins(ctx context.Context, o *Options) (_ *rank.Ranker, err error) {
	config, err := o.policyConfig()
	if err != nil {
		return nil, err
	}
	runtime, err := sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: o.CacheDir})
	if err != nil && o.CacheDir != "" {
		klog.FromContext(ctx).Info("Modules will be compiled at every start", "reason", err)
		runtime, err = sandbox.NewRuntime(ctx, sandbox.Options{})
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, runtime.Close(ctx))
		}
	}()

	var plugins []*guest.Plugin
	load := func(source string, read func() ([]byte, error)) error {
		wasm, err := read()
		var plugin *guest.Plugin
		if err == nil {
			plugin, err = guest.Load(ctx, runtime, wasm, func(m *abi.Manifest) ([]byte, error) {
				if guest.RoleOf(m) != abi.Role_ROLE_DEVICE {
					return nil, nil
				}
				return config, nil
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		plugins = append(plugins, plugin)
		return nil
	}
	for _, path := range o.Plugins {
		if err := load("plugin "+path, func() ([]byte, error) { return sandbox.ReadModule(path) }); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(plugins, (*guest.Plugin).IsDevice) {
		if err := load("the built-in device plugin", builtin.Device); err != nil {
			return nil, err
		}
	}
	ranker, err := rank.New(plugins, time.Now)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() {
		ranker.Close()
		_ = runtime.Close(ctx) // It holds nothing but memory.
	})
	return ranker, nil
}
