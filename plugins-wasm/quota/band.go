package main

// A band is a range of divisions that are nearly the same, and bounds what a share wins in any of them.
type band struct {
	// low and high are levels.
	low, high float64
	// reach is how far they are from the middle, as a fraction of it.
	reach float64
	// rounds is the most that a division has. Each rounds a share's gain by less than one.
	rounds int
}

// level returns what a division would give for each unit of weight if it did not round.
func level(rounds []round) (sum float64) {
	for i := range rounds {
		r := &rounds[i]
		sum += float64(r.pool) / (float64(r.weights.high)*(1<<64) + float64(r.weights.low))
	}
	return sum
}

// bandAround leaves room for two more rounds, since the last ones hand out little, and come and go.
func bandAround(rounds []round, reach float64) band {
	middle := level(rounds)
	return band{low: middle * (1 - reach), high: middle * (1 + reach), reach: reach, rounds: len(rounds) + 2}
}

func (b *band) covers(rounds []round) bool {
	at := level(rounds)
	return b.low <= at && at <= b.high && len(rounds) <= b.rounds
}

// gains returns bounds on what a share wins.
func (b *band) gains(weight, lack int64) (least, most int64) {
	// This is far more than floating point can be off by.
	const margin = 1e-9
	capped := func(gain float64) int64 {
		if gain >= float64(lack) {
			return lack
		}
		return int64(max(gain, 0))
	}
	return capped(float64(weight)*b.low*(1-margin) - float64(b.rounds)), capped(float64(weight)*b.high*(1+margin) + float64(b.rounds))
}
