package meter

// Go's compiler can stop a function at any call and resume it later. So it lays a function out as numbered pieces
// behind one br_table, and every jump stores a number and goes round through that table:
//
//	loop  block … block  local.get 0  br_table …  end  piece 0  end  piece 1  …  end  piece n  end  unreachable
//
// This file recognises that form.

// An instruction is one of a function's, as it was spelt.
type instruction struct {
	op   byte
	code []byte
}

// index returns the first immediate of an instruction whose immediate is unsigned.
func (i instruction) index() uint32 { return (&reader{data: i.code[1:]}).u32() }

func (i instruction) is(op byte, index uint32) bool { return i.op == op && i.index() == index }

func (i instruction) opens() bool { return i.op == opBlock || i.op == opLoop || i.op == opIf }

// A dispatcher is a function of that form. Local 0 holds the number of the piece to run next.
type dispatcher struct {
	// before leads up to the loop, and after follows it.
	before, after []instruction
	// pieces holds each one's instructions, and table has the piece for each number, the last for all that are larger.
	pieces [][]instruction
	table  []uint32
}

// decode appends a function's instructions.
func (p *pass) decode(list []instruction) []instruction {
	for p.more() {
		start := p.data
		p.out = p.out[:0]
		switch op := p.byte(); op {
		case opBlock, opLoop, opIf:
			p.blockType()
		case opBrTable:
			p.vector("branch targets", maxFunctionBytes, 0, func() { p.u32() })
			p.u32()
		case opBr, opBrIf:
			p.u32()
		case opMisc:
			p.misc()
		case opElse, opEnd, opReturn, opUnreachable:
		default:
			p.immediates(op)
		}
		list = append(list, instruction{start[0], start[:len(start)-len(p.data)]})
	}
	return list
}

// dispatcherOf returns nil unless the function has the form.
func dispatcherOf(code []instruction) *dispatcher {
	at := 0
	skip := func(op byte) bool {
		if at == len(code) || code[at].op != op || code[at].opens() && code[at].code[1] != emptyBlock {
			return false
		}
		at++
		return true
	}
	// It caches the stack pointer, and has a block to leave by if it has a call.
	if !skip(opGlobalGet) || !skip(opLocalSet) || code[1].index() == 0 {
		return nil
	}
	skip(opBlock)
	d, pieces := &dispatcher{before: code[:at]}, 0
	if !skip(opLoop) {
		return nil
	}
	for skip(opBlock) {
		pieces++
	}
	if pieces > maxNesting || !skip(opLocalGet) || !skip(opBrTable) || !skip(opEnd) || code[at-3].index() != 0 {
		return nil
	}
	labels := reader{data: code[at-2].code[1:]}
	for range labels.u32() + 1 {
		d.table = append(d.table, labels.index("label", uint32(pieces)))
	}
	for i, depth := at, 0; i < len(code) && len(d.pieces) < pieces; i++ {
		switch {
		case code[i].opens():
			depth++
		case code[i].op == opEnd && depth > 0:
			depth--
		case code[i].op == opEnd:
			d.pieces, at = append(d.pieces, code[at:i]), i+1
		}
	}
	if d.after = code[at:]; labels.err != nil || len(d.pieces) < pieces || !skip(opUnreachable) {
		return nil
	}
	return d
}
