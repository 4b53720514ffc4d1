package sdk

import (
	"runtime"
	"runtime/debug"
	"slices"
	"unsafe"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The host holds only addresses, so these keep the buffers alive.
var requestBuffer, answerBuffer []byte

// A turn for the collector costs as much as a small call, so small calls share one.
const callsPerTurn, smallRequest = 8, 4 << 10

var calls uint

// Collecting is several times dearer in Wasm than natively, so trade memory for it, up to well below the host's cap.
func init() {
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(192 << 20)
}

func address(buffer []byte) uint32 {
	return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(buffer))))
}

//go:wasmexport inlay_abi_version
func exportVersion() uint32 { return abi.Version }

//go:wasmexport inlay_buffer
func exportBuffer(length uint32) uint32 {
	requestBuffer = slices.Grow(requestBuffer[:0], int(length))[:length]
	return address(requestBuffer)
}

//go:wasmexport inlay_call
func exportCall(op int32, length uint32) uint64 {
	// Nothing runs between calls. Without this the collector's workers never get a turn and memory fills up.
	if calls++; calls%callsPerTurn == 0 || length > smallRequest {
		runtime.Gosched()
	}
	answer := registered.serve(abi.Op(op), requestBuffer[:length])
	size := answer.SizeVT()
	answerBuffer = slices.Grow(answerBuffer[:0], size)[:size]
	if _, err := answer.MarshalToSizedBufferVT(answerBuffer); err != nil {
		panic(err)
	}
	return uint64(address(answerBuffer))<<32 | uint64(size)
}

//go:wasmimport inlay log
func hostLog(line string)
