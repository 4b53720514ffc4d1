package meter

import "fmt"

const (
	// maxRun is the most instructions that any path through a function runs on one unit of fuel.
	maxRun = 128
	// Bulk instructions pay one unit for every 1<<shift bytes or table entries.
	memoryShift = 5
	tableShift  = 2
)

// A label is an open block. Its runs are counts of instructions since fuel was last paid.
type label struct {
	loop     bool
	entryRun int // on entering the block
	exitRun  int // the longest on any branch to the block's end
}

func (p *pass) codeSection() {
	var body buffer
	index := p.imported
	p.vector("function bodies", maxEntries, 0, func() {
		code := p.name()
		if len(code) > maxFunctionBytes {
			p.fail("function %d has %d bytes, but the limit is %d", index, len(code), maxFunctionBytes)
		}
		if p.err != nil {
			return
		}
		rest, section := p.data, p.out
		p.data, p.out = code, body[:0]
		p.locals()
		p.body()
		if p.err != nil {
			p.err = fmt.Errorf("function %d: %w", index, p.err)
			return
		}
		body, p.data, p.out = p.out, rest, section
		p.out.sized(body)
		index++
	})
}

func (p *pass) locals() {
	var total uint64
	p.vector("groups of locals", maxLocals, 0, func() {
		total += uint64(p.copyU32())
		p.valueType()
	})
	p.localTotal += total
	if total > maxLocals || p.localTotal > maxModuleLocals {
		p.fail("it has %d locals, but the limit is %d, and %d in all functions", total, maxLocals, maxModuleLocals)
	}
}

// body copies a function's instructions. Fuel is paid on entry, at each loop head, and wherever the longest
// path since the last payment reaches maxRun, which a forward branch therefore cannot dodge.
func (p *pass) body() {
	labels := []label{{}}
	run := 0
	branch := func() {
		target := &labels[len(labels)-1-int(p.copyIndex("label", len(labels)))]
		if !target.loop {
			target.exitRun = max(target.exitRun, run)
		}
	}
	p.pay()
	for len(labels) > 0 && p.err == nil {
		if run >= maxRun {
			p.pay()
			run = 0
		}
		run++
		op := p.byte()
		if op == opMisc {
			p.misc()
			continue
		}
		p.out.put(op)
		top := &labels[len(labels)-1]
		switch op {
		case opBlock:
			p.blockType()
			labels = append(labels, label{})
		case opIf:
			p.blockType()
			labels = append(labels, label{entryRun: run, exitRun: run})
		case opLoop:
			p.blockType()
			labels = append(labels, label{loop: true})
			p.pay()
			run = 0
		case opElse:
			top.exitRun, run = max(top.exitRun, run), top.entryRun
		case opEnd:
			run = max(run, top.exitRun)
			labels = labels[:len(labels)-1]
		case opBrIf:
			branch()
		case opBrTable:
			p.vector("branch targets", maxFunctionBytes, 0, branch)
			fallthrough
		case opBr:
			branch()
			run = 0
		case opReturn, opUnreachable:
			run = 0
		default:
			p.immediates(op)
		}
		if len(labels) > maxNesting {
			p.fail("blocks nest deeper than %d", maxNesting)
		}
	}
	if p.more() {
		p.fail("instructions follow its end")
	}
}

func (p *pass) copyIndex(what string, size int) uint32 {
	i := p.index(what, uint32(size))
	p.out.u32(i)
	return i
}

// pay emits: counter -= 1, and refuel if that overdraws it.
func (p *pass) pay() {
	p.out.op(opGlobalGet, p.globals)
	p.out.put(opI64Const, 1)
	p.subtract()
}

// payByLength emits a payment in proportion to the i32 on top of the stack, and leaves that in place.
func (p *pass) payByLength(shift byte) {
	scratch := p.globals + 1
	p.out.op(opGlobalSet, scratch)
	p.out.op(opGlobalGet, p.globals)
	p.out.op(opGlobalGet, scratch)
	p.out.put(opI64ExtendU, opI64Const, shift, opI64ShrU)
	p.subtract()
	p.out.op(opGlobalGet, scratch)
}

func (p *pass) subtract() {
	counter, refuel := p.globals, p.imported
	p.out.put(opI64Sub)
	p.out.op(opGlobalSet, counter)
	p.out.op(opGlobalGet, counter)
	p.out.put(opI64Const, 0, opI64LtS, opIf, emptyBlock)
	p.out.op(opGlobalGet, counter)
	p.out.op(opCall, refuel)
	p.out.op(opGlobalSet, counter)
	p.out.put(opEnd)
}
