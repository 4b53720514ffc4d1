package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unsafe"
)

// ErrInvalidLength stands for every way in which a message can be malformed.
var ErrInvalidLength = errors.New("the message is malformed")

// Each Decode function reads the value that starts at start, and also returns where it ends.

func DecodeVarint(in []byte, start int) (uint64, int, error) {
	if start < len(in) && in[start] < 0x80 {
		return uint64(in[start]), start + 1, nil
	}
	v, size := binary.Uvarint(in[start:])
	if size <= 0 {
		return 0, 0, ErrInvalidLength
	}
	return v, start + size, nil
}

func decodeAs[T integer](in []byte, start int) (T, int, error) {
	v, end, err := DecodeVarint(in, start)
	return T(v), end, err
}

func DecodeVarintInt32(in []byte, start int) (int32, int, error) { return decodeAs[int32](in, start) }
func DecodeVarintInt64(in []byte, start int) (int64, int, error) { return decodeAs[int64](in, start) }
func DecodeVarintUint32(in []byte, start int) (uint32, int, error) {
	return decodeAs[uint32](in, start)
}

func DecodeVarintBool(in []byte, start int) (bool, int, error) {
	v, end, err := DecodeVarint(in, start)
	return v != 0, end, err
}

func DecodeFixed32(in []byte, start int) (uint32, int, error) {
	if len(in)-start < 4 {
		return 0, 0, ErrInvalidLength
	}
	return binary.LittleEndian.Uint32(in[start:]), start + 4, nil
}

func DecodeFixed64(in []byte, start int) (uint64, int, error) {
	if len(in)-start < 8 {
		return 0, 0, ErrInvalidLength
	}
	return binary.LittleEndian.Uint64(in[start:]), start + 8, nil
}

// DecodeLengthDelimited returns where the content starts.
func DecodeLengthDelimited(in []byte, start int) (int, int, error) {
	length, content, err := DecodeVarint(in, start)
	if err != nil || length > uint64(len(in)-content) {
		return 0, 0, ErrInvalidLength
	}
	return content, content + int(length), nil
}

func DecodeBytes(in []byte, start int, clone bool) ([]byte, int, error) {
	content, end, err := DecodeLengthDelimited(in, start)
	if clone {
		return bytes.Clone(in[content:end]), end, err
	}
	return in[content:end:end], end, err
}

// DecodeBytesAppend reuses old's memory.
func DecodeBytesAppend(old, in []byte, start int) ([]byte, int, error) {
	v, end, err := DecodeBytes(in, start, false)
	return append(old[:0], v...), end, err
}

func DecodeString(in []byte, start int) (string, int, error) {
	v, end, err := DecodeBytes(in, start, false)
	return string(v), end, err
}

// DecodeStringUnsafe shares in's memory.
func DecodeStringUnsafe(in []byte, start int) (string, int, error) {
	v, end, err := DecodeBytes(in, start, false)
	return unsafe.String(unsafe.SliceData(v), len(v)), end, err
}

func PackedFixedElementCount(content []byte, width int) int { return len(content) / width }

func PackedVarintElementCount(content []byte) (count int) {
	for _, b := range content {
		count += 1 - int(b>>7)
	}
	return count
}

// Skip returns the size of the first field. The ABI has no groups.
func Skip(in []byte) (end int, err error) {
	const varint, fixed64, sized, fixed32 = 0, 1, 2, 5
	key, start, err := DecodeVarint(in, 0)
	if err != nil {
		return 0, err
	}
	switch key & 7 {
	case varint:
		_, end, err = DecodeVarint(in, start)
	case fixed64:
		_, end, err = DecodeFixed64(in, start)
	case sized:
		_, end, err = DecodeLengthDelimited(in, start)
	case fixed32:
		_, end, err = DecodeFixed32(in, start)
	default:
		err = ErrInvalidLength
	}
	return end, err
}
