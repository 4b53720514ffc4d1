package probe

import (
	"errors"
	"fmt"

	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// Lost is the fault of a card that has fallen off the bus.
const Lost = "the card is gone from the bus"

// ErrClosed is the error of a backend after Close.
var ErrClosed = errors.New("the backend is closed")

// ECC returns the fault of a card with this many uncorrected errors, or "".
func ECC(uncorrected units.Raw) string {
	if uncorrected.Value == 0 {
		return ""
	}
	return fmt.Sprintf("uncorrected memory errors: %d", uncorrected.Value)
}
