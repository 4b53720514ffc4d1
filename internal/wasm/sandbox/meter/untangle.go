package meter

import (
	"bytes"
	"maps"
	"slices"
)

// untangle returns the sections of a module that does the same with direct jumps, or nil unless Go has built it.
// The result is metered like any other module, so a mistake here cannot get past the sandbox.
func untangle(contents map[byte][]byte, maxPages uint32) map[byte][]byte {
	p := &pass{maxPages: maxPages}
	for _, section := range sections {
		if content := contents[section.id]; content != nil && section.id <= sectionGlobal {
			p.data, p.out = content, p.out[:0]
			section.rewrite(p)
		}
	}
	resumable := resumableTypes(contents[sectionType])
	functions, bodies := reader{data: contents[sectionFunction]}, reader{data: contents[sectionCode]}
	count := functions.u32()
	if p.err != nil || count != bodies.u32() {
		return nil
	}
	code := make(buffer, 0, len(bodies.data))
	code.u32(count)
	var body buffer
	var list []instruction
	untangled, namesSegments := uint32(0), false
	for range count {
		signature, original := functions.u32(), bodies.name()
		if functions.err != nil || bodies.err != nil || len(original) > maxFunctionBytes {
			return nil
		}
		p.data = original
		p.locals()
		locals := original[:len(original)-len(p.data)]
		if list = p.decode(list[:0]); p.err != nil {
			return nil
		}
		namesSegments = namesSegments || slices.ContainsFunc(list, instruction.namesSegment)
		d := dispatcherOf(list)
		if d == nil || !resumable[signature] {
			code.sized(original)
			continue
		}
		body = append(body[:0], locals...)
		body.copy(d.before)
		if body = d.direct(body); body == nil {
			code.sized(original)
			continue
		}
		body.copy(d.after)
		code.sized(body)
		untangled++
	}
	// Another compiler may write a few functions of this form by chance, and would enter them anywhere.
	if 2*untangled < count || untangled == 0 || bodies.more() {
		return nil
	}
	contents = maps.Clone(contents)
	contents[sectionCode] = code
	if data := contents[sectionData]; data != nil && !namesSegments {
		contents[sectionData] = joinSegments(data)
		delete(contents, sectionDataCount) // Only instructions that name one need it.
	}
	return contents
}

func (b *buffer) copy(code []instruction) {
	for _, in := range code {
		b.put(in.code...)
	}
}

// resumableTypes returns those that are (i32) -> i32, as all of Go's own functions are.
func resumableTypes(section []byte) map[uint32]bool {
	r, found := reader{data: section}, map[uint32]bool{}
	for i := range r.count("types", maxEntries) {
		r.byte()
		parameters, results := r.name(), r.name()
		found[i] = bytes.Equal(parameters, []byte{typeI32}) && bytes.Equal(results, []byte{typeI32})
	}
	return found
}
