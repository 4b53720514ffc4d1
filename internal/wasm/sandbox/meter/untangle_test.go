package meter

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tetratelabs/wazero"

	. "github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
)

// tangled returns a module whose export "f" has Go's form, with random jumps. It returns a digest of the pieces that it ran.
func tangled(random *rand.Rand, pieces int) []byte {
	const digest, steps, i32Add, i32Mul, i32RemU, i32GtU, i32Eqz = 2, 3, 0x6a, 0x6c, 0x70, 0x4b, 0x45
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
		sometimes := slices.Concat(get(digest), I32(3+random.Int32N(3)), []byte{i32RemU, i32Eqz})
		code = slices.Concat(code, get(digest), I32(31), []byte{i32Mul}, I32(int32(piece+1)), []byte{i32Add}, set(digest),
			get(steps), I32(1), []byte{i32Add, opLocalTee, steps}, I32(60), []byte{i32GtU, opBrIf}, Uint(loop+1))
		switch random.IntN(12) {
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
		Section(sectionFunction, []byte{0}),
		Section(sectionGlobal, []byte{typeI32, 1, opI32Const, 0, opEnd}),
		Section(sectionExport, []byte{1, 'f', kindFunction, 0}),
		Section(sectionCode, Sized([]byte{1, 3, typeI32}, code, []byte{opUnreachable, opEnd}, get(digest), []byte{opEnd})))
}

func functionsOf(contents map[byte][]byte) uint32 {
	return (&reader{data: contents[sectionFunction]}).u32()
}

func TestUntangledFunctionsDoTheSameFromEveryPiece(t *testing.T) {
	random, e, untangled := rand.New(rand.NewPCG(1, 2)), newEngine(t, wazero.NewRuntimeConfig()), 0
	const modules = 1000
	for range modules {
		pieces := 1 + random.IntN(14)
		wasm := tangled(random, pieces)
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
	require.Greater(t, functionsOf(direct), functionsOf(contents)*3/2, "this release of Go lays its functions out in another way")
	_, err = rewrite(direct, 4096)
	require.NoError(t, err)
}
