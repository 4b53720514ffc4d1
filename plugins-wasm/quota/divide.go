package main

import "slices"

// A divider shares a pool out by weight. It keeps its buffers, since allocation is dear.
type divider struct {
	// parted holds the members that were not rounded up with the rest of their cohort.
	bidders, parted []cohort
	runs            []run
	remainders      []remainder
	tied            [][]int32
	splits          []int
	// positions counts from 0, to give a lone bidder its members.
	positions []int32
}

// A run is the bidders before end that have the same weight, and what each gets in a round before rounding up.
type run struct {
	end  int
	gain int64
	rest wide
}

// A remainder is that of so many shares.
type remainder struct {
	value wide
	count int64
}

// A round hands out a whole pool: rounded down, and then one each for the largest remainders. Of the shares whose
// remainder is the least of those, the ones before position cut get it.
type round struct {
	pool           int64
	weights, least wide
	cut            int32
}

// gainIn returns what a share wins in a division's rounds.
func gainIn(rounds []round, s *share, lack int64) (gain int64) {
	for i := 0; i < len(rounds) && gain < lack; i++ {
		r := &rounds[i]
		part, rest := portion(r.pool, s.weight, r.weights)
		if r.least.less(rest) || rest == r.least && int32(s.position) < r.cut {
			part++
		}
		gain += min(part, lack-gain)
	}
	return gain
}

// enter makes the bidders: the cohorts if there are any, or else each share that lacks something.
func (d *divider) enter(shares []*share, grouped cohorts) {
	if d.bidders = append(d.bidders[:0], grouped...); grouped != nil {
		return
	}
	for len(d.positions) < len(shares) {
		d.positions = append(d.positions, int32(len(d.positions)))
	}
	bidders, n := slices.Grow(d.bidders, len(shares))[:len(shares)], 0
	for i, s := range shares {
		if s.stake.lack > 0 {
			b := &bidders[n]
			b.weight, b.lack, b.members, n = s.weight, s.stake.lack, d.positions[i:i+1], n+1
		}
	}
	d.bidders = bidders[:n]
}

// divide appends the rounds among the bidders, whose weights add up to weights. Whoever gets more than it lacks
// returns the rest for another round.
func (d *divider) divide(rounds []round, pool int64, weights wide) []round {
	for pool > 0 && len(d.bidders) > 0 {
		r := d.plan(pool, weights)
		rounds, pool = append(rounds, r), 0
		bidders, parted, hungry, i := d.bidders, d.parted[:0], 0, 0
		for k := range d.runs {
			run := &d.runs[k]
			gain, tied := run.gain, run.rest == r.least
			if r.least.less(run.rest) {
				gain++
			}
			for ; i < run.end; i++ {
				b := &bidders[i]
				if b.lack -= gain; tied && b.members[0] < r.cut {
					up := before(b.members, r.cut)
					if rest := (cohort{b.weight, b.lack, b.members[up:]}); rest.lack <= 0 {
						pool, weights = rest.retire(pool, weights)
					} else if len(rest.members) > 0 {
						parted = append(parted, rest)
					}
					b.lack, b.members = b.lack-1, b.members[:up]
				}
				if b.lack <= 0 {
					pool, weights = b.retire(pool, weights)
					continue
				}
				if hungry < i {
					// Field by field, since Wasm makes a call of a copy with pointers.
					to := &bidders[hungry]
					to.weight, to.lack, to.members = b.weight, b.lack, b.members
				}
				hungry++
			}
		}
		d.bidders, d.parted = append(bidders[:hungry], parted...), parted
	}
	return rounds
}

// retire takes a bidder that lacks nothing out of the weights, and adds what it got too much to the pool.
func (c *cohort) retire(pool int64, weights wide) (int64, wide) {
	return pool - c.lack*int64(len(c.members)), weights.sub(multiple(c.weight, uint32(len(c.members))))
}

// plan works out the next round and its runs.
func (d *divider) plan(pool int64, weights wide) round {
	bidders, runs, remainders, left := d.bidders, d.runs[:0], d.remainders[:0], pool
	for end := 0; end < len(bidders); {
		weight, count := bidders[end].weight, int64(0)
		for ; end < len(bidders) && bidders[end].weight == weight; end++ {
			count += int64(len(bidders[end].members))
		}
		gain, rest := portion(pool, weight, weights)
		runs, remainders, left = append(runs, run{end, gain, rest}), append(remainders, remainder{rest, count}), left-gain*count
	}
	d.runs, d.remainders = runs, remainders
	if left == 0 {
		return round{pool: pool, weights: weights}
	}
	least, ties := largest(remainders, left)
	tied, start := d.tied[:0], 0
	for i := range runs {
		for ; runs[i].rest == least && start < runs[i].end; start++ {
			tied = append(tied, bidders[start].members)
		}
		start = runs[i].end
	}
	d.tied = tied
	return round{pool, weights, least, d.cut(tied, int(ties))}
}

// cut returns a position that has n of the lists' members before it. It halves the range of positions and drops
// what falls outside, which overwrites lists.
func (d *divider) cut(lists [][]int32, n int) int32 {
	low, high := lists[0][0], int32(0)
	for _, list := range lists {
		low, high = min(low, list[0]), max(high, list[len(list)-1]+1)
	}
	splits := slices.Grow(d.splits[:0], len(lists))[:len(lists)]
	for d.splits = splits; len(lists) > 1; {
		middle, count, kept := (low+high)/2, 0, 0
		for i, list := range lists {
			splits[i] = before(list, middle)
			count += splits[i]
		}
		if count == n {
			return middle
		}
		for i, list := range lists {
			if count > n {
				list = list[:splits[i]]
			} else {
				list = list[splits[i]:]
			}
			if len(list) > 0 {
				lists[kept], kept = list, kept+1
			}
		}
		if lists = lists[:kept]; count > n {
			high = middle
		} else {
			low, n = middle, n-count
		}
	}
	return lists[0][n-1] + 1
}

// largest returns the least of the n largest remainders, and how many of those n equal it. It reorders values.
func largest(values []remainder, n int64) (least wide, ties int64) {
	// Pivots are scattered, so that no ordinary run of weights makes this quadratic.
	for seed := uint32(1); ; {
		seed = seed*1664525 + 1013904223
		pivot := values[uint64(seed)*uint64(len(values))>>32].value
		above, below := 0, len(values)
		var larger, equal int64
		for i := 0; i < below; {
			switch r := values[i]; {
			case pivot.less(r.value):
				values[i], values[above] = values[above], r
				above, larger = above+1, larger+r.count
				i++
			case r.value == pivot:
				equal += r.count
				i++
			default:
				below--
				values[i], values[below] = values[below], r
			}
		}
		switch {
		case n <= larger:
			values = values[:above]
		case n <= larger+equal:
			return pivot, n - larger
		default:
			values, n = values[below:], n-larger-equal
		}
	}
}
