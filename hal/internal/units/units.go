// Package units turns what drivers report into hal's readings.
package units

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/inlay-scheduler/inlay/hal"
)

// Raw is a number in the driver's own unit.
type Raw = hal.Reading[uint64]

// If returns the value as a reading that is known only if ok.
func If[T any](ok bool, value T) hal.Reading[T] {
	if !ok {
		return hal.Reading[T]{}
	}
	return hal.Known(value)
}

// Unless drops a reading that is the driver's way of saying that it has none.
func Unless[T comparable](r hal.Reading[T], blank T) hal.Reading[T] {
	return If(r.Known && r.Value != blank, r.Value)
}

// As changes a reading's type. A value that does not fit is unknown.
func As[T ~int | ~uint16](r Raw) hal.Reading[T] {
	value := T(r.Value)
	return If(r.Known && value >= 0 && uint64(value) == r.Value, value)
}

// Scaled divides a reading by the number of the driver's units in one of hal's.
func Scaled[T ~float64](r Raw, per T) hal.Reading[T] { return If(r.Known, T(r.Value)/per) }

// MiB rounds bytes down.
func MiB(bytes Raw) hal.Reading[hal.MiB] { return If(bytes.Known, hal.MiB(bytes.Value>>20)) }

// Percent drops what is over 100, such as the 0xFFFF that stands for unknown.
func Percent(r Raw) hal.Reading[hal.Percent] {
	return If(r.Known && r.Value <= 100, hal.Percent(r.Value))
}

// Sum adds the readings that are known.
func Sum(a, b Raw) Raw { return If(a.Known || b.Known, a.Value+b.Value) }

// Processes puts a list in the order that hal promises.
func Processes(processes []hal.Process) hal.Reading[[]hal.Process] {
	slices.SortFunc(processes, func(a, b hal.Process) int { return cmp.Compare(a.PID, b.PID) })
	return hal.Known(processes)
}

// Text makes a name from firmware safe to print, and "N/A" empty.
func Text(s string) string {
	s = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(s, " "), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if s == "N/A" {
		return ""
	}
	return s
}
