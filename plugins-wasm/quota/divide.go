package main

// A divider shares a pool out by weight. It keeps its buffers, since allocation is dear.
type divider struct {
	bidders    []bidder
	remainders []wide
}

type bidder struct {
	position     int
	weight, lack int64
	remainder    wide
}

// divide sets the gain of each share. They are in the order of their names, and weights adds up those that lack
// something. Whoever gets more than it lacks returns the rest for another round.
func (d *divider) divide(shares []*share, pool int64, weights wide) {
	bidders := d.bidders[:0]
	for i, s := range shares {
		s.stake.gain = s.stake.lack
		if s.stake.lack > 0 {
			bidders = append(bidders, bidder{position: i, weight: s.weight, lack: s.stake.lack})
		}
	}
	d.bidders = bidders
	for pool > 0 && len(bidders) > 0 {
		d.round(bidders, pool, weights)
		pool = 0
		hungry := 0
		for i := range bidders {
			if b := &bidders[i]; b.lack > 0 {
				bidders[hungry] = bidder{position: b.position, weight: b.weight, lack: b.lack}
				hungry++
			} else {
				pool -= b.lack
				weights.add(-b.weight)
			}
		}
		bidders = bidders[:hungry]
	}
	for i := range bidders {
		shares[bidders[i].position].stake.gain -= bidders[i].lack
	}
}

// round hands out the whole pool: rounded down, and then one each for the largest remainders, earlier names first.
func (d *divider) round(bidders []bidder, pool int64, weights wide) {
	var weight, gain int64
	var remainder wide
	left, remainders := pool, d.remainders[:0]
	for i := range bidders {
		b := &bidders[i]
		if b.weight != weight {
			weight = b.weight
			gain, remainder = portion(pool, weight, weights)
		}
		b.lack, b.remainder, left = b.lack-gain, remainder, left-gain
		remainders = append(remainders, remainder)
	}
	d.remainders = remainders
	if left == 0 {
		return
	}
	least, ties := largest(remainders, int(left))
	for i := range bidders {
		if b := &bidders[i]; least.less(b.remainder) {
			b.lack--
		} else if ties > 0 && b.remainder == least {
			b.lack--
			ties--
		}
	}
}

// largest returns the least of the n largest values, and how many of those n equal it. It reorders values.
func largest(values []wide, n int) (least wide, ties int) {
	// Pivots are scattered, so that no ordinary run of weights makes this quadratic.
	for seed := uint32(1); ; {
		seed = seed*1664525 + 1013904223
		pivot := values[uint64(seed)*uint64(len(values))>>32]
		above, below := 0, len(values)
		for i := 0; i < below; {
			switch value := values[i]; {
			case pivot.less(value):
				values[i], values[above] = values[above], value
				above++
				i++
			case value == pivot:
				i++
			default:
				below--
				values[i], values[below] = values[below], value
			}
		}
		switch {
		case n <= above:
			values = values[:above]
		case n <= below:
			return pivot, n - above
		default:
			values, n = values[below:], n-below
		}
	}
}
