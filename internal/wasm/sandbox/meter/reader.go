package meter

import (
	"encoding/binary"
	"fmt"
)

// A reader decodes Wasm's primitives. After its first error every read yields zero, so callers check once.
type reader struct {
	data []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	r.data = nil
}

func (r *reader) more() bool { return len(r.data) > 0 }

func (r *reader) bytes(n uint32) []byte {
	if uint64(n) > uint64(len(r.data)) {
		r.fail("it ends too early; the file may be truncated")
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) byte() byte {
	if b := r.bytes(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *reader) name() []byte { return r.bytes(r.u32()) }

func (r *reader) u32() uint32 {
	var value uint64
	for shift := 0; shift < 35; shift += 7 {
		b := r.byte()
		value |= uint64(b&0x7f) << shift
		if b < 0x80 {
			if value>>32 != 0 {
				break
			}
			return uint32(value)
		}
	}
	r.fail("a number does not fit 32 bits")
	return 0
}

// signed reads a signed integer of the given width.
func (r *reader) signed(bits int) int64 {
	var value int64
	for shift := 0; shift < bits; shift += 7 {
		b := r.byte()
		value |= int64(b&0x7f) << shift
		if b >= 0x80 {
			continue
		}
		if spare := 64 - shift - 7; spare > 0 {
			value = value << spare >> spare
		} else if b != 0 && b != 0x7f {
			break
		}
		if value<<(64-bits)>>(64-bits) != value {
			break
		}
		return value
	}
	r.fail("a number does not fit %d bits", bits)
	return 0
}

// count reads a vector's length. wazero allocates by such lengths before it looks at what follows them.
func (r *reader) count(what string, limit uint32) uint32 {
	n := r.u32()
	switch {
	case n > limit:
		r.fail("it has %d %s, but the limit is %d", n, what, limit)
	case uint64(n) > uint64(len(r.data)):
		r.fail("it declares %d %s in %d bytes", n, what, len(r.data))
	default:
		return n
	}
	return 0
}

// index reads an index and keeps it inside the module's own space, away from what metering appends.
func (r *reader) index(what string, size uint32) uint32 {
	i := r.u32()
	if i >= size {
		r.fail("%s %d does not exist", what, i)
		return 0
	}
	return i
}

type buffer []byte

func (b *buffer) put(bytes ...byte) { *b = append(*b, bytes...) }

func (b *buffer) u32(v uint32) { *b = binary.AppendUvarint(*b, uint64(v)) }

func (b *buffer) signed(v int64) {
	for v < -64 || v > 63 {
		b.put(byte(v) | 0x80)
		v >>= 7
	}
	b.put(byte(v) & 0x7f)
}

func (b *buffer) sized(content []byte) {
	b.u32(uint32(len(content)))
	b.put(content...)
}

func (b *buffer) op(opcode byte, index uint32) {
	b.put(opcode)
	b.u32(index)
}
