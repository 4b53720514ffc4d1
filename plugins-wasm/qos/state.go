package main

import (
	"slices"
	"strconv"
	"strings"
)

const stateVersion = "1"

// state is what one cycle leaves for the next.
type state struct {
	// lastTrigger is in milliseconds since 1970.
	lastTrigger int64
	// paused is set if the cycle evicted nobody because a pod had just vanished.
	paused   bool
	counters map[string]counters
}

// counters holds the lengths of a rule's runs of high and of low samples.
type counters struct {
	high map[target]uint32
	low  uint32
}

// encode writes a heading and a line for each run, with tabs between the fields. The lines are sorted, so that
// equal states are equal bytes.
func (s state) encode() []byte {
	var runs []string
	add := func(rule, kind string, t target, length uint32) {
		runs = append(runs, strings.Join([]string{rule, kind, t.cardID, t.podUID, strconv.FormatUint(uint64(length), 10)}, "\t"))
	}
	for rule, c := range s.counters {
		if c.low > 0 {
			add(rule, "low", target{}, c.low)
		}
		for t, length := range c.high {
			add(rule, "high", t, length)
		}
	}
	slices.Sort(runs)
	heading := stateVersion + "\t" + strconv.FormatInt(s.lastTrigger, 10) + "\t" + strconv.FormatBool(s.paused)
	return []byte(strings.Join(slices.Insert(runs, 0, heading), "\n"))
}

// decodeState returns the zero state for text of another version. A run that cannot be read starts again.
func decodeState(text []byte) (s state, known bool) {
	heading, runs, _ := strings.Cut(string(text), "\n")
	fields := strings.Split(heading, "\t")
	if len(fields) != 3 || fields[0] != stateVersion {
		return state{}, false
	}
	lastTrigger, err := strconv.ParseInt(fields[1], 10, 64)
	if err != nil || lastTrigger < 0 {
		return state{}, false
	}
	s = state{lastTrigger: lastTrigger, paused: fields[2] == "true", counters: map[string]counters{}}
	for run := range strings.SplitSeq(runs, "\n") {
		if fields = strings.Split(run, "\t"); len(fields) != 5 {
			continue
		}
		length, err := strconv.ParseUint(fields[4], 10, 32)
		if err != nil {
			continue
		}
		c := s.counters[fields[0]]
		if fields[1] == "low" {
			c.low = uint32(length)
		} else if t := (target{fields[2], fields[3]}); c.high == nil {
			c.high = map[target]uint32{t: uint32(length)}
		} else {
			c.high[t] = uint32(length)
		}
		s.counters[fields[0]] = c
	}
	return s, true
}
