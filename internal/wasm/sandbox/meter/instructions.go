package meter

const (
	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opSelectTyped  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28
	opLastAccess   = 0x3e
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI32Eqz       = 0x45
	opI32Eq        = 0x46
	opI32LeU       = 0x4d
	opI64LtS       = 0x53
	opI32Sub       = 0x6b
	opI64Sub       = 0x7d
	opI64ShrU      = 0x88
	opI64ExtendU   = 0xad
	opLastNumeric  = 0xc4
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opMisc         = 0xfc
	opVector       = 0xfd

	emptyBlock = 0x40
)

// immediates copies what follows an opcode that does not steer control.
func (p *pass) immediates(op byte) {
	switch op {
	case opNop, opDrop, opSelect, opRefIsNull:
	case opCall, opRefFunc:
		p.function()
	case opCallIndirect:
		p.typeIndex()
		p.copyU32()
	case opSelectTyped:
		if p.vector("select types", 1, 0, p.valueType) != 1 {
			p.fail("select names no type")
		}
	case opLocalGet, opLocalSet, opLocalTee, opTableGet, opTableSet:
		p.copyU32()
	case opGlobalGet, opGlobalSet:
		p.global()
	case opMemorySize, opMemoryGrow:
		p.copyIndex("memory", 1)
	case opI32Const:
		p.out.signed(p.signed(32))
	case opI64Const:
		p.out.signed(p.signed(64))
	case opF32Const:
		p.out.put(p.bytes(4)...)
	case opF64Const:
		p.out.put(p.bytes(8)...)
	case opRefNull:
		p.referenceType()
	case opVector:
		p.vectorInstruction()
	default:
		if op >= opFirstAccess && op <= opLastAccess {
			p.address()
		} else if op < opFirstNumeric || op > opLastNumeric {
			p.fail("instruction %#x is not part of WebAssembly 2.0", op)
		}
	}
}

func (p *pass) address() {
	p.copyIndex("alignment", 5)
	p.copyU32()
}

// blockType copies a type index, or the negative number that stands for one value type or none.
func (p *pass) blockType() {
	t := p.signed(33)
	short := byte(t) & 0x7f
	if t >= int64(p.types) || t < -64 || t < 0 && short != emptyBlock && !isValueType(short) {
		p.fail("block type %d does not exist", t)
	}
	p.out.signed(t)
}

// miscInstructions describes the instructions after the 0xfc prefix, by number.
var miscInstructions = [...]struct {
	indices, memories int
	shift             byte // how the length operand is paid for; 0 if there is none
}{
	// 0 to 7 are the saturating truncations.
	8:  {indices: 1, memories: 1, shift: memoryShift}, // memory.init
	9:  {indices: 1},                                  // data.drop
	10: {memories: 2, shift: memoryShift},             // memory.copy
	11: {memories: 1, shift: memoryShift},             // memory.fill
	12: {indices: 2, shift: tableShift},               // table.init
	13: {indices: 1},                                  // elem.drop
	14: {indices: 2, shift: tableShift},               // table.copy
	15: {indices: 1},                                  // table.grow, which maxTableSize bounds
	16: {indices: 1},                                  // table.size
	17: {indices: 1, shift: tableShift},               // table.fill
}

// misc copies a whole 0xfc instruction, whose prefix has been read.
func (p *pass) misc() {
	number := p.u32()
	if number >= uint32(len(miscInstructions)) {
		p.fail("instruction 0xfc %d is not part of WebAssembly 2.0", number)
		return
	}
	instruction := miscInstructions[number]
	if instruction.shift != 0 {
		p.payByLength(instruction.shift)
	}
	p.out.op(opMisc, number)
	for range instruction.indices {
		p.copyU32()
	}
	for range instruction.memories {
		p.copyIndex("memory", 1)
	}
}

// vectorInstruction copies the rest of a 0xfd instruction. wazero reads the number as one byte and takes a
// second byte of 1 for a nop, so any longer spelling would be a different program to it.
func (p *pass) vectorInstruction() {
	switch number := p.copyU32(); {
	case number <= 11, number == 92, number == 93: // loads and stores
		p.address()
	case number == 12, number == 13: // const, shuffle
		p.out.put(p.bytes(16)...)
	case number >= 21 && number <= 34: // extract or replace a lane
		p.copyByte()
	case number >= 84 && number <= 91: // load or store a lane
		p.address()
		p.copyByte()
	case number > 255 || unassignedVector(number):
		p.fail("instruction 0xfd %d is not part of WebAssembly 2.0", number)
	}
}

func unassignedVector(number uint32) bool {
	switch number {
	case 154, 162, 165, 166, 175, 176, 178, 179, 180, 187, 194, 197, 198, 207, 208, 210, 211, 212, 226, 238:
		return true
	}
	return false
}
