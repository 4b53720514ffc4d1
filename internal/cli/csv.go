package cli

import (
	"encoding/csv"
	"io"
	"regexp"
)

// Spreadsheets also take the full-width forms for the start of a formula.
var formula = regexp.MustCompile(`^\s*[-=+@－＝＋＠]`)

// WriteCSV writes rows of text and of amounts that are not negative. A cell that a spreadsheet would compute gets a
// leading apostrophe, which keeps it text there.
func WriteCSV(out io.Writer, rows [][]string) error {
	writer := csv.NewWriter(out)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = formula.ReplaceAllString(cell, "'$0")
		}
		if err := writer.Write(cells); err != nil {
			return err
		}
	}
	writer.Flush()
	return writer.Error()
}
