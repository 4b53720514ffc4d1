package usage

import (
	"slices"
	"time"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

// An instant is in milliseconds since 1970.
type instant int64

type day = usagerecord.Day

// cardTime is in thousandths of a card times milliseconds. It is whole, so that a sum does not depend on its order.
type cardTime int64

const dayLength = instant(24 * time.Hour / time.Millisecond)

func instantOf(t time.Time) instant { return instant(t.UnixMilli()) }
func (i instant) time() time.Time   { return time.UnixMilli(int64(i)).UTC() }
func (i instant) day() day          { return day(i / dayLength) }
func startOf(d day) instant         { return instant(d) * dayLength }
func (c cardTime) seconds() float64 { return float64(c) / 1e6 }

type bucket struct {
	day  day
	held cardTime
}

// A tally sums card time by day.
type tally struct {
	// milli is held now, and has been counted until then.
	milli int64
	until instant
	// days are in order, and go back for HistoryDays.
	days []bucket
	// seconds is all that change has counted.
	seconds float64
}

// change counts up to now, and then adds to what is held.
func (t *tally) change(now instant, milli int64) {
	if now > t.until { // A clock that is set back must not count a time twice.
		t.seconds += (cardTime(t.milli) * cardTime(now-t.until)).seconds()
		t.addSpan(t.until, now, t.milli)
		t.until = now
	}
	t.milli += milli
	for len(t.days) > 0 && t.days[0].day < now.day()-HistoryDays {
		t.days = t.days[1:]
	}
}

func (t *tally) addSpan(from, to instant, milli int64) {
	for milli > 0 && from < to {
		end := min(to, startOf(from.day()+1))
		t.add(from.day(), cardTime(milli)*cardTime(end-from))
		from = end
	}
}

func (t *tally) add(d day, held cardTime) {
	i, found := slices.BinarySearchFunc(t.days, d, byDay)
	if !found {
		t.days = slices.Insert(t.days, i, bucket{day: d})
	}
	t.days[i].held += held
}
