package cli

import (
	"encoding/json"
	"io"
)

// WriteJSON writes the document of a command's --json.
func WriteJSON[T any](out io.Writer, document T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}
