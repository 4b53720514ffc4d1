package workload

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const (
	maxTableBytes = 256 << 20
	// maxRowBytes bounds the reader's memory, which is about eighty bytes for each cell of a row.
	maxRowBytes = 256 << 10
	// headerLines is how far down the header may be, under titles or comments.
	headerLines = 20
)

// A table says what to read of a CSV file.
type table struct {
	required, optional []string
	// aliases has the other names of a column, which count where the header lacks its own.
	aliases map[string][]string
	maxRows int
	// generated is for a program's output, which misspells no column, and between bars quotes no cell.
	generated bool
}

var camelCase = regexp.MustCompile(`([a-z])([A-Z][a-z])`)

// columnName makes "GPU Milli", "gpu-milli", "gpuMilli" and "GPU.Milli" the same column.
func columnName(cell string) string {
	cell = camelCase.ReplaceAllString(cell, "$1 $2")
	words := strings.FieldsFunc(strings.ToLower(cell), func(r rune) bool { return strings.ContainsRune(" \t\u00a0-_.#\ufeff", r) })
	return strings.Join(words, "_")
}

var errLongRow = fmt.Errorf("the row is longer than the limit of %d KiB, or has a quote that is not closed", maxRowBytes>>10)

// firstRow returns the cells of the row that text starts with, and its length. The buffer is only scratch space.
func firstRow(text []byte, separator rune, buffer *bufio.Reader) (cells []string, length int, err error) {
	buffer.Reset(bytes.NewReader(text[:min(len(text), maxRowBytes+1)]))
	reader := csv.NewReader(buffer)
	reader.Comma, reader.TrimLeadingSpace = separator, separator != '\t'
	cells, err = reader.Read()
	if reader.InputOffset() > maxRowBytes {
		return nil, 0, errLongRow
	}
	if syntax, is := errors.AsType[*csv.ParseError](err); is {
		err = syntax.Err
	}
	return cells, int(reader.InputOffset()), err
}

// firstLine is firstRow for text in which a quote is a character like any other.
func firstLine(text []byte, separator rune, _ *bufio.Reader) (cells []string, length int, err error) {
	line, after, _ := bytes.Cut(text, []byte("\n"))
	if len(line) > maxRowBytes {
		return nil, 0, errLongRow
	}
	return strings.Split(string(line), string(separator)), len(text) - len(after), nil
}

// isComment tells a comment from a row that starts with a spreadsheet's error value, such as #N/A.
func isComment(line []byte) bool {
	line = bytes.TrimSpace(line)
	return bytes.HasPrefix(line, []byte("#")) && !spreadsheetError.Match(line)
}

// A header is the line of a file that names the most of the required columns.
type header struct {
	line, offset int
	separator    rune
	names        []string
	missing      []string
	// commented is a header after #, as NumPy writes it. It gives way to one that is not.
	commented bool
	quoted    bool
}

func findHeader(file string, data []byte, required []string) (header, error) {
	best, buffer := header{line: 1, missing: required}, bufio.NewReader(nil)
	offset, number := 0, 0
	for line := range bytes.Lines(data) {
		if offset, number = offset+len(line), number+1; number > headerLines {
			break
		}
		for _, separator := range ",;\t|" {
			names, _, err := firstRow(line, separator, buffer) // A line that is no CSV is a title.
			if errors.Is(err, errLongRow) {
				return best, configfile.Errorf(file, number, "%w", err)
			}
			for i := range names {
				names[i] = columnName(names[i])
			}
			missing := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(names, name) })
			if len(missing) < len(best.missing) || len(missing) == 0 && best.commented {
				best = header{number, offset, separator, names, missing, isComment(line), bytes.ContainsRune(line, '"')}
			}
		}
	}
	return best, nil
}

