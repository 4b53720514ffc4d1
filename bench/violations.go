package bench

import (
	"fmt"
	"strings"
)

// violationsError names the first few of a run's violations, or is nil if it had none.
func violationsError(by string, count int, examples []string) error {
	const most = 5
	if count == 0 {
		return nil
	}
	return fmt.Errorf("the audit found %d violations by %s: %s", count, by, strings.Join(examples[:min(len(examples), most)], "; "))
}
