// Package configfile reads the files that people write, and says where and why one is wrong.
package configfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
)

// ReadFile returns a text file of at most limit bytes as UTF-8 with plain line ends. The file is UTF-8, or UTF-16
// with a byte-order mark. Other bytes do no harm in a comment, so CheckText is for the values that are read.
func ReadFile(path string, limit int64) ([]byte, error) {
	file := os.Stdin // Its name cannot be opened if it is a socket, as under ssh or Node.js.
	if path != file.Name() {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	tooLarge := fmt.Errorf("%s is larger than the limit of %d MiB", path, limit>>20)
	if info, err := file.Stat(); err == nil && info.Size() > limit {
		return nil, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1)) // A pipe has no size.
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s is not a text file; save it as UTF-8 text", path)
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		return nil, fmt.Errorf("%s starts with a Markdown fence; remove the lines of backticks", path)
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(data, []byte("\r"), []byte("\n")), nil
}

// CheckText refuses a value of which ReadFile could not decode every byte.
func CheckText(value string) error {
	if strings.ContainsRune(value, utf8.RuneError) {
		return fmt.Errorf("%.60q is in another encoding than UTF-8; save the file as UTF-8", value)
	}
	return nil
}

// Errorf returns an error about one line of a file.
func Errorf(file string, line int, format string, args ...any) error {
	return fmt.Errorf("%s line %d: %w", file, line, fmt.Errorf(format, args...))
}

// Nearest returns the candidate that word is most likely a misspelling of, or "".
func Nearest(word string, candidates []string) string { return settings.Nearest(word, candidates) }

// Hint returns the end of a message that suggests the Nearest candidate, or "".
func Hint(word string, candidates []string) string {
	if nearest := Nearest(word, candidates); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}