// positions finds the table's columns in a header.
func (t table) positions(h header) (map[string]int, error) {
	if len(h.missing) > 0 {
		others := slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return slices.Contains(t.required, name) })
		if written := configfile.Nearest(h.missing[0], others); written != "" {
			return nil, fmt.Errorf("the header has column %.40q; did you mean %s?", written, h.missing[0])
		}
		return nil, fmt.Errorf("the header has no column %s; it needs %s", h.missing[0], strings.Join(t.required, ", "))
	}
	positions := map[string]int{}
	for _, column := range slices.Concat(t.required, t.optional) {
		spellings := []string{column}
		if !slices.Contains(h.names, column) {
			spellings = append(spellings, t.aliases[column]...)
		}
		for i, name := range h.names {
			first, repeated := positions[column]
			switch {
			case !slices.Contains(spellings, name):
			case repeated && h.names[first] == name:
				return nil, fmt.Errorf("the header has column %s twice", name)
			case repeated:
				return nil, fmt.Errorf("the header has both %s and %s; rename the right one to %s", h.names[first], name, column)
			default:
				positions[column] = i
			}
		}
		if _, found := positions[column]; found || t.generated {
			continue
		}
		// A misspelt optional column would otherwise be dropped without a word.
		for _, name := range h.names {
			if configfile.Nearest(name, []string{column}) != "" {
				return nil, fmt.Errorf("the header has column %.40q; did you mean %s?", name, column)
			}
		}
	}
	return positions, nil
}

// read calls each for every row that is neither blank nor a comment.
func (t table) read(file string, data []byte, each func(*row)) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return fmt.Errorf("%s is empty", file)
	}
	h, err := findHeader(file, data, t.required)
	if err != nil {
		return err
	}
	r := &row{file: file}
	if r.columns, err = t.positions(h); err != nil {
		return configfile.Errorf(file, h.line, "%w", err)
	}
	rest, buffer := data[h.offset:], bufio.NewReader(nil)
	verbatim := t.generated && h.separator == '|' && !h.quoted
	rows, comments, shortRows, width := 0, 0, 0, len(trimBlanks(h.names))
	for number := h.line + 1; len(rest) > 0 && r.err == nil; number++ {
		line, after, _ := bytes.Cut(rest, []byte("\n"))
		if isComment(line) {
			comments++
		}
		if isComment(line) || len(bytes.TrimSpace(line)) == 0 {
			rest = after
			continue
		}
		split := firstRow
		if verbatim {
			split = firstLine
		}
		cells, length, err := split(rest, h.separator, buffer)
		if err != nil {
			return configfile.Errorf(file, number, "%w", err)
		}
		filled := len(trimBlanks(cells))
		switch {
		case filled == 0, filled == 1 && strings.HasPrefix(cells[0], "#"): // A spreadsheet quotes a comment with a comma.
		case slices.EqualFunc(cells, h.names, func(cell, name string) bool { return columnName(cell) == name }):
		case verbatim && (len(cells) < width || filled > len(h.names)):
			return configfile.Errorf(file, number, "it has %d cells, but the header has %d; leave out fields of free text, such as JobName", len(cells), len(h.names))
		case filled > len(h.names):
			return configfile.Errorf(file, number, "it has %d cells, but the header has %d; quote any value with a %q in it", len(cells), len(h.names), h.separator)
		case rows == t.maxRows:
			return configfile.Errorf(file, number, "the file has more than the limit of %d rows", t.maxRows)
		default:
			r.line, r.cells, r.unterminated = number, cells, rest[length-1] != '\n'
			rows++
			if len(cells) < width {
				shortRows++
			}
			each(r)
		}
		number += bytes.Count(rest[:length-1], []byte("\n"))
		rest = rest[length:]
	}
	switch {
	case r.err != nil:
	case rows == 0 && comments > 0:
		return fmt.Errorf("%s has no rows, only lines that start with # and so are comments; quote a value that starts with #", file)
	case rows == 0:
		return fmt.Errorf("%s has a header but no rows", file)
	case r.cutShort(h.names[:width], shortRows > 1):
		r.fail("the last row has only %d of the header's %d cells, so the file looks cut short; complete the row, or remove it", len(r.cells), width)
	}
	return r.err
}

// trimBlanks drops the empty cells at a row's end.
func trimBlanks(cells []string) []string {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
