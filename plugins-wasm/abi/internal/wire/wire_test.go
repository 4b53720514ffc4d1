package wire

import (
	"bytes"
	"math"
	"testing"

	library "github.com/aperturerobotics/protobuf-go-lite"
	"github.com/stretchr/testify/require"
)

func decodesAlike[T comparable](t *testing.T, in []byte, ours, theirs func([]byte, int) (T, int, error)) {
	t.Helper()
	got, end, err := ours(in, 0)
	want, wantEnd, wantErr := theirs(in, 0)
	require.Equal(t, wantErr == nil, err == nil)
	if err == nil {
		require.Equal(t, want, got)
		require.Equal(t, wantEnd, end)
	}
}

func encodesAlike[T any](t *testing.T, v T, room int, ours, theirs func([]byte, int, T) int) {
	t.Helper()
	got, want := make([]byte, room), make([]byte, room)
	require.Equal(t, want[theirs(want, room, v):], got[ours(got, room, v):])
}

func FuzzAgainstTheLibrary(f *testing.F) {
	for i, seed := range []string{"", "\x00", "\x02hi", "\x05hi", "\x80", "\xac\x02", "\x0a\x01x", "\x0d1234", "\x0912345678", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"} {
		f.Add([]byte(seed), []int64{0, 1, -1, 127, 128, 16383, 16384, math.MaxInt32, math.MinInt64, math.MaxInt64}[i])
	}
	f.Add(bytes.Repeat([]byte{1}, 200), int64(0))
	f.Fuzz(func(t *testing.T, in []byte, n int64) {
		decodesAlike(t, in, DecodeVarint, library.DecodeVarint)
		decodesAlike(t, in, DecodeVarintInt32, library.DecodeVarintInt32)
		decodesAlike(t, in, DecodeVarintBool, library.DecodeVarintBool)
		decodesAlike(t, in, DecodeFixed32, library.DecodeFixed32)
		decodesAlike(t, in, DecodeFixed64, library.DecodeFixed64)
		decodesAlike(t, in, DecodeStringUnsafe, library.DecodeStringUnsafe)
		if size, err := Skip(in); err == nil {
			want, _ := library.Skip(in)
			require.Equal(t, want, size)
		}

		room, numbers, texts := len(in)+32, []int32{int32(n), 300}, []string{string(in), ""}
		encodesAlike(t, uint64(n), room, EncodeVarint, library.EncodeVarint)
		encodesAlike(t, uint64(n), room, EncodeFixed64, library.EncodeFixed64)
		encodesAlike(t, texts[0], room, EncodeString, library.EncodeString)
		encodesAlike(t, numbers, room, EncodeVarintPacked, library.EncodeVarintPacked)
		require.Equal(t, library.SizeVarintNonZero(2, n), SizeVarintNonZero(2, n))
		require.Equal(t, library.SizeVarintPacked(1, numbers), SizeVarintPacked(1, numbers))
		require.Equal(t, library.SizeBytesNonEmpty(1, in), SizeBytesNonEmpty(1, in))
		require.Equal(t, library.SizeStringSlice(1, texts), SizeStringSlice(1, texts))
	})
}
