package meter

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	. "github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
)

// tangled returns a module whose export "f" has Go's form, with random jumps. It returns a digest of the pieces that it ran.
// entered tells at which pieces Go could enter it.
func tangled(random *rand.Rand, pieces int) (wasm []byte, entered []bool) {
	const digest, steps, i32Add, i32Mul, i32RemU, i32GtU = 2, 3, 0x6a, 0x6c, 0x70, 0x4b
	entered = make([]bool, pieces+1)
	entered[0] = true
	get, set := func(i byte) []byte { return []byte{opLocalGet, i} }, func(i byte) []byte { return []byte{opLocalSet, i} }
	// As in Go's, several numbers lead to each piece.
	table := Uint(2*pieces - 1)
	for number := range 2 * pieces {
		table = append(table, Uint(number/2)...)
	}
	code := slices.Concat([]byte{opGlobalGet, 0}, set(1), []byte{opBlock, emptyBlock, opLoop, emptyBlock},
		bytes.Repeat([]byte{opBlock, emptyBlock}, pieces), get(0), []byte{opBrTable}, table, []byte{opEnd})
	for piece := range pieces {
		loop := pieces - 1 - piece
		jump := func(depth int) []byte {
			// Mostly forwards, and sometimes past the table's end.
			number := random.IntN(2*pieces + 1)
			if random.IntN(3) > 0 {
				number = 2*piece + 2 + random.IntN(6)
			}
			return slices.Concat(I32(int32(number)), set(0), []byte{opBr}, Uint(loop+depth))
		}
		sometimes := slices.Concat(get(digest), I32(3+random.Int32N(3)), []byte{i32RemU, opI32Eqz})
		call := slices.Concat(I32(0), []byte{opCall, 1, opBrIf}, Uint(loop+1))
		if piece+1 < pieces && random.IntN(10) == 0 {
			code, entered[piece], entered[piece+1] = slices.Concat(code, call, []byte{opEnd}), true, true
			continue
		}
		code = slices.Concat(code, get(digest), I32(31), []byte{i32Mul}, I32(int32(piece+1)), []byte{i32Add}, set(digest),
			get(steps), I32(1), []byte{i32Add, opLocalTee, steps}, I32(60), []byte{i32GtU, opBrIf}, Uint(loop+1))
		switch random.IntN(17) {
		case 10, 11, 12:
			code, entered[piece+1] = append(code, call...), true
		case 13:
			code, entered[piece+1] = slices.Concat(code, I32(7), set(0), I32(0), get(0), []byte{opDrop, opDrop}, call), true
		case 0, 1:
			code = append(code, jump(0)...)
		case 2, 3, 4:
			code = slices.Concat(code, sometimes, []byte{opIf, emptyBlock}, jump(1), []byte{opEnd})
		case 5, 6:
			code = slices.Concat(code, sometimes, []byte{opIf, emptyBlock}, jump(1), []byte{opEnd}, jump(0))
		case 7:
			code = slices.Concat(code, []byte{opBlock, emptyBlock}, sometimes, []byte{opIf, emptyBlock, opBr, 1, opElse}, jump(2), []byte{opEnd, opEnd})
		case 8:
			code = slices.Concat(code, get(digest), []byte{opReturn})
		case 9:
			// What Go never writes must keep its meaning too.
			code = slices.Concat(code, [][]byte{
				slices.Concat(get(digest), get(0), []byte{i32Add}, set(digest)),
				slices.Concat(sometimes, []byte{opBrIf}, Uint(random.IntN(loop+1))),
				nil, nil, nil, nil,
			}[random.IntN(6)])
		}
		code = append(code, opEnd)
	}
	return withSections(
		Section(sectionType, []byte{typeFunction, 1, typeI32, 1, typeI32}),
		Section(sectionFunction, []byte{0}, []byte{0}),
		Section(sectionGlobal, []byte{typeI32, 1, opI32Const, 0, opEnd}),
		Section(sectionExport, []byte{1, 'f', kindFunction, 0}),
		Section(sectionCode, Sized([]byte{1, 3, typeI32}, code, []byte{opUnreachable, opEnd}, get(digest), []byte{opEnd}),
			Sized([]byte{0}, get(0), []byte{opEnd}))), entered
}

func TestUntangledFunctionsDoTheSameFromWhereverGoEnters(t *testing.T) {
	random, e, untangled := rand.New(rand.NewPCG(1, 2)), newEngine(t, wazero.NewRuntimeConfig()), 0
	const modules = 1000
	for range modules {
		pieces := 1 + random.IntN(14)
		wasm, entered := tangled(random, pieces)
		contents, err := split(wasm)
		require.NoError(t, err)
		if untangle(contents, 1) != nil {
			untangled++
		}
		rewritten, err := Instrument(wasm, 1)
		require.NoError(t, err)
		plain, err := e.start(wasm)
		require.NoError(t, err)
		metered, err := e.start(rewritten)
		require.NoError(t, err, "%x", wasm)
		for number := range uint64(2*pieces + 1) {
			if !entered[min(int(number)/2, pieces-1)] {
				continue
			}
			want, wantTrap := outcome(plain, "f", []uint64{number})
			got, gotTrap := outcome(metered, "f", []uint64{number})
			require.Equal(t, want, got, "%x from %d", wasm, number)
			require.Equal(t, wantTrap, gotTrap, "%x from %d", wasm, number)
		}
	}
	require.Greater(t, untangled, modules/2)
	require.Less(t, untangled, modules, "some have a loop with two ways in, or are not as Go writes them")
}

func TestMostOfAGoModuleIsUntangled(t *testing.T) {
	wasm, err := builtin.Device()
	require.NoError(t, err)
	contents, err := split(wasm)
	require.NoError(t, err)
	direct := untangle(contents, 4096)
	require.NotNil(t, direct, "this release of Go lays its functions out in another way")
	require.Less(t, len(direct[sectionCode]), len(contents[sectionCode])*5/4, "no function is there twice")
	_, err = rewrite(direct, 4096)
	require.NoError(t, err)
}

func TestAGoModuleGoesOnWhereItWasStopped(t *testing.T) {
	wasm := Compile(t, "internal/testing/wasmtest/resumes")
	contents, err := split(wasm)
	require.NoError(t, err)
	require.NotNil(t, untangle(contents, 1024))
	rewritten, err := Instrument(wasm, 1024)
	require.NoError(t, err)
	e := newEngine(t, wazero.NewRuntimeConfig())
	wasi_snapshot_preview1.MustInstantiate(t.Context(), e)
	var printed bytes.Buffer
	_, err = e.InstantiateWithConfig(t.Context(), rewritten, wazero.NewModuleConfig().WithStartFunctions("_initialize").WithStdout(&printed))
	require.NoError(t, err)
	require.Equal(t, "stack 20000\nswitches 4950\nrecovered -1 1 10\nreflected 50000\npulled 7 8\n", printed.String())
}
