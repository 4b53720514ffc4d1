package testkit

import (
	"os"
	"testing"
)

// Lacks skips a test for want of a tool or data, or fails it if INLAY_NO_SKIP is set.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("INLAY_NO_SKIP") != "" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}
