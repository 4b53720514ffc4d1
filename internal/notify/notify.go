// Package notify wakes a loop without ever blocking the caller.
package notify

// A Bell is received from. Rings that nobody has heard yet count as one.
type Bell chan struct{}

// New returns a silent bell.
func New() Bell { return make(Bell, 1) }

// Ring makes the next receive succeed.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
