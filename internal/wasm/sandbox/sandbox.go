// Package sandbox runs untrusted Wasm modules within limits on fuel and memory.
//
// A [Runtime] compiles a file into a [Module], and a Module makes any number of instances. An [Instance] takes
// bytes and returns bytes, by the calling convention of package abi. A call that goes wrong returns a [Fault]
// and closes the instance; the caller starts a new one.
package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/inlay-scheduler/inlay/internal/wasm/diskcache"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// MaxModuleBytes is the largest module that is loaded.
	MaxModuleBytes = 64 << 20
	// DefaultMemoryBytes caps each instance's linear memory unless Options says otherwise.
	DefaultMemoryBytes = 256 << 20

	pageBytes     = 64 << 10
	maxCacheBytes = 1 << 30
)

// Options configures a Runtime. The zero value is usable.
type Options struct {
	// MemoryBytes caps each instance's linear memory.
	MemoryBytes uint32
	// CacheDir keeps the latest metered modules and compiled code between processes. It holds machine code, so only its
	// owner may write to it.
	CacheDir string
}

// A Runtime compiles modules. It is safe for concurrent use.
type Runtime struct {
	engine   wazero.Runtime
	cache    wazero.CompilationCache
	maxPages uint32
	// imports holds what a module may import, by module and function name.
	imports map[string]map[string]api.FunctionDefinition

	// With a cacheDir, uncached compiles what the cache gets in the way of.
	cacheDir string
	uncached *Runtime

	kept []keptModule
}

type keptModule struct {
	wasm   []byte
	module *Module
}

// NewRuntime returns a runtime, which must be closed.
func NewRuntime(ctx context.Context, options Options) (*Runtime, error) {
	r := &Runtime{maxPages: DefaultMemoryBytes / pageBytes, cache: wazero.NewCompilationCache()}
	if options.MemoryBytes > 0 {
		r.maxPages = options.MemoryBytes / pageBytes
	}
	if options.CacheDir != "" {
		cache, err := wazero.NewCompilationCacheWithDir(options.CacheDir)
		if err != nil {
			return nil, fmt.Errorf("compilation cache: %w", err)
		}
		if r.uncached, err = NewRuntime(ctx, Options{MemoryBytes: options.MemoryBytes}); err != nil {
			return nil, err
		}
		r.cache, r.cacheDir = cache, options.CacheDir
	}
	r.engine = wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().
		WithCoreFeatures(api.CoreFeaturesV2).
		WithMemoryLimitPages(r.maxPages).
		WithCompilationCache(r.cache))
	if err := r.provideImports(ctx); err != nil {
		return nil, errors.Join(err, r.Close(ctx))
	}
	return r, nil
}

// Close frees every module and instance of the runtime. No call may be running.
func (r *Runtime) Close(ctx context.Context) error {
	err := errors.Join(r.engine.Close(ctx), r.cache.Close(ctx))
	if r.uncached != nil {
		err = errors.Join(err, r.uncached.Close(ctx))
	}
	return err
}

// ReadModule reads a module file, but never more of it than Compile accepts.
func ReadModule(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxModuleBytes+1))
}

// A Module is validated, metered and compiled code.
type Module struct {
	runtime  *Runtime
	compiled wazero.CompiledModule
	kept     bool
}

// Keep compiles a module that then lasts as long as the runtime, and that Compile returns at once. It is for before the
// runtime is shared.
func (r *Runtime) Keep(ctx context.Context, wasm []byte) error {
	module, err := r.Compile(ctx, wasm)
	if err == nil {
		module.kept, r.kept = true, append(r.kept, keptModule{wasm, module})
	}
	return err
}

// Compile checks a module against the limits and the calling convention, meters it and compiles it.
func (r *Runtime) Compile(ctx context.Context, wasm []byte) (*Module, error) {
	if len(wasm) > MaxModuleBytes {
		return nil, fmt.Errorf("the module is larger than the limit of %d MiB", MaxModuleBytes>>20)
	}
	if i := slices.IndexFunc(r.kept, func(k keptModule) bool { return bytes.Equal(k.wasm, wasm) }); i >= 0 {
		return r.kept[i].module, nil
	}
	metered, err := r.instrument(wasm)
	if err != nil {
		return nil, err
	}
	if r.uncached == nil {
		return r.compile(ctx, metered)
	}
	defer diskcache.Trim(r.cacheDir, "wazero-*/*", maxCacheBytes)
	// wazero fails alike for a bad module and for a cache that is full, read-only or damaged.
	if module, err := r.compile(ctx, metered); err == nil {
		return module, nil
	}
	return r.uncached.compile(ctx, metered)
}

func (r *Runtime) compile(ctx context.Context, metered []byte) (_ *Module, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the module broke the compiler: %v", cause)
		}
	}()
	compiled, err := r.engine.CompileModule(ctx, metered)
	if err != nil {
		return nil, fmt.Errorf("the module is invalid: %w", err)
	}
	if err := errors.Join(r.checkImports(compiled), checkExports(compiled)); err != nil {
		return nil, errors.Join(err, compiled.Close(ctx))
	}
	return &Module{runtime: r, compiled: compiled}, nil
}

// Close frees the compiled code. Its instances must have been closed.
func (m *Module) Close(ctx context.Context) error {
	if m.kept {
		return nil
	}
	return m.compiled.Close(ctx)
}

func (r *Runtime) checkImports(compiled wazero.CompiledModule) error {
	for _, wanted := range compiled.ImportedFunctions() {
		module, name, _ := wanted.Import()
		offered, ok := r.imports[module][name]
		if !ok {
			return fmt.Errorf("the module imports %.64q from %.64q, which plugins are not given", name, module)
		}
		if !hasType(wanted, offered.ParamTypes(), offered.ResultTypes()) {
			return fmt.Errorf("the module imports %s.%s with the wrong type", module, name)
		}
	}
	return nil
}

func checkExports(compiled wazero.CompiledModule) error {
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	exports := compiled.ExportedFunctions()
	for _, want := range []struct {
		name            string
		params, results []api.ValueType
	}{
		{abi.ExportVersion, nil, []api.ValueType{i32}},
		{abi.ExportBuffer, []api.ValueType{i32}, []api.ValueType{i32}},
		{abi.ExportCall, []api.ValueType{i32, i32}, []api.ValueType{i64}},
	} {
		export, ok := exports[want.name]
		if !ok {
			return fmt.Errorf("the module does not export %s; build it with an Inlay SDK", want.name)
		}
		if !hasType(export, want.params, want.results) {
			return fmt.Errorf("the module exports %s with the wrong type", want.name)
		}
	}
	if _, isCommand := exports["_start"]; isCommand && exports[initializeExport] == nil {
		return errors.New("the module is a command, not a reactor; in Go, build with -buildmode=c-shared")
	}
	if len(compiled.ExportedMemories()) == 0 {
		return errors.New("the module does not export its memory")
	}
	return nil
}

func hasType(f api.FunctionDefinition, params, results []api.ValueType) bool {
	return slices.Equal(f.ParamTypes(), params) && slices.Equal(f.ResultTypes(), results)
}
