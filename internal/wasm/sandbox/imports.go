package sandbox

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox/meter"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// hostCallFuel is the price of leaving the sandbox. Each byte that a host function touches costs one more.
const hostCallFuel Fuel = 50

// WASI's error numbers.
const (
	errnoNone    = 0
	errnoBadFile = 8
)

// A hostCall is one call of an imported function. Its methods unwind the guest on a bad pointer.
type hostCall struct {
	*Instance
	caller api.Module
	args   []uint64
}

func (c hostCall) memory(address, length uint64) []byte {
	c.spend(Fuel(length))
	bytes, ok := c.caller.Memory().Read(uint32(address), uint32(length))
	if !ok || length>>32 != 0 {
		panic(&Fault{Cause: ErrContract, Detail: "it passed the host a pointer outside its memory"})
	}
	return bytes
}

// arg returns an i32 argument, whose upper bits the runtime leaves undefined.
func (c hostCall) arg(i int) uint64 { return uint64(uint32(c.args[i])) }

func (c hostCall) putU32(address uint64, v uint32) {
	binary.LittleEndian.PutUint32(c.memory(address, 4), v)
}

// hostFunction bills the call and passes on its error number, if it has a result.
func hostFunction(f func(hostCall) uint64) api.GoModuleFunc {
	return func(ctx context.Context, caller api.Module, stack []uint64) {
		in := instanceOf(ctx)
		in.spend(hostCallFuel)
		if result := f(hostCall{in, caller, stack}); len(stack) > 0 {
			stack[0] = result
		}
	}
}

// wasi is as much of WASI as a language runtime needs. wazero's own functions are not used because they do work
// in proportion to their arguments without paying for it.
var wasi = map[string]func(hostCall) uint64{
	"args_sizes_get":    noStrings,
	"environ_sizes_get": noStrings,
	"args_get":          succeed,
	"environ_get":       succeed,
	"sched_yield":       succeed,
	"clock_time_get":    clockTimeGet,
	"random_get":        randomGet,
	"poll_oneoff":       pollOneoff,
	"fd_write":          fdWrite,
	"proc_exit":         procExit,
}

func succeed(hostCall) uint64 { return errnoNone }

// noFile answers every other WASI function: each takes a file or socket, and a module has none.
func noFile(hostCall) uint64 { return errnoBadFile }

func noStrings(c hostCall) uint64 {
	c.putU32(c.arg(0), 0)
	c.putU32(c.arg(1), 0)
	return errnoNone
}

func randomGet(c hostCall) uint64 {
	_, _ = c.random.Read(c.memory(c.arg(0), c.arg(1))) // It never fails.
	return errnoNone
}

// pollOneoff fires every subscription at once. A sleep moves the module's clock, and costs fuel instead of time.
func pollOneoff(c hostCall) uint64 {
	const subscriptionBytes, eventBytes, clock, nanosecondsPerFuel = 48, 32, 0, 10
	count := c.arg(2)
	subscriptions, events := c.memory(c.arg(0), count*subscriptionBytes), c.memory(c.arg(1), count*eventBytes)
	for i := range count {
		subscription := [subscriptionBytes]byte(subscriptions[i*subscriptionBytes:])
		event := events[i*eventBytes:][:eventBytes]
		clear(event)
		copy(event, subscription[:8])
		if event[10] = subscription[8]; event[10] != clock {
			event[8] = errnoBadFile
			continue
		}
		timeout := binary.LittleEndian.Uint64(subscription[24:])
		if c.granted+Fuel(timeout/nanosecondsPerFuel) > c.budget() {
			length := time.Duration(min(timeout, math.MaxInt64)).Round(time.Millisecond)
			panic(&Fault{Cause: ErrFuel, Detail: fmt.Sprintf("it tried to sleep for %v; a plugin must not wait", length)})
		}
		c.spend(Fuel(timeout / nanosecondsPerFuel))
		c.clock.nanoseconds += timeout
	}
	c.putU32(c.arg(3), uint32(count))
	return errnoNone
}

func fdWrite(c hostCall) uint64 {
	const stdout, stderr = 1, 2
	if fd := c.arg(0); fd != stdout && fd != stderr {
		return errnoBadFile
	}
	var written uint32
	for vectors := c.memory(c.arg(1), c.arg(2)*8); len(vectors) > 0; vectors = vectors[8:] {
		address, length := binary.LittleEndian.Uint32(vectors), binary.LittleEndian.Uint32(vectors[4:])
		c.output.write(c.memory(uint64(address), uint64(length)))
		written += length
	}
	c.putU32(c.arg(3), written)
	return errnoNone
}

func procExit(c hostCall) uint64 {
	panic(&Fault{Cause: ErrTrap, Detail: fmt.Sprintf("it exited with status %d", c.arg(0))})
}

func logLine(c hostCall) uint64 {
	c.output.write(c.memory(c.arg(0), c.arg(1)))
	c.output.endLine()
	return errnoNone
}

func refuel(ctx context.Context, _ api.Module, stack []uint64) {
	overdrawn := -Fuel(stack[0])
	instanceOf(ctx).spend(overdrawn + sliceFuel)
	stack[0] = uint64(sliceFuel)
}

func (r *Runtime) provideImports(ctx context.Context) error {
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	builders := map[string]wazero.HostModuleBuilder{}
	export := func(module, name string, f api.GoModuleFunc, params, results []api.ValueType) {
		if builders[module] == nil {
			builders[module] = r.engine.NewHostModuleBuilder(module)
		}
		builders[module].NewFunctionBuilder().WithGoModuleFunction(f, params, results).Export(name)
	}
	export(meter.ImportModule, meter.ImportRefuel, refuel, []api.ValueType{i64}, []api.ValueType{i64})
	export(abi.ImportModule, abi.ImportLog, hostFunction(logLine), []api.ValueType{i32, i32}, nil)

	signatures, err := wasi_snapshot_preview1.NewBuilder(r.engine).Compile(ctx)
	if err != nil {
		return err
	}
	for name, signature := range signatures.ExportedFunctions() {
		f, ok := wasi[name]
		if !ok {
			f = noFile
		}
		export(wasi_snapshot_preview1.ModuleName, name, hostFunction(f), signature.ParamTypes(), signature.ResultTypes())
	}

	r.imports = map[string]map[string]api.FunctionDefinition{}
	for name, builder := range builders {
		module, err := builder.Instantiate(ctx)
		if err != nil {
			return err
		}
		r.imports[name] = module.ExportedFunctionDefinitions()
	}
	return nil
}
