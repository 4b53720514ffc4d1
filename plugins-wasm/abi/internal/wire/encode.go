// Package wire has the functions that inlay.pb.go calls in protobuf-go-lite. "inlayctl plugin new" points its copy of
// that file here, so that a new plugin needs no download. Inlay itself, which reads what it cannot trust, uses the
// library.
package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

type integer interface {
	~int32 | ~int64 | ~uint32 | ~uint64
}

func varintSize(v uint64) int { return (bits.Len64(v|1) + 6) / 7 }

func sizeIf(present bool, size int) int {
	if present {
		return size
	}
	return 0
}

func sizeUnlessEmpty(key, length int) int { return sizeIf(length > 0, SizeMessage(key, length)) }

// Each Size function takes the size of a field's key, and returns that of the whole field.

func SizeMessage(key, length int) int                 { return key + varintSize(uint64(length)) + length }
func SizeBoolNonZero(key int, v bool) int             { return sizeIf(v, key+1) }
func SizeBytesNonEmpty(key int, v []byte) int         { return sizeUnlessEmpty(key, len(v)) }
func SizeStringNonEmpty(key int, v string) int        { return sizeUnlessEmpty(key, len(v)) }
func SizeVarintNonZero[T integer](key int, v T) int   { return sizeIf(v != 0, key+varintSize(uint64(v))) }
func SizeFixed32NonZero(key int, v float32) int       { return sizeIf(v != 0, key+4) }
func SizeFixed64NonZero(key int, v float64) int       { return sizeIf(v != 0, key+8) }
func SizeFixed32Packed(key int, values []float32) int { return sizeUnlessEmpty(key, 4*len(values)) }
func SizeFixed64Packed(key int, values []float64) int { return sizeUnlessEmpty(key, 8*len(values)) }

func SizeStringSlice(key int, values []string) (size int) {
	for _, v := range values {
		size += SizeMessage(key, len(v))
	}
	return size
}

func SizeVarintPacked[T integer](key int, values []T) int {
	length := 0
	for _, v := range values {
		length += varintSize(uint64(v))
	}
	return sizeUnlessEmpty(key, length)
}

// Each Encode function writes a value so that it ends at end, and returns where it starts.

func EncodeVarint(out []byte, end int, v uint64) int {
	start := end - varintSize(v)
	binary.PutUvarint(out[start:], v)
	return start
}

func EncodeBool(out []byte, end int, v bool) int { return EncodeVarint(out, end, uint64(sizeIf(v, 1))) }

func EncodeFixed32(out []byte, end int, v uint32) int {
	binary.LittleEndian.PutUint32(out[end-4:], v)
	return end - 4
}

func EncodeFixed64(out []byte, end int, v uint64) int {
	binary.LittleEndian.PutUint64(out[end-8:], v)
	return end - 8
}

func EncodeRawBytes(out []byte, end int, v []byte) int { return end - copy(out[end-len(v):], v) }

func EncodeBytes(out []byte, end int, v []byte) int {
	return EncodeVarint(out, EncodeRawBytes(out, end, v), uint64(len(v)))
}

func EncodeString(out []byte, end int, v string) int { return EncodeBytes(out, end, []byte(v)) }

func EncodeVarintPacked[T integer](out []byte, end int, values []T) int {
	start := end
	for _, v := range slices.Backward(values) {
		start = EncodeVarint(out, start, uint64(v))
	}
	return EncodeVarint(out, start, uint64(end-start))
}

// CloneMessage is any message.
type CloneMessage interface{ CloneMessageVT() CloneMessage }

func CloneBytes(v []byte) []byte                     { return bytes.Clone(v) }
func CloneSlice[T any](values []T) []T               { return slices.Clone(values) }
func CloneVTValue[T interface{ CloneVT() T }](v T) T { return v.CloneVT() }

func CloneVTSlice[T interface{ CloneVT() T }](values []T) []T {
	clones := slices.Clone(values)
	for i, v := range values {
		clones[i] = v.CloneVT()
	}
	return clones
}
