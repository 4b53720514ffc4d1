package meter

import "math"

const (
	typeI64       = 0x7e
	typeI32       = 0x7f
	typeV128      = 0x7b
	typeFuncref   = 0x70
	typeExternref = 0x6f
	typeFunction  = 0x60
)

// vector copies a vector whose length grows by extra, and returns its original length.
func (p *pass) vector(what string, limit, extra uint32, entry func()) uint32 {
	n := p.count(what, limit)
	p.out.u32(n + extra)
	for i := uint32(0); i < n && p.err == nil; i++ {
		entry()
	}
	return n
}

func (p *pass) copyU32() uint32 {
	v := p.u32()
	p.out.u32(v)
	return v
}

func (p *pass) copyByte() byte {
	b := p.byte()
	p.out.put(b)
	return b
}

func (p *pass) copyName() string {
	name := p.name()
	p.out.sized(name)
	return string(name)
}

func isValueType(t byte) bool {
	return t >= typeV128 && t <= typeI32 || t == typeFuncref || t == typeExternref
}

func (p *pass) valueType() {
	if t := p.copyByte(); !isValueType(t) {
		p.fail("value type %#x is not part of WebAssembly 2.0", t)
	}
}

func (p *pass) referenceType() {
	if t := p.copyByte(); t != typeFuncref && t != typeExternref {
		p.fail("reference type %#x is not part of WebAssembly 2.0", t)
	}
}

func (p *pass) typeIndex() { p.out.u32(p.index("type", p.types)) }

func (p *pass) global() { p.out.u32(p.index("global", p.globals)) }

// function copies a function index. Refuel is the last import, so the module's own functions move up by one.
func (p *pass) function() {
	i := p.index("function", p.functions)
	if i >= p.imported {
		i++
	}
	p.out.u32(i)
}

func (p *pass) typeSection() {
	p.types = p.vector("types", maxEntries, 1, func() {
		if form := p.copyByte(); form != typeFunction {
			p.fail("type form %#x is not part of WebAssembly 2.0", form)
		}
		p.vector("parameters", maxValues, 0, p.valueType)
		p.vector("results", maxValues, 0, p.valueType)
	})
	p.out.put(typeFunction, 1, typeI64, 1, typeI64)
}

func (p *pass) importSection() {
	p.vector("imports", maxEntries, 1, func() {
		if module := p.copyName(); module == ImportModule {
			p.fail("the module name %q is reserved", module)
		}
		name := p.copyName()
		if kind := p.copyByte(); kind != kindFunction {
			p.fail("%.64q is not a function, and only functions can be imported", name)
		}
		p.typeIndex()
		p.imported++
	})
	p.functions = p.imported
	p.out.sized([]byte(ImportModule))
	p.out.sized([]byte(ImportRefuel))
	p.out.op(kindFunction, p.types)
}

func (p *pass) functionSection() {
	p.functions += p.vector("functions", maxEntries, 0, p.typeIndex)
}

// limits copies the size of a table or memory, lowering its maximum to the ceiling.
func (p *pass) limits(what, unit string, ceiling, largest uint32) {
	flags, minimum, maximum := p.byte(), p.u32(), ceiling
	switch flags {
	case 0:
	case 1:
		if maximum = p.u32(); maximum > largest {
			p.fail("a %s may grow to %d %s, which no module can have", what, maximum, unit)
		}
		maximum = min(maximum, ceiling)
	default:
		p.fail("a shared or 64-bit %s is not part of WebAssembly 2.0", what)
	}
	if minimum > ceiling {
		p.fail("a %s starts with %d %s, but the limit is %d", what, minimum, unit, ceiling)
	}
	p.out.op(1, minimum)
	p.out.u32(maximum)
}

func (p *pass) tableSection() {
	p.vector("tables", maxTables, 0, func() {
		p.referenceType()
		p.limits("table", "entries", maxTableSize, math.MaxUint32)
	})
}

func (p *pass) memorySection() {
	p.vector("memories", 1, 0, func() { p.limits("memory", "pages of 64 KiB", p.maxPages, 1<<16) })
}

// globalSection appends the counter and, after it, a scratch value.
func (p *pass) globalSection() {
	p.globals = p.vector("globals", maxEntries, 2, func() {
		p.valueType()
		p.copyByte()
		p.constant()
	})
	p.out.put(typeI64, 1, opI64Const, 0, opEnd, typeI32, 1, opI32Const, 0, opEnd)
}

func (p *pass) exportSection() {
	p.vector("exports", maxEntries, 1, func() {
		if name := p.copyName(); name == CounterExport {
			p.fail("the export name %q is reserved", name)
		}
		switch kind := p.copyByte(); kind {
		case kindFunction:
			p.function()
		case kindGlobal:
			p.global()
		case kindTable, kindMemory:
			p.copyU32()
		default:
			p.fail("export kind %d is not part of WebAssembly 2.0", kind)
		}
	})
	p.out.sized([]byte(CounterExport))
	p.out.op(kindGlobal, p.globals)
}

func (p *pass) elementSection() {
	const inactive, explicit, expressions = 1, 2, 4
	p.vector("element segments", maxEntries, 0, func() {
		flags := p.copyU32()
		if flags > inactive|explicit|expressions {
			p.fail("element segment kind %d is unknown", flags)
		}
		if flags&inactive == 0 {
			if flags&explicit != 0 {
				p.copyU32()
			}
			p.constant()
		}
		kind, element := func() { p.copyByte() }, p.function
		if flags&expressions != 0 {
			kind, element = p.referenceType, p.constant
		}
		if flags&(inactive|explicit) != 0 {
			kind()
		}
		p.elementTotal += uint64(p.vector("elements", maxElements, 0, element))
		if p.elementTotal > maxElements {
			p.fail("it has more than %d elements", maxElements)
		}
	})
}

func (p *pass) dataCountSection() { p.copyU32() }

func (p *pass) dataSection() {
	const active, passive, activeInMemory = 0, 1, 2
	p.vector("data segments", maxEntries, 0, func() {
		switch flags := p.copyU32(); flags {
		case activeInMemory:
			p.copyU32()
			p.constant()
		case active:
			p.constant()
		case passive:
		default:
			p.fail("data segment kind %d is unknown", flags)
		}
		p.out.sized(p.name())
	})
}

// constant copies a constant expression: one instruction and its end.
func (p *pass) constant() {
	op := p.copyByte()
	switch op {
	case opI32Const, opI64Const, opF32Const, opF64Const, opRefNull, opRefFunc, opVector:
		p.immediates(op)
	default:
		p.fail("instruction %#x is not allowed in a constant", op)
	}
	if p.copyByte() != opEnd {
		p.fail("a constant has more than one instruction")
	}
}
