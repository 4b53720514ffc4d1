package wasmtest

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Bad module must be stopped quickly, with an error that contains Cause.
type Bad struct {
	Name  string
	Wasm  []byte
	Cause string
	// Loads is set if it loads, as a score plugin named "bad", and then fails whenever it is asked for scores.
	Loads bool
}

const (
	opUnreachable, opIf, opEnd, opReturn, opCall, opDrop  = 0x00, 0x04, 0x0b, 0x0f, 0x10, 0x1a
	opLocalGet, opMemoryGrow, opLessThan, opAdd, opDivide = 0x20, 0x40, 0x49, 0x6a, 0x6e

	// The memory of a module that loads holds its manifest, a script for its misdeed, and then requests.
	scriptAddress, bufferAddress = 256, 1024
)

// BadModules returns one module for each way to be wrong.
func BadModules() []Bad {
	const wasi = "wasi_snapshot_preview1"
	whole := Module{}.Bytes()
	oversized := make([]byte, 64<<20+1)
	copy(oversized, Header)
	log := []Import{{abi.ImportModule, abi.ImportLog, TypeLog}}
	// A subscription to a clock, whose timeout lies at offset 24.
	hour := binary.LittleEndian.AppendUint64(make([]byte, 24), uint64(time.Hour))
	return []Bad{
		{Name: "empty", Cause: "the file is empty"},
		{Name: "truncated", Wasm: whole[:len(whole)/2], Cause: "truncated"},
		{Name: "not Wasm", Wasm: []byte("<!DOCTYPE html><title>Sign in</title>"), Cause: "not WebAssembly"},
		{Name: "a component", Wasm: []byte("\x00asm\x0d\x00\x01\x00"), Cause: "is a WebAssembly component"},
		{Name: "invalid code", Wasm: Module{Call: I32(0)}.Bytes(), Cause: "the module is invalid"},
		{Name: "another ABI version", Wasm: Module{Version: I32(2)}.Bytes(), Cause: "speaks ABI version 2"},
		{Name: "a missing export", Wasm: Module{Rename: map[string]string{abi.ExportCall: "other"}}.Bytes(), Cause: "does not export inlay_call"},
		{Name: "an unknown import", Wasm: Module{Imports: []Import{{Module: "env", Name: "system"}}}.Bytes(), Cause: `imports "system" from "env"`},
		{Name: "over 64 MiB", Wasm: oversized, Cause: "larger than the limit of 64 MiB"},
		{Name: "a huge memory", Wasm: Module{Pages: 1 << 16}.Bytes(), Cause: "a memory starts with 65536 pages"},
		{Name: "a huge table", Wasm: Module{Table: 1 << 30}.Bytes(), Cause: "a table starts with 1073741824 entries"},
		{Name: "too many locals", Wasm: Module{CallLocals: 1 << 30}.Bytes(), Cause: "locals"},
		{Name: "an endless start function", Wasm: Module{Helper: Forever(), Start: true}.Bytes(), Cause: "while the module started, it ran out of fuel"},
		{Name: "no manifest", Wasm: whole, Cause: "it gave no manifest"},
		{Name: "a device plugin that ignores use", Wasm: describing(&abi.Manifest{
			Name: "bad", Roles: []abi.Role{abi.Role_ROLE_DEVICE}, IgnoresUse: true,
		}, Module{Call: I64(0)}), Cause: "ignores_use, which is for the score role"},
		{Name: "a buffer out of range", Wasm: Module{Buffer: I32(-1)}.Bytes(), Cause: "its buffer lies outside its memory"},

		failing("an endless loop", "look for an endless loop", Module{Call: Forever()}),
		failing("endless recursion", "it overflowed the stack", Module{Call: []byte{opCall, 3, opUnreachable}, Helper: []byte{opCall, 3}}),
		// It grows until that fails, and then divides by the result plus one.
		failing("a growing memory", "it ran out of memory", Module{Call: Forever(I32(0), I32(1), []byte{opMemoryGrow, 0}, I32(1), []byte{opAdd, opDivide, opDrop})}),
		failing("a sleep", "it tried to sleep for 1h0m0s", Module{
			Imports: []Import{{wasi, "poll_oneoff", TypeErrno4}}, Data: hour,
			Call: slices.Concat(I32(scriptAddress), I32(bufferAddress), I32(1), I32(2*bufferAddress), []byte{opCall, 0, opDrop}, I64(0)),
		}),
		failing("a log flood", "it flooded the log", Module{
			Imports: log, Data: []byte("flood\x1b[2J"), Call: Forever(I32(scriptAddress), I32(9), []byte{opCall, 0}),
		}),
		failing("a log line out of range", "a pointer outside its memory", Module{Imports: log, Call: slices.Concat(I32(-1), I32(2), []byte{opCall, 0}, I64(0))}),
		failing("an answer out of range", "its answer lies outside its memory", Module{Call: I64(1<<62 | 2)}),
		failing("an oversized answer", "its answer has 16777217 bytes", Module{Call: I64(16<<20 + 1)}),
		failing("a garbled answer", "not an Answer message", Module{Data: []byte{0xff}, Call: I64(scriptAddress<<32 | 1)}),
		// Two bytes each on the wire, these would be many gigabytes once decoded.
		failing("an answer of empty messages", "its answer has more than", Module{Pages: 257, Call: emptyStatuses()}),
	}
}

// emptyStatuses fills 16 MiB by doubling one empty entry of Answer.statuses, and answers with that.
func emptyStatuses() []byte {
	const start, size = 1 << 16, 16 << 20
	store16, memoryCopy := []byte{0x3b, 0, 0}, []byte{0xfc, 10, 0, 0}
	code := slices.Concat(I32(start), I32(8<<3|2), store16)
	for filled := int32(2); filled < size; filled *= 2 {
		code = slices.Concat(code, I32(start+filled), I32(start), I32(filled), memoryCopy)
	}
	return append(code, I64(start<<32|size)...)
}

// failing returns a score plugin that loads.
func failing(name, cause string, m Module) Bad {
	return Bad{Name: name, Wasm: describing(&abi.Manifest{Name: "bad", Roles: []abi.Role{abi.Role_ROLE_SCORE}}, m), Cause: cause, Loads: true}
}

// describing gives a manifest to a module, whose Call then runs only for scores and whose Data lies at scriptAddress.
func describing(manifest *abi.Manifest, m Module) []byte {
	answer, _ := (&abi.Answer{Manifest: manifest}).MarshalVT() // It cannot fail.
	m.Data = slices.Concat(answer, make([]byte, scriptAddress-len(answer)), m.Data)
	m.Buffer, m.Pages = I32(bufferAddress), max(m.Pages, 16)
	m.Call = slices.Concat([]byte{opLocalGet, 0}, I32(int32(abi.Op_OP_SCORE)), []byte{opLessThan, opIf, 0x40},
		I64(int64(len(answer))), []byte{opReturn, opEnd}, m.Call)
	return m.Bytes()
}
