package wasmtest

import (
	"encoding/binary"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Header begins every module.
const Header = "\x00asm\x01\x00\x00\x00"

// Uint encodes an index or a size.
func Uint(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }

// Sized prefixes content with its length.
func Sized(content ...[]byte) []byte {
	joined := slices.Concat(content...)
	return append(Uint(len(joined)), joined...)
}

// Section encodes a section that is a vector of entries.
func Section(id byte, entries ...[]byte) []byte {
	return append([]byte{id}, Sized(Uint(len(entries)), slices.Concat(entries...))...)
}

// The types that a Module has, by index.
const (
	TypeVersion = iota // () -> i32
	TypeBuffer         // (i32) -> i32
	TypeCall           // (i32, i32) -> i64
	TypeVoid           // () -> ()
	TypeLog            // (i32, i32) -> ()
	TypeErrno2         // (i32, i32) -> i32
	TypeErrno4         // (i32, i32, i32, i32) -> i32
)

// An Import is an imported function.
type Import struct {
	Module, Name string
	Type         byte
}

// A Module follows the calling convention unless a field says otherwise. After its imports, its functions are the
// three exports and then Helper.
type Module struct {
	Imports []Import
	// Instructions, without the final end. By default Version and Buffer are right, and Call answers nothing.
	Version, Buffer, Call, Helper []byte
	// CallLocals is the number of i64 locals of Call.
	CallLocals int
	// Start runs Helper when the module is instantiated.
	Start bool
	// Pages is the initial memory; 0 means 1. Table is the size of a table of functions.
	Pages, Table int
	// Data is the start of the memory.
	Data []byte
	// Rename replaces the names of exports.
	Rename map[string]string
}

// Bytes encodes the module.
func (m Module) Bytes() []byte {
	const i32, i64, function = 0x7f, 0x7e, 0x60
	var imports [][]byte
	for _, i := range m.Imports {
		imports = append(imports, slices.Concat(Sized([]byte(i.Module)), Sized([]byte(i.Name)), []byte{0, i.Type}))
	}
	export := func(name string, kind byte, index int) []byte {
		if renamed, ok := m.Rename[name]; ok {
			name = renamed
		}
		return slices.Concat(Sized([]byte(name)), []byte{kind}, Uint(index))
	}
	body := func(locals int, code []byte, fallback ...byte) []byte {
		if code == nil {
			code = fallback
		}
		return Sized([]byte{1}, Uint(locals), []byte{i64}, code, []byte{0x0b})
	}
	first := len(imports)
	var start []byte
	if m.Start {
		start = append([]byte{8}, Sized(Uint(first+3))...)
	}
	return slices.Concat([]byte(Header),
		Section(1, []byte{function, 0, 1, i32}, []byte{function, 1, i32, 1, i32}, []byte{function, 2, i32, i32, 1, i64}, []byte{function, 0, 0},
			[]byte{function, 2, i32, i32, 0}, []byte{function, 2, i32, i32, 1, i32}, []byte{function, 4, i32, i32, i32, i32, 1, i32}),
		Section(2, imports...),
		Section(3, []byte{TypeVersion}, []byte{TypeBuffer}, []byte{TypeCall}, []byte{TypeVoid}),
		Section(4, append([]byte{0x70, 0}, Uint(m.Table)...)),
		Section(5, append([]byte{0}, Uint(max(m.Pages, 1))...)),
		Section(7, export("memory", 2, 0), export(abi.ExportVersion, 0, first), export(abi.ExportBuffer, 0, first+1), export(abi.ExportCall, 0, first+2)),
		start,
		Section(10, body(0, m.Version, 0x41, abi.Version), body(0, m.Buffer, 0x41, 0), body(m.CallLocals, m.Call, 0x42, 0), body(0, m.Helper)),
		Section(11, slices.Concat([]byte{0}, I32(0), []byte{0x0b}, Sized(m.Data))))
}

// I32 encodes i32.const.
func I32(n int32) []byte { return signed(0x41, int64(n)) }

// I64 encodes i64.const.
func I64(n int64) []byte { return signed(0x42, n) }

func signed(op byte, n int64) []byte {
	code := []byte{op}
	for ; n < -64 || n > 63; n >>= 7 {
		code = append(code, byte(n)|0x80)
	}
	return append(code, byte(n)&0x7f)
}

// Forever repeats instructions without end. What follows it may have any type.
func Forever(code ...[]byte) []byte {
	return slices.Concat([]byte{0x03, 0x40}, slices.Concat(code...), []byte{0x0c, 0, 0x0b, 0x00})
}
