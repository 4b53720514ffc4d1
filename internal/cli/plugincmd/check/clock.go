package check

import (
	"errors"
	"strings"
	"time"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// race takes the plugin's clock past every time in the samples, and then through all hours and days of the week.
func (s *session) race() {
	const century, step = 100 * 365 * 24 * time.Hour, 97 * time.Minute
	if s.racedLife != s.Life() {
		s.racedLife = s.Life()
		s.AdvanceClock(century)
	}
	s.AdvanceClock(step)
}

// lackedClock recognises the panic of SystemTime::now and Instant::now, for which Rust's target has no clock at all.
func lackedClock(err error) bool {
	var fault *sandbox.Fault
	return errors.As(err, &fault) && strings.Contains(fault.Output, "time not implemented on this platform")
}

func clockAdvice(role abi.Role) string {
	const problem = "A plugin has no real clock: time.Now() is always in 1970 in Go, and SystemTime::now() panics in Rust. "
	switch role {
	case abi.Role_ROLE_QUEUE:
		return problem + "Use the queue's Now (now in Rust)."
	case abi.Role_ROLE_QOS:
		return problem + "Use the query's TimeMs (time_ms in Rust)."
	case abi.Role_ROLE_QUOTA:
		return problem + "Compare the pods' start times with each other, or put the rule in a queue plugin, which is told the time and can shield workloads."
	}
	return problem + "Have a controller put what changes with time in a node label, or put the rule in a queue plugin, which is told the time."
}
