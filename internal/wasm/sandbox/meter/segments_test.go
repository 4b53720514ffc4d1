package meter

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
)

// filled returns the memory that a data section leaves, and counts its segments.
func filled(t *testing.T, section []byte) (memory []byte, segments uint32) {
	t.Helper()
	r := reader{data: section}
	segments = r.u32()
	for range segments {
		require.Equal(t, []byte{0, opI32Const}, r.bytes(2))
		offset := int(r.signed(32))
		require.EqualValues(t, opEnd, r.byte())
		data := r.name()
		memory = append(memory, make([]byte, max(0, offset+len(data)-len(memory)))...)
		copy(memory[offset:], data)
	}
	require.NoError(t, r.err)
	return memory, segments
}

func TestJoinedSegmentsFillTheMemoryAlike(t *testing.T) {
	random, joined := rand.New(rand.NewPCG(3, 4)), 0
	for range 2000 {
		count, offset := random.IntN(6), 0
		section := Uint(count)
		for range count {
			// Some overlap, and some are empty.
			offset = max(0, offset+random.IntN(60)-20)
			data := slices.Repeat([]byte{byte(1 + random.IntN(200))}, random.IntN(8))
			section = slices.Concat(section, []byte{0}, I32(int32(offset)), []byte{opEnd}, Sized(data))
		}
		want, before := filled(t, section)
		got, after := filled(t, joinSegments(section))
		require.Equal(t, want, got, "%x", section)
		joined += int(before - after)
	}
	require.Greater(t, joined, 1000)
}

func TestAGoModuleIsLeftWithOneSegment(t *testing.T) {
	wasm, err := builtin.Device()
	require.NoError(t, err)
	contents, err := split(wasm)
	require.NoError(t, err)
	want, before := filled(t, contents[sectionData])
	got, after := filled(t, untangle(contents, 4096)[sectionData])
	require.True(t, slices.Equal(want, got))
	require.EqualValues(t, 1, after, "of %d", before)
}
