package grant

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const maxUnits = 4096

// Units are the numbers of some of a card's compute units, in order.
type Units []int

// String returns ranges such as "0-44,60", which is also how ROCm reads them.
func (u Units) String() string {
	var ranges []string
	for i := 0; i < len(u); i++ {
		first := u[i]
		for i+1 < len(u) && u[i+1] == u[i]+1 {
			i++
		}
		if text := strconv.Itoa(first); u[i] == first {
			ranges = append(ranges, text)
		} else {
			ranges = append(ranges, text+"-"+strconv.Itoa(u[i]))
		}
	}
	return strings.Join(ranges, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (u Units) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Units) UnmarshalText(text []byte) error {
	*u = nil
	for item := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || last < first || last >= maxUnits || len(*u) > 0 && first <= (*u)[len(*u)-1] {
			return fmt.Errorf("compute units %.40q are not rising ranges below %d", text, maxUnits)
		}
		for unit := first; unit <= last; unit++ {
			*u = append(*u, unit)
		}
	}
	return nil
}

// PickUnits chooses count of a card's total units for a grant, in aligned groups of that size, and none that
// another running container has or that is reserved. Those of its pod's earlier init containers come first, since
// the scheduler charges the pod for only the larger of the two.
func (held Grants) PickUnits(g *Grant, cardID string, count, total, group int, reserved Units) (Units, error) {
	taken, own := map[int]bool{}, map[int]bool{}
	for _, unit := range reserved {
		taken[unit] = true
	}
	for _, other := range held {
		for _, unit := range other.On(cardID).Units {
			if other.PodUID == g.PodUID && other.Transient {
				own[unit] = true
			} else {
				taken[unit] = true
			}
		}
	}
	var units Units
	for _, reuse := range []bool{true, false} {
		for first := 0; first+group <= total && len(units) < count; first += group {
			var next Units
			for unit := first; unit < first+group && !taken[unit]; unit++ {
				next = append(next, unit)
			}
			if len(next) == group && own[first] == reuse {
				units = append(units, next...)
			}
		}
	}
	if len(units) < count {
		return nil, fmt.Errorf("card %s has %d compute units free, not %d", cardID, len(units), count)
	}
	slices.Sort(units)
	return units, nil
}
