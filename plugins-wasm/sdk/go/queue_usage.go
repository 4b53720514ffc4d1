package sdk

import (
	"cmp"
	"math"
	"slices"
)

// Lengths of time, in the queue role's unit.
const (
	Minute = 60
	Hour   = 60 * Minute
	Day    = 24 * Hour
)

// keptDays is how many days of a team's usage are kept.
const keptDays = 400

// usage carries a team's daily figures on to the present.
type usage struct {
	// told is when the days were sent. The team has used cardSeconds from then to since, and held gpuMilli from then on.
	told, since int64
	cardSeconds float64
	gpuMilli    int64
	// older is the sum of all days but the last, as it had decayed by olderAt with olderHalfLife. That is 0 if it is not known.
	older                  float64
	olderAt, olderHalfLife int64
}

// RecentUsage returns the card-seconds that a team's own workloads have held up to Now. What was used halfLife seconds
// ago counts half.
func (q *Queue) RecentUsage(team *Team, halfLife int64) float64 {
	entry := q.teams[team.Name]
	if entry == nil || halfLife <= 0 {
		return 0
	}
	u, days := &entry.usage, entry.record.Usage
	// spread is what is left at a time of an amount that was used evenly over a span.
	spread := func(amount float64, from, to, at int64) float64 {
		if amount == 0 {
			return 0
		}
		rate := math.Ln2 / float64(halfLife)
		if span := rate * float64(to-from); span > 0 {
			amount *= -math.Expm1(-span) / span
		}
		return amount * math.Exp(-rate*float64(max(at-to, 0)))
	}
	total := spread(u.cardSeconds, u.told, u.since, q.Now) + spread(u.heldUntil(q.Now), u.since, q.Now, q.Now)
	if len(days) == 0 {
		return total
	}
	last := days[len(days)-1]
	if u.olderHalfLife != halfLife {
		u.older, u.olderAt, u.olderHalfLife = 0, last.Start, halfLife
		for _, day := range days[:len(days)-1] {
			u.older += spread(day.CardSeconds, day.Start, day.Start+Day, u.olderAt)
		}
	}
	return total + spread(u.older, u.olderAt, u.olderAt, q.Now) + spread(last.CardSeconds, last.Start, min(last.Start+Day, u.told), q.Now)
}

// Holding returns the thousandths of a card that a team's own running workloads hold.
func (q *Queue) Holding(team *Team) int64 {
	if entry := q.teams[team.Name]; entry != nil {
		return entry.usage.gpuMilli
	}
	return 0
}

func (u *usage) heldUntil(now int64) float64 {
	return float64(u.gpuMilli) / 1000 * float64(max(now-u.since, 0))
}

func (u *usage) hold(gpuMilli, now int64) {
	u.cardSeconds += u.heldUntil(now)
	u.gpuMilli, u.since = u.gpuMilli+gpuMilli, now
}

// merge returns the known days with those that were sent, oldest first.
func (u *usage) merge(known, sent []*UsageDay, now int64) []*UsageDay {
	u.told, u.since, u.cardSeconds = now, now, 0
	for _, day := range sent {
		i, found := slices.BinarySearchFunc(known, day.Start, func(d *UsageDay, start int64) int { return cmp.Compare(d.Start, start) })
		if !found || i < len(known)-1 && known[i].CardSeconds != day.CardSeconds {
			u.olderHalfLife = 0
		}
		if found {
			known[i] = day
		} else {
			known = slices.Insert(known, i, day)
		}
	}
	return known[max(len(known)-keptDays, 0):]
}
