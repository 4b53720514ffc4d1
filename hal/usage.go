package hal

import (
	"context"
	"encoding/json"
	"fmt"
)

// A Meter is a backend that measures what its devices are doing. All the backends here are.
type Meter interface {
	// Usage returns the readings by ID of the devices last listed. One that does not answer has none, which reads
	// as unknown.
	Usage(ctx context.Context) (map[string]Usage, error)
}

// The units of Usage.
type (
	Percent int
	Celsius float64
	Watts   float64
)

// Usage is what a device is doing now.
type Usage struct {
	Memory      Reading[MiB]
	Utilization Reading[Percent]
	// Temperature, Power and UncorrectedErrors are the whole card's. Only a card's first partition has them, so
	// that sums over devices are right.
	Temperature       Reading[Celsius]
	Power             Reading[Watts]
	UncorrectedErrors Reading[uint64]
	// Processes is in order of PID.
	Processes Reading[[]Process]
}

// A Process is one user of a device.
type Process struct {
	// PID is as the driver reports it, which is normally in the host's PID namespace.
	PID    int
	Memory Reading[MiB]
	// Utilization is the part of the device's time that the process took. Of the real backends, only nvidia has it.
	Utilization Reading[Percent]
}

// A Reading is a value that the hardware may not report. The zero Reading is unknown, which is not zero.
type Reading[T any] struct {
	Value T
	Known bool
}

// Known returns a reading with a value.
func Known[T any](value T) Reading[T] { return Reading[T]{Value: value, Known: true} }

// Or returns the reading if it is known, and otherwise the other.
func (r Reading[T]) Or(other Reading[T]) Reading[T] {
	if r.Known {
		return r
	}
	return other
}

// String returns the value, or "unknown".
func (r Reading[T]) String() string {
	if !r.Known {
		return "unknown"
	}
	return fmt.Sprint(r.Value)
}

// MarshalJSON returns the value, or null.
func (r Reading[T]) MarshalJSON() ([]byte, error) {
	if !r.Known {
		return []byte("null"), nil
	}
	return json.Marshal(r.Value)
}
