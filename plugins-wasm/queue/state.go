package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

// The state is its heading and then records. Each is the length of a team's name, the name, a size class, and for each band
// the runs that ended there, in 256ths. All numbers are varints. The whole cluster's records have no name.
const (
	stateHeading = "run times 1\n"
	stateScale   = 256
	maxState     = 256 << 10
)

// maxIdleTeams bounds the teams without workloads that are remembered.
const maxIdleTeams = 2048

// latestTeams returns the teams, with those that had workloads most recently first.
func (f *fair) latestTeams() []*team {
	return slices.SortedFunc(maps.Values(f.teams), func(a, b *team) int {
		return cmp.Or(cmp.Compare(min(b.jobs, 1), min(a.jobs, 1)), cmp.Compare(b.active, a.active), cmp.Compare(a.name, b.name))
	})
}

// forgetIdleTeams keeps a cluster whose namespaces come and go from filling the memory.
func (f *fair) forgetIdleTeams() {
	if len(f.teams) < f.keptTeams+maxIdleTeams {
		return
	}
	idle := slices.DeleteFunc(f.latestTeams(), func(t *team) bool { return t.jobs > 0 || t.delay > 0 && f.byName[t.name] != nil })
	for _, t := range idle[min(len(idle), maxIdleTeams):] {
		delete(f.teams, t.name)
	}
	f.keptTeams = len(f.teams)
}

// SaveState returns the run times that were learned, of as many teams as fit.
func (f *fair) SaveState() []byte {
	state := []byte(stateHeading)
	for class := range f.everyone {
		state = appendHistory(state, "", class, &f.everyone[class])
	}
	for _, t := range f.latestTeams() {
		fitted := len(state)
		for class, k := range t.kinds {
			if k != nil && t.name != "" {
				state = appendHistory(state, t.name, class, &k.history)
			}
		}
		if len(state) > maxState {
			return state[:fitted]
		}
	}
	return state
}

func appendHistory(state []byte, name string, class int, h *history) []byte {
	if h.ended == [bands]float32{} {
		return state
	}
	state = append(binary.AppendUvarint(state, uint64(len(name))), name...)
	state = binary.AppendUvarint(state, uint64(class))
	for _, runs := range h.ended {
		state = binary.AppendUvarint(state, uint64(math.Round(float64(runs)*stateScale)))
	}
	return state
}

type savedHistory struct {
	team  string
	class int
	ended [bands]float32
}

// LoadState ignores a state of another version or with any fault. Run times are then learned anew.
func (f *fair) LoadState(state []byte) {
	for _, saved := range decodeState(state) {
		if saved.team == "" {
			f.everyone[saved.class].ended = saved.ended
		} else {
			f.kind(f.team(saved.team), saved.class).ended = saved.ended
		}
	}
}

func decodeState(state []byte) (histories []savedHistory) {
	rest, ok := bytes.CutPrefix(state, []byte(stateHeading))
	number := func(most int) int {
		value, size := binary.Uvarint(rest)
		if size <= 0 || value > uint64(most) {
			ok = false
			return 0
		}
		rest = rest[size:]
		return int(value)
	}
	for ok = ok && len(state) <= maxState; ok && len(rest) > 0; {
		length := number(maxState)
		if length > len(rest) {
			return nil
		}
		saved := savedHistory{team: string(rest[:length])}
		rest = rest[length:]
		saved.class = number(sizeClasses - 1)
		for b := range saved.ended {
			saved.ended[b] = float32(number(int(memory+1)*stateScale)) / stateScale
		}
		histories = append(histories, saved)
	}
	if !ok {
		return nil
	}
	return histories
}
