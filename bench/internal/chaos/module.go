// Package chaos breaks things on purpose: plugins, a scheduler's API calls, nodes and cards.
package chaos

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	headerBytes = 8

	typeSection, importSection, functionSection, globalSection, exportSection, codeSection = 1, 2, 3, 6, 7, 10

	i32, i64, functionType, noResult = 0x7f, 0x7e, 0x60, 0x40

	opUnreachable, opIf, opEnd, opCall, opLocalGet = 0x00, 0x04, 0x0b, 0x10, 0x20
	opGlobalGet, opGlobalSet, opConst              = 0x23, 0x24, 0x41
	opIsZero, opSubtract                           = 0x45, 0x6b
)

// A section is a vector of entries.
type section struct {
	count   uint64
	entries []byte
}

// add returns the entry's index.
func (s *section) add(entry ...[]byte) []byte {
	s.entries, s.count = slices.Concat(s.entries, slices.Concat(entry...)), s.count+1
	return number(s.count - 1)
}

func number(n uint64) []byte { return binary.AppendUvarint(nil, n) }

func sized(content ...[]byte) []byte {
	joined := slices.Concat(content...)
	return append(number(uint64(len(joined))), joined...)
}

func eachSection(wasm []byte, f func(id byte, content []byte)) {
	for rest := wasm[headerBytes:]; len(rest) > 0; {
		size, n := binary.Uvarint(rest[1:])
		f(rest[0], rest[1+n:][:size])
		rest = rest[1+n:][size:]
	}
}

// Mortal returns a built-in module whose every instance traps at its nth call, and otherwise answers as before.
func Mortal(wasm []byte, n uint32) []byte {
	edited := map[byte]*section{}
	eachSection(wasm, func(id byte, content []byte) {
		if slices.Contains([]byte{typeSection, importSection, functionSection, globalSection, exportSection, codeSection}, id) {
			count, n := binary.Uvarint(content)
			edited[id] = &section{count, content[n:]}
		}
	})
	// A constant is signed. Padded to five bytes, it has no sign bit to mind.
	start := []byte{byte(n) | 0x80, byte(n>>7) | 0x80, byte(n>>14) | 0x80, byte(n>>21) | 0x80, byte(n>>28) & 7}
	left := edited[globalSection].add([]byte{i32, 1, opConst}, start, []byte{opEnd})

	// The export is pointed at a new function, which counts and calls the old one. All imports are functions.
	wrapper := number(edited[importSection].count + edited[functionSection].count)
	edited[functionSection].add(edited[typeSection].add([]byte{functionType, 2, i32, i32, 1, i64}))
	export := append(sized([]byte(abi.ExportCall)), 0)
	before, after, _ := bytes.Cut(edited[exportSection].entries, export)
	original, length := binary.Uvarint(after)
	edited[exportSection].entries = slices.Concat(before, export, wrapper, after[length:])
	edited[codeSection].add(sized(
		[]byte{0, opGlobalGet}, left, []byte{opConst, 1, opSubtract, opGlobalSet}, left,
		[]byte{opGlobalGet}, left, []byte{opIsZero, opIf, noResult, opUnreachable, opEnd},
		[]byte{opLocalGet, 0, opLocalGet, 1, opCall}, number(original), []byte{opEnd}))

	result := slices.Clone(wasm[:headerBytes])
	eachSection(wasm, func(id byte, content []byte) {
		if s := edited[id]; s != nil {
			content = append(number(s.count), s.entries...)
		}
		result = append(append(result, id), sized(content)...)
	})
	return result
}
