package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox/meter"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Fuel counts work. One unit pays for a function call, a turn of a loop or a short run of instructions.
type Fuel int64

const (
	// baseFuel is every call's budget before its caller's allowance and the guest's memory add to it.
	baseFuel Fuel = 50_000_000
	// sliceFuel is granted at a time: Go cannot preempt Wasm, so its collector waits for the next refuelling.
	sliceFuel Fuel = 100_000

	// MaxAnswerBytes is the longest answer that a call may return.
	MaxAnswerBytes = 16 << 20

	initializeExport = "_initialize"
)

// The causes of a Fault.
var (
	ErrFuel     = errors.New("it ran out of fuel")
	ErrMemory   = errors.New("it ran out of memory")
	ErrStack    = errors.New("it overflowed the stack")
	ErrTrap     = errors.New("it trapped")
	ErrContract = errors.New("it broke the calling convention")
)

// A Fault ends an instance.
type Fault struct {
	Cause  error
	Detail string
	// Output is the start of what the module printed during the call, such as a Go panic's message.
	Output string
}

func (f *Fault) Error() string {
	text := fmt.Sprintf("%v (%s)", f.Cause, f.Detail)
	if f.Output != "" {
		text += fmt.Sprintf(" after printing %q", f.Output)
	}
	return text
}

func (f *Fault) Unwrap() error { return f.Cause }

// An Instance is a running module. It is not safe for concurrent use.
type Instance struct {
	// ctx carries the instance to the host functions that it imports.
	ctx          context.Context
	module       api.Module
	memory       *reservation
	buffer, call api.Function
	counter      api.MutableGlobal
	maxBytes     uint32
	stack        [2]uint64

	allowance, granted Fuel
	output             output
	clock              clock
	random             *rand.ChaCha8
}

type instanceKey struct{}

func instanceOf(ctx context.Context) *Instance { return ctx.Value(instanceKey{}).(*Instance) }

// Instantiate starts the module. Each line that it logs or prints goes to log, within a rate limit.
func (m *Module) Instantiate(ctx context.Context, log func(line string)) (*Instance, error) {
	in := &Instance{
		maxBytes: m.runtime.maxPages * pageBytes,
		output:   newOutput(log),
		random:   rand.NewChaCha8([32]byte{}),
	}
	in.ctx = context.WithValue(context.WithoutCancel(ctx), instanceKey{}, in)
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	var err error
	if in.memory, err = reserve(in.maxBytes); err != nil {
		return nil, fmt.Errorf("reserving the module's memory: %w", err)
	}
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return in.memory })
	module, err := m.runtime.engine.InstantiateModule(experimental.WithMemoryAllocator(in.ctx, allocator), m.compiled, config)
	if err != nil {
		return nil, in.failToStart(err)
	}
	in.module = module
	in.buffer, in.call = module.ExportedFunction(abi.ExportBuffer), module.ExportedFunction(abi.ExportCall)
	in.counter = module.ExportedGlobal(meter.CounterExport).(api.MutableGlobal)
	if initialize := module.ExportedFunction(initializeExport); initialize != nil {
		if _, err := initialize.Call(in.ctx); err != nil {
			return nil, in.failToStart(err)
		}
	}
	if err := module.ExportedFunction(abi.ExportVersion).CallWithStack(in.ctx, in.stack[:]); err != nil {
		return nil, in.fail(err)
	}
	if version := uint32(in.stack[0]); version != abi.Version {
		in.Close()
		return nil, fmt.Errorf("the module speaks ABI version %d, but this host speaks version %d", version, abi.Version)
	}
	return in, nil
}

// Call sends one request, with allowance added to the call's fuel. The answer lies in the instance's memory and
// is valid until the next call. Every error is a *Fault.
func (in *Instance) Call(op abi.Op, request []byte, allowance Fuel) ([]byte, error) {
	if in.memory.bytes == nil {
		return nil, &Fault{Cause: ErrTrap, Detail: "the instance has been closed"}
	}
	in.allowance, in.granted = allowance, sliceFuel
	in.counter.Set(uint64(sliceFuel))
	in.output.beginCall()
	in.clock.timed = false

	in.stack[0] = uint64(len(request))
	if err := in.buffer.CallWithStack(in.ctx, in.stack[:]); err != nil {
		return nil, in.fail(err)
	}
	if !in.module.Memory().Write(uint32(in.stack[0]), request) {
		return nil, in.fail(&Fault{Cause: ErrContract, Detail: "its buffer lies outside its memory"})
	}
	in.stack = [2]uint64{uint64(op), uint64(len(request))}
	if err := in.call.CallWithStack(in.ctx, in.stack[:]); err != nil {
		return nil, in.fail(err)
	}
	in.output.endLine()
	address, length := uint32(in.stack[0]>>32), uint32(in.stack[0])
	if length > MaxAnswerBytes {
		detail := fmt.Sprintf("its answer has %d bytes, but the limit is %d", length, MaxAnswerBytes)
		return nil, in.fail(&Fault{Cause: ErrContract, Detail: detail})
	}
	answer, ok := in.module.Memory().Read(address, length)
	if !ok {
		return nil, in.fail(&Fault{Cause: ErrContract, Detail: "its answer lies outside its memory"})
	}
	return answer, nil
}

// FuelUsed is what the last call cost.
func (in *Instance) FuelUsed() Fuel { return in.granted - Fuel(in.counter.Get()) }

// MemoryBytes is the size of the instance's linear memory, which never shrinks.
func (in *Instance) MemoryBytes() uint32 { return in.memory.size }

// Close frees the instance. It may be called more than once.
func (in *Instance) Close() {
	if in.module != nil {
		_ = in.module.Close(in.ctx) // It holds no file, which is all that could fail to close.
	}
	in.memory.Free()
}

// budget grows with the guest's memory because the guest's collector bills whichever call it interrupts.
func (in *Instance) budget() Fuel { return baseFuel + in.allowance + Fuel(in.MemoryBytes()) }

// spend takes fuel from the budget, and unwinds the call once that is gone.
func (in *Instance) spend(amount Fuel) {
	if in.granted += amount; in.granted <= in.budget() {
		return
	}
	hint := "look for an endless loop"
	if in.output.lines > floodLines {
		hint = fmt.Sprintf("it flooded the log with %d lines", in.output.lines)
	}
	panic(&Fault{Cause: ErrFuel, Detail: fmt.Sprintf("the call's budget was %d units; %s", in.budget(), hint)})
}

func (in *Instance) failToStart(err error) error {
	return fmt.Errorf("while the module started, %w", in.fail(err))
}

func (in *Instance) fail(err error) *Fault {
	defer in.Close()
	printed := in.output.ofCall()
	var fault *Fault
	if !errors.As(err, &fault) {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		fault = &Fault{Cause: ErrTrap, Detail: strings.TrimPrefix(cause, "wasm error: ")}
	}
	// A guest learns of the cap only from a failed memory.grow, and then gives up in its own way.
	full := in.MemoryBytes() == in.maxBytes
	switch {
	case !errors.Is(fault, ErrTrap):
	case strings.Contains(fault.Detail, "stack overflow"):
		fault.Cause, fault.Detail = ErrStack, "look for endless recursion"
	case full || strings.Contains(printed, "out of memory"):
		fault.Cause, fault.Detail = ErrMemory, fmt.Sprintf("the limit is %d MiB", in.maxBytes>>20)
	}
	fault.Output = printed
	return fault
}
