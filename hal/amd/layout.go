package amd

import (
	"fmt"

	"github.com/inlay-scheduler/inlay/hal/internal/clib"
)

// A layout has the offsets of the fields that have moved between releases.
type layout struct {
	// In amdsmi_asic_info_t. computeUnits is 0 where there is no such field.
	nameLength, deviceID, serial, serialLength, computeUnits int
	// In amdsmi_power_info_t.
	currentPower, averagePower int
	// In amdsmi_proc_info_t.
	processSize, pid, memory, vram int
}

// A version is the first two words of the library's version. Up to 25 the first is a year.
type version struct{ generation, release uint64 }

func (v version) String() string { return fmt.Sprintf("%d.%d", v.generation, v.release) }

// layout returns nil for an unknown release. The name of the library's file is no guide to it.
func (v version) layout() *layout {
	switch {
	case v == version{24, 5}:
		return &layout{64, 136, 148, 32, 0, 0, 4, 224, 32, 40, 128}
	case v == version{24, 6}:
		return &layout{256, 328, 340, 32, 0, 0, 4, 224, 32, 40, 128}
	case v == version{24, 7}:
		return &layout{256, 328, 340, 32, 376, 0, 4, 224, 32, 40, 128}
	case v.generation >= 25 && v.generation <= 27:
		return &layout{256, 520, 532, 256, 792, 8, 12, 704, 256, 264, 352}
	}
	return nil
}

const outOfResources = 15

var statuses = map[uint32]clib.Meaning{
	1: {Text: "invalid argument"}, 6: {Text: "DRM error"}, 7: {Text: "API failed"}, 12: {Text: "I/O error"}, 14: {Text: "file error"},
	outOfResources: {Text: "out of resources"}, 18: {Text: "initialisation error"}, 31: {Text: "not found"},
	32: {Text: "not initialised"}, 34: {Text: "driver not loaded"}, 41: {Text: "buffer too small"}, 43: {Text: "unexpected data"},

	2: {Text: "not supported", Kind: clib.Absent}, 3: {Text: "not implemented", Kind: clib.Absent},
	10: {Text: "no permission", Kind: clib.Absent}, 40: {Text: "no data", Kind: clib.Absent},

	8: {Text: "timeout", Kind: clib.Busy}, 9: {Text: "retry", Kind: clib.Busy}, 30: {Text: "busy", Kind: clib.Busy},
}
