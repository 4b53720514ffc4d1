package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const wasiModule = "wasi_snapshot_preview1"

func start(t *testing.T, options Options, wasm []byte, log func(string)) (*Instance, error) {
	t.Helper()
	runtime, err := NewRuntime(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runtime.Close(t.Context())) })
	module, err := runtime.Compile(t.Context(), wasm)
	if err != nil {
		return nil, err
	}
	return module.Instantiate(t.Context(), log)
}

func quiet(string) {}

func TestModulesThatDoNotLoad(t *testing.T) {
	for want, wasm := range map[string][]byte{
		"larger than the limit of 64 MiB":  make([]byte, MaxModuleBytes+1),
		"does not export inlay_call":       wasmtest.Module{Rename: map[string]string{abi.ExportCall: "other"}}.Bytes(),
		"exports inlay_buffer with the":    wasmtest.Module{Rename: map[string]string{abi.ExportCall: abi.ExportBuffer, abi.ExportBuffer: abi.ExportCall}}.Bytes(),
		`imports "system" from "env"`:      wasmtest.Module{Imports: []wasmtest.Import{{Module: "env", Name: "system"}}}.Bytes(),
		"imports inlay.log with the wrong": wasmtest.Module{Imports: []wasmtest.Import{{Module: "inlay", Name: "log"}}}.Bytes(),
		"speaks ABI version 2":             wasmtest.Module{Version: wasmtest.I32(2)}.Bytes(),
		"the module is invalid":            wasmtest.Module{Call: wasmtest.I32(0)}.Bytes(),
		"ran out of fuel":                  wasmtest.Module{Helper: wasmtest.Forever(), Start: true}.Bytes(),
		"but the limit is 4096":            wasmtest.Module{Pages: 4097}.Bytes(),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := start(t, Options{}, wasm, quiet)
			require.ErrorContains(t, err, want)
		})
	}
}

func TestFaults(t *testing.T) {
	const call, drop, unreachable, memoryGrow = 0x10, 0x1a, 0x00, 0x40
	zero := wasmtest.I32(0)
	imports := func(module, name string, kind byte) []wasmtest.Import {
		return []wasmtest.Import{{Module: module, Name: name, Type: kind}}
	}
	for name, test := range map[string]struct {
		module wasmtest.Module
		want   error
	}{
		"a loop":    {wasmtest.Module{Call: wasmtest.Forever()}, ErrFuel},
		"recursion": {wasmtest.Module{Call: []byte{call, 3, unreachable}, Helper: []byte{call, 3}}, ErrStack},
		"a trap":    {wasmtest.Module{Call: []byte{unreachable}}, ErrTrap},
		// It grows until that fails, and then divides by the result plus one.
		"growth":                  {wasmtest.Module{Call: wasmtest.Forever(zero, wasmtest.I32(1), []byte{memoryGrow, 0}, wasmtest.I32(1), []byte{0x6a, 0x6e, drop})}, ErrMemory},
		"filling memory for ever": {wasmtest.Module{Pages: 64, Call: wasmtest.Forever(zero, zero, wasmtest.I32(4<<20), []byte{0xfc, 11, 0})}, ErrFuel},
		"making the host work for ever": {wasmtest.Module{
			Pages: 64, Imports: imports(wasiModule, "random_get", wasmtest.TypeErrno2), Call: wasmtest.Forever(zero, wasmtest.I32(4<<20), []byte{call, 0, drop}),
		}, ErrFuel},
		"a buffer out of range":  {wasmtest.Module{Buffer: wasmtest.I32(-1)}, ErrContract},
		"an answer out of range": {wasmtest.Module{Call: wasmtest.I64(65535<<32 | 2)}, ErrContract},
		"an oversized answer":    {wasmtest.Module{Call: wasmtest.I64(MaxAnswerBytes + 1)}, ErrContract},
		"a log out of range": {wasmtest.Module{
			Imports: imports("inlay", "log", wasmtest.TypeLog), Call: slices.Concat(wasmtest.I32(-1), wasmtest.I32(2), []byte{call, 0}, wasmtest.I64(0)),
		}, ErrContract},
	} {
		t.Run(name, func(t *testing.T) {
			instance, err := start(t, Options{MemoryBytes: 4 << 20}, test.module.Bytes(), quiet)
			require.NoError(t, err)
			_, err = instance.Call(abi.Op_OP_SCORE, []byte("request"), 0)
			require.ErrorIs(t, err, test.want)
			require.LessOrEqual(t, instance.MemoryBytes(), uint32(4<<20))
		})
	}
}

