package meter

import "slices"

// maxLoopDepth bounds the work of arranging a function.
const maxLoopDepth = 16

// A region is one piece, or a loop that is entered only at that piece.
type region struct {
	piece int
	// body is nil unless it is a loop.
	body []region
}

// arrange orders the pieces that can be reached from the starts, so that every jump goes forward to the start of a
// region or back to the start of a loop around it. It returns nil if some loop has two ways in.
func arrange(next [][]int, starts []int) []region {
	a := arranger{next: next, owner: make([]int, len(next)), number: make([]int, len(next))}
	regions, _ := a.arrange(starts, 0, 0)
	return regions
}

type arranger struct {
	next [][]int
	// owner is the id of the innermost loop that a piece is known to be in.
	owner []int
	loops int
	// number and stack are those of Tarjan's search for strongly connected components.
	number, stack []int
}

// arrange handles the body of one loop, leaving out the jumps back to its head. Loop 0 is the function, and only it has
// more starts than the head.
func (a *arranger) arrange(starts []int, loop, depth int) (regions []region, ok bool) {
	head := starts[0]
	follows := func(to int) bool { return a.owner[to] == loop && (to != head || loop == 0) }
	var components [][]int
	for _, start := range starts {
		if a.number[start] == 0 {
			a.search(start, follows, &components)
		}
	}
	slices.Reverse(components)
	entered := map[int]bool{head: true}
	for _, members := range components {
		first := members[0]
		if slices.ContainsFunc(members[1:], func(piece int) bool { return entered[piece] }) {
			return nil, false
		}
		for _, piece := range members {
			for _, to := range a.next[piece] {
				entered[to] = true
			}
		}
		r := region{piece: first}
		if len(members) > 1 || follows(first) && slices.Contains(a.next[first], first) {
			if a.loops++; depth == maxLoopDepth {
				return nil, false
			}
			for _, piece := range members {
				a.owner[piece], a.number[piece] = a.loops, 0
			}
			if r.body, ok = a.arrange([]int{first}, a.loops, depth+1); !ok {
				return nil, false
			}
		}
		regions = append(regions, r)
	}
	return regions, true
}

// search appends each component after all that it leads to, with the member that was reached first in front.
func (a *arranger) search(piece int, follows func(to int) bool, components *[][]int) (lowest int) {
	const done = 1 << 30
	a.stack = append(a.stack, piece)
	own := len(a.stack)
	a.number[piece], lowest = own, own
	for _, to := range a.next[piece] {
		switch {
		case !follows(to):
		case a.number[to] == 0:
			lowest = min(lowest, a.search(to, follows, components))
		default:
			lowest = min(lowest, a.number[to])
		}
	}
	if lowest == own {
		members := slices.Clone(a.stack[own-1:])
		for _, member := range members {
			a.number[member] = done
		}
		a.stack, *components = a.stack[:own-1], append(*components, members)
	}
	return lowest
}
