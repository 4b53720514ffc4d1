package sandbox

import (
	"encoding/binary"
	"time"
)

// collectorFuel bounds what Go's collector spends between its two readings, which is 3 units and the second call.
const collectorFuel = hostCallFuel + 24

// A clock is what a module takes for the time. It starts at 0, and is the same in every run.
type clock struct {
	nanoseconds uint64
	// dateReads counts the readings of the date that the module's own code made.
	dateReads int64
	// timed is set if the call's last reading was a monotonic one on its own, and timedAt is the fuel used until then.
	timed   bool
	timedAt Fuel
	// dated is set if the last reading was of the date.
	dated bool
}

// clockTimeGet advances a microsecond per reading.
//
// Go's runtime reads the monotonic clock all the time, but the date only at the end of a collection, right after a
// monotonic reading. time.Now reads the date first, and then the monotonic clock.
func clockTimeGet(c hostCall) uint64 {
	const realtime = 0
	clock, date := &c.clock, c.arg(0) == realtime
	if date && (!clock.timed || c.FuelUsed()-clock.timedAt > collectorFuel) {
		clock.dateReads++
	}
	clock.nanoseconds += 1000
	binary.LittleEndian.PutUint64(c.memory(c.arg(2), 8), clock.nanoseconds)
	clock.timed, clock.timedAt, clock.dated = !date && !clock.dated, c.FuelUsed(), date
	return errnoNone
}

// DateReads is how often the module has read the date, as time.Now does. Readings by Go's collector are left out.
func (in *Instance) DateReads() int64 { return in.clock.dateReads }

// AdvanceClock moves the module's clock, which shows whether its answers depend on that.
func (in *Instance) AdvanceClock(d time.Duration) { in.clock.nanoseconds += uint64(d) }
