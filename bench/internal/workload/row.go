package workload

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A row is one line of a CSV file, read by column name. It keeps its first error.
type row struct {
	file    string
	line    int
	columns map[string]int
	cells   []string
	// unterminated is set if the file ends in this row, without a line end.
	unterminated bool
	err          error
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = configfile.Errorf(r.file, r.line, format, args...)
	}
}

// cutShort judges a file's last row. A line may end early if the file's writer leaves out empty cells elsewhere too,
// or if only the model is missing, which people often leave out.
func (r *row) cutShort(names []string, othersAreShort bool) bool {
	lacking := names[min(len(r.cells), len(names)):]
	onlyModel := len(lacking) == 1 && (lacking[0] == modelColumn || lacking[0] == specColumn)
	return len(lacking) > 0 && (r.unterminated || !othersAreShort && !onlyModel)
}

// endsFile reports whether nothing at all follows a column's cell, so that some of the cell may be lost.
func (r *row) endsFile(column string) bool {
	return r.unterminated && r.columns[column] == len(r.cells)-1
}

func (r *row) has(column string) bool {
	_, present := r.columns[column]
	return present
}

// written returns a cell as it stands, even if it is a word for no value.
func (r *row) written(column string) string {
	i, present := r.columns[column]
	if !present || i >= len(r.cells) {
		return ""
	}
	if err := configfile.CheckText(r.cells[i]); err != nil {
		r.fail("%s: %w", column, err)
	}
	return strings.TrimSpace(r.cells[i])
}

// noValue has what R, pandas, databases, spreadsheets and people write in an empty cell.
var noValue = []string{"na", "n/a", "#n/a", "<na>", "nan", "null", "none", `\n`, "-"}

var spreadsheetError = regexp.MustCompile(`^#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL)!|NAME\?)`)

// text returns a cell, or "" if it has no value.
func (r *row) text(column string) string {
	text := r.written(column)
	if slices.Contains(noValue, strings.ToLower(text)) {
		return ""
	}
	if spreadsheetError.MatchString(text) {
		r.fail("%s is %.40q, which is a spreadsheet's error; write the value", column, text)
	}
	return text
}

// Spreadsheets write 12 as 12.0 or 12,00. With three digits after the mark it could be thousands instead.
var zeroFraction = regexp.MustCompile(`[.,](0{1,2}|0{4,})$`)

var exponent = regexp.MustCompile(`^[0-9.,]+[eE][-+]?[0-9]+$`)

// inFull spells out a round number that is shorter with an exponent, which is when R writes one: 1e+05.
func inFull(text string) string {
	if strings.Contains(text, "e+") {
		value, err := strconv.ParseFloat(text, 64)
		if full := strconv.FormatFloat(value, 'f', -1, 64); err == nil && len(text) < len(full) {
			return full
		}
	}
	return text
}

func (r *row) number(column string, high int64) int64 {
	text := inFull(r.written(column))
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
