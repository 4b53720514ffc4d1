package runq

import (
	"math/bits"
	"time"
)

// Buckets is as in runq.c.
const Buckets = 24

// A Histogram is laid out as in runq.c. Counts[i] holds the waits under Bound(i) that no earlier one does, and the
// last holds all the rest.
type Histogram struct {
	Counts [Buckets]uint64
	Total  time.Duration
}

// Bound returns the upper end of a bucket.
func Bound(bucket int) time.Duration { return time.Microsecond << bucket }

// Add counts some waits as if each had been their mean.
func (h *Histogram) Add(waits uint64, total time.Duration) {
	if waits > 0 {
		h.Counts[min(bits.Len64(uint64(total.Microseconds())/waits), Buckets-1)] += waits
		h.Total += total
	}
}

// Since returns the waits that an earlier reading lacks.
func (h *Histogram) Since(earlier *Histogram) *Histogram {
	recent := &Histogram{Total: h.Total - earlier.Total}
	for i := range h.Counts {
		recent.Counts[i] = h.Counts[i] - earlier.Counts[i]
	}
	return recent
}

// Quantile takes the waits in a bucket to be evenly spread. Without any waits it is 0.
func (h *Histogram) Quantile(q float64) time.Duration {
	var all uint64
	for _, count := range h.Counts {
		all += count
	}
	rank, low := q*float64(all), time.Duration(0)
	for i, count := range h.Counts {
		if count > 0 && rank <= float64(count) {
			return low + time.Duration(float64(Bound(i)-low)*rank/float64(count))
		}
		rank, low = rank-float64(count), Bound(i)
	}
	return 0
}
