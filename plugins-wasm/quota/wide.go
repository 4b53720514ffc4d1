package main

import (
	"math"
	"math/bits"
)

const unlimited = math.MaxInt64

// plus adds two amounts that are not negative, and stops at unlimited.
func plus(a, b int64) int64 {
	if a > unlimited-b {
		return unlimited
	}
	return a + b
}

// minus subtracts two amounts that are not negative, and stops at 0.
func minus(a, b int64) int64 { return max(a-b, 0) }

// A wide is an unsigned 128-bit number. Sums are kept in it because a term cannot be taken out of a saturated sum.
type wide struct{ high, low uint64 }

// add takes a negative n to remove a term that was added before.
func (w *wide) add(n int64) {
	low := w.low + uint64(n)
	w.high += uint64(n >> 63)
	if low < w.low {
		w.high++
	}
	w.low = low
}

func (w wide) clamped() int64 {
	if w.high != 0 || w.low > unlimited {
		return unlimited
	}
	return int64(w.low)
}

func (w wide) less(v wide) bool { return w.high < v.high || w.high == v.high && w.low < v.low }

func (w wide) plus(v wide) wide {
	low, carry := bits.Add64(w.low, v.low, 0)
	return wide{w.high + v.high + carry, low}
}

func (w wide) sub(v wide) wide {
	low, borrow := bits.Sub64(w.low, v.low, 0)
	return wide{w.high - v.high - borrow, low}
}

// multiple returns n times an amount that is not negative.
func multiple(amount int64, n uint32) wide {
	upper := uint64(amount>>32)*uint64(n) + uint64(uint32(amount))*uint64(n)>>32
	return wide{upper >> 32, uint64(amount) * uint64(n)}
}

// portion returns ⌊amount × part / whole⌋ and the remainder. part is at most whole, which is not 0.
func portion(amount, part int64, whole wide) (int64, wide) {
	// Wasm has no 128-bit instructions. A small estimate is off by one at most, which the low bits show.
	if divisor := int64(whole.low); whole.high == 0 && whole.low < 1<<62 {
		if estimate := float64(amount) * float64(part) / float64(divisor); estimate < 1<<49 {
			quotient := int64(estimate)
			remainder := amount*part - quotient*divisor
			if remainder < 0 {
				quotient, remainder = quotient-1, remainder+divisor
			} else if remainder >= divisor {
				quotient, remainder = quotient+1, remainder-divisor
			}
			return quotient, wide{low: uint64(remainder)}
		}
	}
	high, low := bits.Mul64(uint64(amount), uint64(part))
	if whole.high == 0 {
		quotient, remainder := bits.Div64(high, low, whole.low)
		return int64(quotient), wide{low: remainder}
	}
	// Dividing by the top 64 bits of whole gives the quotient or one more.
	shift := uint(bits.Len64(whole.high))
	quotient, _ := bits.Div64(high>>shift, high<<(64-shift)|low>>shift, whole.high<<(64-shift)|whole.low>>shift)
	var taken wide
	taken.high, taken.low = bits.Mul64(quotient, whole.low)
	taken.high += quotient * whole.high
	product := wide{high, low}
	if product.less(taken) {
		quotient, taken = quotient-1, taken.sub(whole)
	}
	return int64(quotient), product.sub(taken)
}