func TestALogFloodIsCut(t *testing.T) {
	flood := wasmtest.Module{
		Imports: []wasmtest.Import{{Module: "inlay", Name: "log", Type: wasmtest.TypeLog}},
		Call:    wasmtest.Forever(wasmtest.I32(0), wasmtest.I32(50_000), []byte{0x10, 0}),
	}
	var lines []string
	instance, err := start(t, Options{}, flood.Bytes(), func(line string) { lines = append(lines, line) })
	require.NoError(t, err)
	_, err = instance.Call(abi.Op_OP_SCORE, nil, 0)
	require.ErrorIs(t, err, ErrFuel)
	require.Less(t, len(lines), 500, "of the thousand that its fuel pays for")
	require.Len(t, lines[0], maxLineBytes)
}

func TestCompiledCodeIsCachedOnDisk(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		instance, err := start(t, Options{CacheDir: dir}, wasmtest.Module{Call: wasmtest.I64(3)}.Bytes(), quiet)
		require.NoError(t, err)
		answer, err := instance.Call(abi.Op_OP_SCORE, []byte("echo"), 0)
		require.NoError(t, err)
		require.Equal(t, "ech", string(answer))
		files, err := filepath.Glob(filepath.Join(dir, "wazero-*", "*"))
		require.NoError(t, err)
		require.Len(t, files, 1)
	}
}

func TestReadModuleStopsAtTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "huge.wasm")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, 8<<30))
	wasm, err := ReadModule(path)
	require.NoError(t, err)
	require.Len(t, wasm, MaxModuleBytes+1)
}

func startDevice(t *testing.T) (*Instance, []byte) {
	t.Helper()
	wasm, err := builtin.Device()
	require.NoError(t, err)
	instance, err := start(t, Options{CacheDir: wasmtest.CacheDir(t)}, wasm, quiet)
	require.NoError(t, err)
	card := &abi.Card{Vendor: "NVIDIA", Model: "NVIDIA A10", Slots: 10, MemoryMib: 24000, Cores: 100, FullCores: 100}
	query, err := (&abi.Query{
		Pod:   &abi.Pod{Requests: []*abi.Request{{Vendor: "NVIDIA", Count: 1, MemoryMib: 4000}}},
		Nodes: []*abi.Node{{Cards: []*abi.Card{card}}}, Slots: []uint32{0},
	}).MarshalVT()
	require.NoError(t, err)
	return instance, query
}

func TestFuelIsTheSameInEveryRun(t *testing.T) {
	var runs [2][]Fuel
	for i := range runs {
		instance, query := startDevice(t)
		for range 20_000 { // Enough for the guest to collect garbage.
			_, err := instance.Call(abi.Op_OP_SCORE, query, 0)
			require.NoError(t, err)
			runs[i] = append(runs[i], instance.FuelUsed())
		}
	}
	require.Positive(t, slices.Min(runs[0]))
	require.True(t, slices.Equal(runs[0], runs[1]))
}

func TestMemoryStaysFlatOverAMillionCalls(t *testing.T) {
	instance, query := startDevice(t)
	var warm uint32
	var answer abi.Answer
	for call := 1; call <= 1_000_000; call++ {
		encoded, err := instance.Call(abi.Op_OP_SCORE, query, 0)
		if err != nil {
			t.Fatal(call, err)
		}
		if call == 200_000 {
			warm = instance.MemoryBytes()
			require.NoError(t, answer.UnmarshalVT(encoded))
		}
	}
	t.Logf("%d MiB after 200,000 calls, %d MiB after a million", warm>>20, instance.MemoryBytes()>>20)
	require.Equal(t, []uint32{0}, answer.Scores.Refusals)
	// Each call allocates most of a kilobyte, so a leak of a hundredth of that would show.
	require.LessOrEqual(t, instance.MemoryBytes(), warm+4<<20)
}

func TestALineWithoutANewlineIsLoggedWhenItsCallEnds(t *testing.T) {
	const call, drop, stdout = 0x10, 0x1a, 1
	printer := wasmtest.Module{
		Imports: []wasmtest.Import{{Module: wasiModule, Name: "fd_write", Type: wasmtest.TypeErrno4}},
		// One vector, which names the five bytes that follow it.
		Data: []byte("\x08\x00\x00\x00\x05\x00\x00\x00hello"),
		Call: slices.Concat(wasmtest.I32(stdout), wasmtest.I32(0), wasmtest.I32(1), wasmtest.I32(16), []byte{call, 0, drop}, wasmtest.I64(0)),
	}
	var lines []string
	instance, err := start(t, Options{}, printer.Bytes(), func(line string) { lines = append(lines, line) })
	require.NoError(t, err)
	_, err = instance.Call(abi.Op_OP_SCORE, nil, 0)
	require.NoError(t, err)
	require.Equal(t, []string{"hello"}, lines)
}
