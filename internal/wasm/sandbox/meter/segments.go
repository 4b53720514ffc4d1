package meter

func (i instruction) namesSegment() bool {
	const memoryInit, dataDrop = 8, 9
	return i.is(opMisc, memoryInit) || i.is(opMisc, dataDrop)
}

// joinSegments returns a data section with one segment that fills the memory alike, or else the one given. Go's linker leaves out
// every run of zeros, which makes tens of thousands, and the runtime keeps two hundred bytes for each. No instruction may name one.
func joinSegments(section []byte) []byte {
	const active = 0
	// The zeros may make it only so much larger.
	longest := 4 * int64(len(section))
	r := reader{data: section}
	var memory []byte
	for range r.count("data segments", maxEntries) {
		if r.u32() != active || r.byte() != opI32Const {
			return section
		}
		offset, last, data := r.signed(32), r.byte(), r.name()
		end := offset + int64(len(data))
		if last != opEnd || offset < 0 || end > longest {
			return section
		}
		memory = append(memory, make([]byte, max(0, end-int64(len(memory))))...)
		copy(memory[offset:], data)
	}
	if r.err != nil || r.more() || memory == nil {
		return section
	}
	joined := buffer{1, active, opI32Const, 0, opEnd}
	joined.sized(memory)
	return joined
}
