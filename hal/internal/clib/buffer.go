package clib

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// headroom is several times any known struct, since they grow between releases.
const headroom = 4096

// A Buffer is memory that a function writes, read by offset. A field of all ones is unknown, as is one past the end.
type Buffer []byte

// NewBuffer returns zeroed memory for an array of this many bytes, or for any one struct. Go aligns blocks of
// this size for every C type.
func NewBuffer(size int) Buffer { return make(Buffer, size+headroom) }

// Count returns a 32-bit number that a function may change.
func Count(n int) Buffer {
	b := make(Buffer, 16)
	binary.NativeEndian.PutUint32(b, uint32(n))
	return b
}

// U16 reads a 16-bit field.
func (b Buffer) U16(offset int) units.Raw { return field(b, offset, binary.NativeEndian.Uint16) }

// U32 reads a 32-bit field.
func (b Buffer) U32(offset int) units.Raw { return field(b, offset, binary.NativeEndian.Uint32) }

// U64 reads a 64-bit field.
func (b Buffer) U64(offset int) units.Raw { return field(b, offset, binary.NativeEndian.Uint64) }

// I64 reads a signed 64-bit field, of which only what is not negative makes sense.
func (b Buffer) I64(offset int) units.Raw {
	r := b.U64(offset)
	return units.If(r.Known && r.Value < math.MaxInt64, r.Value)
}

func field[T uint16 | uint32 | uint64](b Buffer, offset int, decode func([]byte) T) units.Raw {
	if offset+binary.Size(T(0)) > len(b) {
		return units.Raw{}
	}
	value := decode(b[offset:])
	return units.If(value != ^T(0), uint64(value))
}

// Text reads an array of characters, which need not end in a zero.
func (b Buffer) Text(offset, length int) string {
	if offset+length > len(b) {
		return ""
	}
	text, _, _ := bytes.Cut(b[offset:offset+length], []byte{0})
	return units.Text(string(text))
}
