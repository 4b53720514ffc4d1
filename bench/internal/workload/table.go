package workload

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/input"
)

const (
	maxTableBytes = 256 << 20
	// headerLines is how far down the header may be, under titles or comments.
	headerLines = 20
)

// A row is one line of a CSV file, read by column name. It keeps its first error.
type row struct {
	file    string
	line    int
	columns map[string]int
	cells   []string
	err     error
}

// columnName makes "GPU Milli" and "gpu-milli" the same column.
func columnName(cell string) string {
	words := strings.FieldsFunc(strings.ToLower(cell), func(r rune) bool { return strings.ContainsRune(" \t\u00a0-_#\ufeff", r) })
	return strings.Join(words, "_")
}

func newCSVReader(data []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(data))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

// A header is the line of a file that names the most of the required columns.
type header struct {
	line, offset int
	separator    rune
	names        []string
	missing      []string
}

func findHeader(data []byte, required []string) header {
	best := header{line: 1, missing: required}
	offset, number := 0, 0
	for line := range bytes.Lines(data) {
		if offset, number = offset+len(line), number+1; number > headerLines {
			break
		}
		for _, separator := range ",;\t|" {
			names, _ := newCSVReader(line, separator).Read() // A line that cannot be read is not the header.
			for i := range names {
				names[i] = columnName(names[i])
			}
			missing := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(names, name) })
			if len(missing) < len(best.missing) {
				best = header{number, offset, separator, names, missing}
			}
		}
	}
	return best
}

// readTable calls each for every row that is not blank.
func readTable(file string, data []byte, required, optional []string, limit int, each func(*row)) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return fmt.Errorf("%s is empty", file)
	}
	h := findHeader(data, required)
	if len(h.missing) > 0 {
		others := slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return slices.Contains(required, name) })
		if written := input.Nearest(h.missing[0], others); written != "" {
			return input.Errorf(file, h.line, "the header has column %.40q; did you mean %s?", written, h.missing[0])
		}
		return input.Errorf(file, h.line, "the header has no column %s; it needs %s", h.missing[0], strings.Join(required, ", "))
	}
	r := &row{file: file, columns: map[string]int{}}
	for i, name := range h.names {
		if _, repeated := r.columns[name]; repeated && (slices.Contains(required, name) || slices.Contains(optional, name)) {
			return input.Errorf(file, h.line, "the header has column %s twice", name)
		}
		// A misspelt optional column would otherwise be dropped without a word.
		if meant := input.Nearest(name, optional); meant != "" && !slices.Contains(h.names, meant) {
			return input.Errorf(file, h.line, "the header has column %.40q; did you mean %s?", name, meant)
		}
		r.columns[name] = i
	}
	reader, rows := newCSVReader(data[h.offset:], h.separator), 0
	for r.err == nil {
		cells, err := reader.Read()
		var syntax *csv.ParseError
		switch {
		case errors.Is(err, io.EOF) && rows == 0:
			return fmt.Errorf("%s has a header but no rows", file)
		case errors.Is(err, io.EOF):
			return nil
		case errors.As(err, &syntax):
			return input.Errorf(file, h.line+syntax.StartLine, "%w", syntax.Err)
		case err != nil:
			return err
		}
		r.line, _ = reader.FieldPos(0)
		r.line, r.cells = r.line+h.line, cells
		switch {
		case blank(cells), strings.HasPrefix(cells[0], "#") && blank(cells[1:]):
		case slices.EqualFunc(cells, h.names, func(cell, name string) bool { return columnName(cell) == name }):
		case len(cells) > len(h.names) && !blank(cells[len(h.names):]):
			r.fail("it has %d cells, but the header has %d; quote any value with a %q in it", len(cells), len(h.names), h.separator)
		case rows == limit:
			r.fail("the file has more than the limit of %d rows", limit)
		default:
			rows++
			each(r)
		}
	}
	return r.err
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = input.Errorf(r.file, r.line, format, args...)
	}
}

func (r *row) text(column string) string {
	if i, present := r.columns[column]; present && i < len(r.cells) {
		return strings.TrimSpace(r.cells[i])
	}
	return ""
}

// Spreadsheets write 12 as 12.0 or 12,00. With three digits after the mark it could be thousands instead.
var zeroFraction = regexp.MustCompile(`[.,](0{1,2}|0{4,})$`)

var exponent = regexp.MustCompile(`^[0-9.,]+[eE][-+]?[0-9]+$`)

func (r *row) number(column string, high int64) int64 {
	text := r.text(column)
	n, err := strconv.ParseInt(zeroFraction.ReplaceAllString(text, ""), 10, 64)
	switch {
	case text == "":
		r.fail("%s is empty; write a whole number", column)
	case exponent.MatchString(text):
		r.fail("%s is %.40s, which a spreadsheet may have rounded; save the column as plain numbers", column, text)
	case err != nil && !errors.Is(err, strconv.ErrRange):
		r.fail("%s is %.40q; write a whole number in plain digits, without separators or a unit", column, text)
	case n < 0 || n > high:
		r.fail("%s is %.40s, but it must be from 0 to %d", column, text, high)
	default:
		return n
	}
	return 0
}
