package meter

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func withSections(sections ...[]byte) []byte {
	return slices.Concat([]byte(wasmtest.Header), slices.Concat(sections...))
}

func helper(code ...byte) []byte { return wasmtest.Module{Helper: code}.Bytes() }

func TestRefusals(t *testing.T) {
	good := wasmtest.Module{}.Bytes()
	for name, test := range map[string]struct {
		module []byte
		want   string
	}{
		"empty":       {nil, "empty"},
		"not Wasm":    {[]byte("#!/bin/sh\n"), "not WebAssembly"},
		"truncated":   {good[:len(good)-3], "truncated"},
		"a component": {[]byte("\x00asm\x0d\x00\x01\x00"), "component"},

		// The module has no globals and four functions, so these are the indices that metering takes.
		"writing the counter":        {helper(0x42, 1, 0x24, 0), "global 0 does not exist"},
		"reading the scratch global": {helper(0x23, 1, 0x1a), "global 1 does not exist"},
		"calling past the functions": {helper(0x10, 4), "function 4 does not exist"},
		"a reference past them":      {helper(0xd2, 4, 0x1a), "function 4 does not exist"},
		"the type of refuel":         {helper(0x42, 0, 0x41, 0, 0x11, 7, 0, 0x1a), "type 7 does not exist"},
		"exporting the counter":      {withSections(wasmtest.Section(7, []byte{1, 'g', 3, 0})), "global 0 does not exist"},
		"the counter in a constant":  {withSections(wasmtest.Section(6, []byte{0x7e, 0, 0x23, 1, 0x0b})), "not allowed in a constant"},
		"importing refuel":           {wasmtest.Module{Imports: []wasmtest.Import{{Module: ImportModule, Name: ImportRefuel}}}.Bytes(), "reserved"},
		"the counter's export name":  {wasmtest.Module{Rename: map[string]string{"memory": CounterExport}}.Bytes(), "reserved"},
		"importing a global":         {withSections(wasmtest.Section(2, []byte{1, 'm', 1, 'g', 3, 0x7e, 1})), "only functions"},

		"a tail call":           {helper(0x12, 3), "instruction 0x12"},
		"an atomic":             {helper(0xfe, 3, 0), "instruction 0xfe"},
		"exception handling":    {helper(0x1f, 0x40, 0, 0x0b), "instruction 0x1f"},
		"relaxed SIMD":          {helper(0xfd, 0x80, 0x02), "instruction 0xfd 256"},
		"a gap in SIMD":         {helper(0xfd, 0x9a, 0x01), "instruction 0xfd 154"},
		"an unknown 0xfc":       {helper(0xfc, 18), "instruction 0xfc 18"},
		"a second memory":       {helper(0x3f, 1, 0x1a), "memory 1 does not exist"},
		"code after the end":    {helper(0x0b, 0x03, 0x40, 0x0c, 0), "follow its end"},
		"an unknown section":    {withSections([]byte{13, 1, 0}), "section 13"},
		"a huge memory":         {wasmtest.Module{Pages: 65536}.Bytes(), "65536 pages of 64 KiB, but the limit is 16"},
		"a huge table":          {wasmtest.Module{Table: 1 << 27}.Bytes(), "134217728 entries"},
		"a billion locals":      {wasmtest.Module{CallLocals: 1 << 30}.Bytes(), "1073741824 locals"},
		"a vector of 4 billion": {withSections([]byte{1, 5, 0xff, 0xff, 0xff, 0xff, 0x0f}), "4294967295 types"},
		"deep nesting":          {helper(bytes.Repeat([]byte{0x02, 0x40}, maxNesting+1)...), "nest deeper"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Instrument(test.module, 16)
			require.ErrorContains(t, err, test.want)
		})
	}
}

func fuelOf(t *testing.T, code ...[]byte) int {
	t.Helper()
	wasm, err := Instrument(wasmtest.Module{Call: slices.Concat(slices.Concat(code...), wasmtest.I64(0)), Pages: 16, Table: 4096}.Bytes(), 16)
	require.NoError(t, err)
	e := newEngine(t, wazero.NewRuntimeConfig())
	module, err := e.start(wasm)
	require.NoError(t, err)
	_, trap := outcome(module, abi.ExportCall, []uint64{0, 0})
	require.Empty(t, trap)
	return e.refuels
}

