// Package wasmtest makes Wasm modules for tests: by compiling Go, or from raw instructions.
package wasmtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/inlay-scheduler/inlay/"

// Build compiles a plugin, given by its folder in the repository, and returns the module's path.
func Build(t testing.TB, folder string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), filepath.Base(folder)+".wasm")
	command := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-buildmode=c-shared", "-o", path, module+folder)
	command.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", folder, err, output)
	}
	return path
}

// Compile is like Build, but returns the module.
func Compile(t testing.TB, folder string) []byte {
	t.Helper()
	wasm, err := os.ReadFile(Build(t, folder))
	if err != nil {
		t.Fatal(err)
	}
	return wasm
}

// CacheDir returns a folder for compiled modules that outlasts the test, as Go's build cache does. Compiling takes
// seconds, and far longer under the race detector.
func CacheDir(t testing.TB) string {
	t.Helper()
	dir, err := os.UserCacheDir()
	if err != nil {
		return t.TempDir()
	}
	return filepath.Join(dir, "inlay", "test-wasm")
}

// HasRust reports whether there is a Rust compiler that can make modules.
func HasRust(t testing.TB) bool {
	t.Helper()
	dir, err := exec.CommandContext(t.Context(), "rustc", "--print", "target-libdir", "--target", "wasm32-unknown-unknown").Output()
	if err == nil {
		_, err = os.Stat(strings.TrimSpace(string(dir)))
	}
	return err == nil
}
