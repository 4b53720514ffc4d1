// Package sysfs reads the kernel's attribute files. Drivers add and drop them freely, so one that is missing or
// malformed is unknown and never an error.
package sysfs

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// maxBytes is the most that the kernel puts in an attribute: one page, of the largest usual size.
const maxBytes = 64 << 10

// A Dir is the path of a folder.
type Dir string

// In returns a folder below d.
func (d Dir) In(path string) Dir { return Dir(filepath.Join(string(d), path)) }

// Exists reports whether d is there.
func (d Dir) Exists() bool {
	_, err := os.Stat(string(d))
	return err == nil
}

// List returns the names in d that start with the prefix, sorted.
func (d Dir) List(prefix string) []string {
	entries, _ := os.ReadDir(string(d))
	var names []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Numbered returns the numbers N, in order, for which d has an entry named the prefix and N.
func (d Dir) Numbered(prefix string) []int {
	var numbers []int
	for _, name := range d.List(prefix) {
		if n, err := strconv.ParseUint(name[len(prefix):], 10, 31); err == nil {
			numbers = append(numbers, int(n))
		}
	}
	slices.Sort(numbers)
	return numbers
}

func (d Dir) read(name string, limit int64) string {
	file, err := os.Open(string(d.In(name)))
	if err != nil {
		return ""
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit))
	if err != nil {
		return ""
	}
	return string(content)
}

// Text returns a file's one line, or "".
func (d Dir) Text(name string) string { return units.Text(d.read(name, maxBytes)) }

// Decimal returns a file's number.
func (d Dir) Decimal(name string) units.Raw { return Number(d.Text(name), 10) }

// Hex is like Decimal for a hexadecimal number, with or without 0x.
func (d Dir) Hex(name string) units.Raw { return Number(d.Text(name), 16) }

// Number parses an unsigned number. KFD's ids overflow int64.
func Number(text string, base int) units.Raw {
	if base == 16 {
		text = strings.TrimPrefix(text, "0x")
	}
	n, err := strconv.ParseUint(text, base, 64)
	return units.If(err == nil, n)
}

// Table returns a file of lines "key N" or "key: N".
func (d Dir) Table(name string) map[string]units.Raw { return parseTable(d.read(name, maxBytes)) }

func parseTable(text string) map[string]units.Raw {
	table := map[string]units.Raw{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			table[strings.TrimSuffix(fields[0], ":")] = Number(fields[1], 10)
		}
	}
	return table
}