func TestWhatWorkCosts(t *testing.T) {
	zero, nops := wasmtest.I32(0), func(n int) []byte { return bytes.Repeat([]byte{opNop}, n) }
	require.Equal(t, 1, fuelOf(t), "entering a function")
	require.Equal(t, 2, fuelOf(t, []byte{opCall, 3}), "and calling another")
	require.Equal(t, 1+(1<<20)/32, fuelOf(t, zero, zero, wasmtest.I32(1<<20), []byte{opMisc, 11, 0}), "filling a megabyte")
	require.Equal(t, 1+(1<<19)/32, fuelOf(t, zero, zero, wasmtest.I32(1<<19), []byte{opMisc, 10, 0, 0}), "copying half of one")
	require.Equal(t, 1+4096/4, fuelOf(t, zero, []byte{opRefNull, typeFuncref}, wasmtest.I32(4096), []byte{opMisc, 17, 0}), "filling a table")
	require.Equal(t, 1+100, fuelOf(t, nops(100*maxRun)), "a long run without a loop")

	// Each stretch runs 100 instructions, and branches over where a payment by position alone would stand.
	dodge := slices.Concat([]byte{opBlock, emptyBlock}, nops(100), wasmtest.I32(1), []byte{opBrIf, 0}, nops(maxRun), []byte{opEnd})
	require.GreaterOrEqual(t, fuelOf(t, bytes.Repeat(dodge, 64)), 64*100/maxRun)
}

// wazero would read the padded number as v128.load with the following bytes for its operands.
func TestPaddedVectorOpcodesAreRespelt(t *testing.T) {
	padded := slices.Concat([]byte{opVector, 0x8c, 0x00}, make([]byte, 16), []byte{opDrop})
	require.Equal(t, 1, fuelOf(t, padded))
}

func TestTablesCannotGrowPastTheLimit(t *testing.T) {
	grow := slices.Concat([]byte{opRefNull, typeFuncref}, wasmtest.I32(maxTableSize+1), []byte{opMisc, 15, 0, 0xac})
	wasm, err := Instrument(wasmtest.Module{Call: grow}.Bytes(), 16)
	require.NoError(t, err)
	module, err := newEngine(t, wazero.NewRuntimeConfig()).start(wasm)
	require.NoError(t, err)
	results, _ := outcome(module, abi.ExportCall, []uint64{0, 0})
	require.Equal(t, int64(-1), int64(results[0]))
}

// Whatever is accepted must stop, and if it stops by itself must do just what the original does.
func FuzzInstrument(f *testing.F) {
	f.Add(wasmtest.Module{Call: wasmtest.Forever()}.Bytes())
	f.Add(wasmtest.Module{Helper: []byte{opCall, 3}, Start: true}.Bytes())
	jumps, _ := tangled(rand.New(rand.NewPCG(1, 1)), 6)
	f.Add(jumps)
	for _, name := range []string{"fac.0", "loop.0", "br_table.0", "bulk.1", "call_indirect.0", "simd_lane.0", "table_grow.0", "select.0", "if.0"} {
		wasm, err := os.ReadFile(filepath.Join(specDir(f), name+".wasm"))
		require.NoError(f, err)
		f.Add(wasm)
	}
	f.Fuzz(func(t *testing.T, wasm []byte) {
		rewritten, err := Instrument(wasm, 1024)
		if err != nil {
			return
		}
		e := newEngine(t, wazero.NewRuntimeConfigInterpreter())
		e.limit = 1000
		metered, err := e.start(rewritten)
		if err != nil {
			return
		}
		plain, err := e.start(wasm)
		if err != nil {
			return // Its custom sections are malformed, or it is spelt in a way that wazero misreads.
		}
		for name, function := range plain.ExportedFunctionDefinitions() {
			var args []uint64
			for i, kind := range function.ParamTypes() {
				switch kind {
				case api.ValueTypeI32, api.ValueTypeI64:
					args = append(args, uint64(i+2))
				case 0x7b:
					args = append(args, 0, 0)
				default:
					args = append(args, 0)
				}
			}
			if contents, _ := split(wasm); untangle(contents, 1024) != nil {
				clear(args) // Go's functions can be entered at 0, but not at any number.
			}
			e.refuels = 0
			got, gotTrap := outcome(metered, name, args)
			if strings.Contains(gotTrap, "out of fuel") || strings.Contains(gotTrap, "stack overflow") {
				return
			}
			want, wantTrap := outcome(plain, name, args)
			require.Equal(t, want, got, name)
			require.Equal(t, wantTrap, gotTrap, name)
		}
	})
}
