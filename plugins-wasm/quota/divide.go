package main

import (
	"math/bits"
	"slices"
)

// A divider shares a pool out by weight. It keeps its buffers, since allocation is dear.
type divider struct {
	bidders   []cohort
	blockBits int
	// room holds the bids that last for one division.
	room       bids
	runs       []run
	remainders []remainder
	// tied lists the bidders whose remainder is a round's least. counts and marks serve to find the cut among them.
	tied   []int
	counts []int64
	marks  []uint64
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
func (d *divider) enter(shares []*share, grouped *cohorts) {
	d.room = d.room[:0]
	if grouped != nil {
		d.bidders, d.blockBits = append(d.bidders[:0], grouped.list...), grouped.blockBits
	} else {
		d.bidders, d.blockBits = resized(d.bidders, len(shares)), bits.Len(uint(len(shares)))
		room, n := d.take(len(shares)), 0
		for i, s := range shares {
			if lack := s.stake.lack; lack > 0 {
				b := &d.bidders[n]
				room[n].lack, room[n].position = lack, int32(i)
				b.weight, b.gain, b.bids, n = s.weight, 0, room[n:n+1], n+1
			}
		}
		d.bidders = d.bidders[:n]
	}
	d.counts, d.marks = resized(d.counts, len(shares)>>d.blockBits+1), resized(d.marks, 1<<d.blockBits/64+1)
}

// resized returns a buffer of length n, with any contents.
func resized[T any](buffer []T, n int) []T { return slices.Grow(buffer[:0], n)[:n] }

// take returns room for n bids.
func (d *divider) take(n int) bids {
	start := len(d.room)
	d.room = slices.Grow(d.room, n)[:start+n]
	return d.room[start:]
}

// divide appends the rounds among the bidders, whose weights add up to weights. Whoever gets more than it lacks
// returns the rest for another round.
func (d *divider) divide(rounds []round, pool int64, weights wide) []round {
	for d.retire(); pool > 0 && len(d.bidders) > 0; {
		r := d.plan(pool, weights)
		rounds = append(rounds, r)
		d.award(r)
		returned, retired := d.retire()
		pool, weights = returned, weights.sub(retired)
	}
	return rounds
}

// award adds a round's gains to the bidders. Members that are not rounded up with the rest become a new bidder.
func (d *divider) award(r round) {
	bidders, i := d.bidders, 0
	for k := range d.runs {
		run := &d.runs[k]
		gain := run.gain
		if r.least.less(run.rest) {
			gain++
		}
		for ; i < run.end; i++ {
			bidders[i].gain += gain
		}
	}
	for _, i := range d.tied {
		b := &d.bidders[i]
		switch first := b.bids[0].position; {
		case len(b.bids) > 1 && first>>d.blockBits == r.cut>>d.blockBits:
			up, others := b.bids.split(d.take(len(b.bids)), r.cut)
			b.gain, b.bids = b.gain+1, up
			d.bidders = append(d.bidders, cohort{b.weight, b.gain - 1, others})
		case first < r.cut:
			b.gain++
		}
	}
}

// retire drops the bids that are met and the bidders that have none left. It returns what those bids got too much,
// and their weights.
func (d *divider) retire() (returned int64, weights wide) {
	bidders, hungry := d.bidders, 0
	for i := range bidders {
		b := &bidders[i]
		list := b.bids
		if len(list) > 0 && list[0].lack <= b.gain {
			n := list.upTo(b.gain)
			returned += b.gain*int64(n) - (list[0].lack + list[n-1].sum - list[0].sum)
			weights, list = weights.plus(multiple(b.weight, uint32(n))), list[n:]
		}
		if len(list) > 0 {
			// Field by field, since Wasm makes a call of a copy with pointers.
			to := &bidders[hungry]
			to.weight, to.gain, to.bids, hungry = b.weight, b.gain, list, hungry+1
		}
	}
	d.bidders = bidders[:hungry]
	return returned, weights
}

// plan works out the next round and its runs.
func (d *divider) plan(pool int64, weights wide) round {
	bidders, runs, remainders, left := d.bidders, d.runs[:0], d.remainders[:0], pool
	for end := 0; end < len(bidders); {
		weight, count := bidders[end].weight, int64(0)
		for ; end < len(bidders) && bidders[end].weight == weight; end++ {
			count += int64(len(bidders[end].bids))
		}
		gain, rest := portion(pool, weight, weights)
		runs, remainders, left = append(runs, run{end, gain, rest}), append(remainders, remainder{rest, count}), left-gain*count
	}
	d.runs, d.remainders, d.tied = runs, remainders, d.tied[:0]
	if left == 0 {
		return round{pool: pool, weights: weights}
	}
	least, ties := largest(remainders, left)
	start := 0
	for i := range runs {
		for ; runs[i].rest == least && start < runs[i].end; start++ {
			d.tied = append(d.tied, start)
		}
		start = runs[i].end
	}
	return round{pool, weights, least, d.cut(ties)}
}

// cut returns the position after the first n members of the tied bidders. It finds the block, and then the member.
func (d *divider) cut(n int64) int32 {
	clear(d.counts)
	for _, i := range d.tied {
		list := d.bidders[i].bids
		d.counts[list[0].position>>d.blockBits] += int64(len(list))
	}
	block := int32(0)
	for ; n > d.counts[block]; block++ {
		n -= d.counts[block]
	}
	start, marks := block<<d.blockBits, d.marks
	clear(marks)
	for _, i := range d.tied {
		if list := d.bidders[i].bids; list[0].position>>d.blockBits == block {
			for k := range list {
				offset := uint32(list[k].position - start)
				marks[offset/64] |= 1 << (offset % 64)
			}
		}
	}
	for ; n > int64(bits.OnesCount64(marks[0])); marks, start = marks[1:], start+64 {
		n -= int64(bits.OnesCount64(marks[0]))
	}
	for ; n > 1; n-- {
		marks[0] &= marks[0] - 1
	}
	return start + int32(bits.TrailingZeros64(marks[0])) + 1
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
