// Package meter rewrites a WebAssembly 2.0 module so that it pays fuel as it runs.
//
// The rewritten module has one more global, the counter, and one more import, refuel, which it calls whenever
// the counter drops below zero. The original code can name neither: every index in it is checked against the
// original sizes. Everything is decoded and encoded again in its shortest form, so the runtime cannot read an
// instruction differently than this package did. Type checking is left to the runtime.
package meter

import (
	"bytes"
	"errors"
	"fmt"
)

// What a metered module imports and exports beyond the original. Refuel has the type (i64) -> i64: it takes
// the overdrawn counter and returns its new value.
const (
	ImportModule  = "inlay.meter"
	ImportRefuel  = "refuel"
	CounterExport = "inlay.fuel"
)

// Limits on what takes host memory outside the module's linear memory.
const (
	maxEntries       = 100_000 // types, functions, globals, imports, exports or segments
	maxValues        = 1_000   // parameters or results of one type
	maxTables        = 8
	maxTableSize     = 1 << 18
	maxElements      = 1 << 20 // in all segments together
	maxLocals        = 10_000  // of one function
	maxModuleLocals  = 1 << 22
	maxFunctionBytes = 2 << 20
	maxNesting       = 20_000
)

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

const (
	kindFunction = iota
	kindTable
	kindMemory
	kindGlobal
)

const header = "\x00asm\x01\x00\x00\x00"

// sections is in the order that the format prescribes. Metering adds to the required ones.
var sections = []struct {
	id       byte
	name     string
	required bool
	rewrite  func(*pass)
}{
	{sectionType, "type", true, (*pass).typeSection},
	{sectionImport, "import", true, (*pass).importSection},
	{sectionFunction, "function", false, (*pass).functionSection},
	{sectionTable, "table", false, (*pass).tableSection},
	{sectionMemory, "memory", false, (*pass).memorySection},
	{sectionGlobal, "global", true, (*pass).globalSection},
	{sectionExport, "export", true, (*pass).exportSection},
	{sectionStart, "start", false, (*pass).function},
	{sectionElement, "element", false, (*pass).elementSection},
	{sectionDataCount, "data count", false, (*pass).dataCountSection},
	{sectionCode, "code", false, (*pass).codeSection},
	{sectionData, "data", false, (*pass).dataSection},
}

// A pass copies one section at a time from its reader to out, and counts the original module's index spaces.
type pass struct {
	reader
	out buffer

	maxPages                 uint32
	types, globals           uint32
	imported, functions      uint32
	elementTotal, localTotal uint64
}

// Instrument returns the metered form of a module whose memory starts with at most maxPages pages.
// Custom sections are dropped, and the jumps of a module built by Go are made direct.
func Instrument(module []byte, maxPages uint32) ([]byte, error) {
	contents, err := split(module)
	if err != nil {
		return nil, err
	}
	if direct := untangle(contents, maxPages); direct != nil {
		// An error is to describe the module as it was given.
		if result, err := rewrite(direct, maxPages); err == nil {
			return result, nil
		}
	}
	return rewrite(contents, maxPages)
}

func rewrite(contents map[byte][]byte, maxPages uint32) ([]byte, error) {
	codeBytes := len(contents[sectionCode]) * 5 / 4
	p := &pass{maxPages: maxPages, out: make(buffer, 0, codeBytes)}
	result := append(make(buffer, 0, codeBytes+2*len(contents[sectionData])), header...)
	for _, section := range sections {
		content, present := contents[section.id]
		if !present {
			if !section.required {
				continue
			}
			content = []byte{0}
		}
		p.data, p.out = content, p.out[:0]
		section.rewrite(p)
		if p.more() {
			p.fail("%d bytes follow its last entry", len(p.data))
		}
		if p.err != nil {
			return nil, fmt.Errorf("%s section: %w", section.name, p.err)
		}
		result.put(section.id)
		result.sized(p.out)
	}
	return result, nil
}

func split(module []byte) (map[byte][]byte, error) {
	switch {
	case len(module) == 0:
		return nil, errors.New("the file is empty")
	case !bytes.HasPrefix(module, []byte(header[:4])):
		return nil, errors.New("the file is not WebAssembly")
	case len(module) < len(header):
		return nil, errors.New("the file is truncated")
	case module[6] == 1:
		return nil, errors.New("the file is a WebAssembly component; build a core module")
	case !bytes.HasPrefix(module, []byte(header)):
		return nil, fmt.Errorf("WebAssembly binary version %x is unknown", module[4:8])
	}
	contents := map[byte][]byte{}
	r := reader{data: module[len(header):]}
	next := 0
	for r.more() {
		id, content := r.byte(), r.name()
		if r.err != nil || id == sectionCustom {
			continue
		}
		for next < len(sections) && sections[next].id != id {
			next++
		}
		if next == len(sections) {
			return nil, fmt.Errorf("section %d is repeated, out of order or not part of WebAssembly 2.0", id)
		}
		next++
		contents[id] = content
	}
	return contents, r.err
}
