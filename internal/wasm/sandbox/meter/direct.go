package meter

import "slices"

// A director writes a dispatcher's pieces with jumps that go straight to their targets.
type director struct {
	*dispatcher
	out buffer
	// open counts the enclosing labels. depths has the place among them of each piece that a jump can reach.
	open   int
	depths []int
	// entries has the numbers with which a call may enter at each piece. asks is set for the head of each loop that has such a piece.
	entries [][]span
	asks    []bool
}

// target returns the piece that the jump at the start of code goes to, or -1 if there is none. loop is the label of
// the dispatcher's loop there.
func (d *dispatcher) target(code []instruction, loop uint32) int {
	if len(code) < 3 || code[0].op != opI32Const || !code[1].is(opLocalSet, 0) || !code[2].is(opBr, loop) {
		return -1
	}
	number := uint32((&reader{data: code[0].code[1:]}).signed(32))
	return int(d.table[min(number, uint32(len(d.table)-1))])
}

// loopLabel is as seen from the top level of a piece.
func (d *dispatcher) loopLabel(piece int) uint32 { return uint32(len(d.pieces) - 1 - piece) }

// fallsThrough reports whether a piece may run on into the next.
func fallsThrough(code []instruction) bool {
	return len(code) == 0 || !slices.Contains([]byte{opBr, opReturn, opUnreachable}, code[len(code)-1].op)
}

// successors returns where each piece may go next, or nil if any leaves or reads the number in another way than Go's do.
func (d *dispatcher) successors() [][]int {
	next := make([][]int, len(d.pieces))
	for piece, code := range d.pieces {
		var depth uint32
		for i := 0; i < len(code); i++ {
			loop := depth + d.loopLabel(piece)
			switch in, to := code[i], d.target(code[i:], loop); {
			case to >= 0:
				next[piece], i = append(next[piece], to), i+2
			case in.opens():
				depth++
			case in.op == opEnd:
				depth--
			case in.op == opBrTable, (in.op == opBr || in.op == opBrIf) && in.index() >= depth && in.index() <= loop:
				return nil
			case in.is(opLocalGet, 0):
				// An indirect call keeps its function there for a moment.
				if i < 2 || !code[i-2].is(opLocalSet, 0) || code[i-1].op != opI32Const {
					return nil
				}
			}
		}
		if fallsThrough(code) && piece+1 < len(d.pieces) {
			next[piece] = append(next[piece], piece+1)
		}
	}
	return next
}

// direct appends what the loop does, or returns nil. It traps on a number with which Go never enters.
func (d *dispatcher) direct(out buffer) buffer {
	next := d.successors()
	if next == nil {
		return nil
	}
	w := director{dispatcher: d, out: out, depths: make([]int, len(next)), entries: d.entries(), asks: make([]bool, len(next))}
	starts := []int{int(d.table[0])}
	for piece, numbers := range w.entries {
		if numbers != nil {
			starts = append(starts, piece)
		}
	}
	regions := arrange(next, starts)
	if regions == nil {
		return nil
	}
	w.noteLoops(regions)
	w.regions(regions, starts[0], true)
	return w.out
}

func (w *director) enter(op byte, piece int) {
	w.out.put(op, emptyBlock)
	w.depths[piece] = w.open
	w.open++
}

func (w *director) leave() {
	w.out.put(opEnd)
	w.open--
}

// regions gives each but the first a block that ends where it starts.
func (w *director) regions(regions []region, head int, ask bool) {
	for _, r := range slices.Backward(regions[1:]) {
		w.enter(opBlock, r.piece)
	}
	if ask {
		w.ask(regions, head)
	}
	for i, r := range regions {
		if i > 0 {
			w.leave()
		}
		if r.body == nil {
			w.piece(r.piece)
			continue
		}
		w.enter(opLoop, r.piece)
		w.regions(r.body, r.piece, w.asks[r.piece])
		w.leave()
	}
}

func (w *director) branch(op byte, to int, depth uint32) {
	w.out.op(op, depth+uint32(w.open-1-w.depths[to]))
}

// jump is a branch from one piece to another.
func (w *director) jump(op byte, to int, depth uint32) {
	if w.asks[to] {
		w.out.put(opI32Const, 0, opLocalSet, 0)
	}
	w.branch(op, to, depth)
}

func (w *director) piece(piece int) {
	code := w.pieces[piece]
	var depth uint32
	for i := 0; i < len(code); i++ {
		in, loop := code[i], depth+w.loopLabel(piece)
		if to := w.target(code[i:], loop); to >= 0 {
			w.jump(opBr, to, depth)
			i += 2
			continue
		}
		switch {
		case in.op == opIf && in.code[1] == emptyBlock && w.target(code[i+1:], loop+1) >= 0 && code[i+4].op == opEnd:
			w.jump(opBrIf, w.target(code[i+1:], loop+1), depth)
			i += 4
			continue
		case in.opens():
			depth++
		case in.op == opEnd:
			depth--
		case (in.op == opBr || in.op == opBrIf) && in.index() > loop:
			w.out.op(in.op, in.index()-loop-1+depth+uint32(w.open))
			continue
		}
		w.out.put(in.code...)
	}
	switch {
	case !fallsThrough(code):
	case piece+1 < len(w.pieces):
		w.jump(opBr, piece+1, 0)
	default:
		w.out.put(opUnreachable)
	}
}
