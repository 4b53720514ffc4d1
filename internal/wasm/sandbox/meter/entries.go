package meter

import (
	"math"
	"slices"
)

// A span is a range of numbers that lead to one piece.
type span struct{ first, last uint32 }

// entries returns the numbers of each piece at which Go may enter the function. Those are the first piece, each that a call
// returns to, and each that is only a call, since a recovered panic goes on at the one that runs deferred functions.
func (d *dispatcher) entries() [][]span {
	entered := make([]bool, len(d.pieces))
	for piece, code := range d.pieces {
		returnedTo := piece > 0 && d.endsInCall(piece-1) && (len(code) == 0 || code[0].op != opUnreachable)
		entered[piece] = piece == int(d.table[0]) || returnedTo || d.endsInCall(piece) && !slices.ContainsFunc(code, instruction.readsValue)
	}
	entries := make([][]span, len(d.pieces))
	for i, piece := range d.table {
		s := span{uint32(i), uint32(i)}
		if i == len(d.table)-1 {
			s.last = math.MaxUint32
		}
		switch spans := entries[piece]; {
		case !entered[piece]:
		case i > 0 && d.table[i-1] == piece:
			spans[len(spans)-1].last = s.last
		default:
			entries[piece] = append(spans, s)
		}
	}
	return entries
}

// endsInCall reports whether a piece ends by leaving the function if its callee was stopped.
func (d *dispatcher) endsInCall(piece int) bool {
	code := d.pieces[piece]
	return len(code) > 0 && code[len(code)-1].is(opBrIf, d.loopLabel(piece)+1)
}

// readsValue is true for a read of any local but the number and the stack pointer. The others are lost when a function is stopped.
func (i instruction) readsValue() bool { return i.op == opLocalGet && i.index() > 1 }

// spansIn appends the numbers that lead into a region.
func (w *director) spansIn(spans []span, r region) []span {
	if r.body == nil {
		return append(spans, w.entries[r.piece]...)
	}
	for _, inner := range r.body {
		spans = w.spansIn(spans, inner)
	}
	return spans
}

// noteLoops finds those that can be entered past their heads.
func (w *director) noteLoops(regions []region) {
	for _, r := range regions {
		if r.body != nil {
			w.asks[r.piece] = len(w.spansIn(nil, r)) > len(w.entries[r.piece])
			w.noteLoops(r.body)
		}
	}
}

// ask jumps to the region that the number leads into, or for 0 to the head. A loop among them then asks again.
func (w *director) ask(regions []region, head int) {
	first := regions[0].piece
	loop := w.depths[first]
	w.enter(opBlock, first)
	w.out.put(opLocalGet, 0, opI32Eqz)
	w.branch(opBrIf, head, 0)
	for _, r := range regions {
		for _, s := range w.spansIn(nil, r) {
			w.out.put(opLocalGet, 0, opI32Const)
			w.out.signed(int64(s.first))
			if s.last == s.first {
				w.out.put(opI32Eq)
			} else {
				w.out.put(opI32Sub, opI32Const)
				w.out.signed(int64(int32(s.last - s.first)))
				w.out.put(opI32LeU)
			}
			w.branch(opBrIf, r.piece, 0)
		}
	}
	w.out.put(opUnreachable)
	w.leave()
	w.depths[first] = loop
}
