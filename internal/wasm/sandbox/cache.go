package sandbox

import (
	"context"
	"os"
	"path/filepath"

	"github.com/tetratelabs/wazero"
)

// UserCacheDir returns the folder in which this user's commands keep compiled modules, or "" if there can be none.
func UserCacheDir(ctx context.Context) string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	dir = filepath.Join(dir, "inlay", "wasm")
	cache, err := wazero.NewCompilationCacheWithDir(dir)
	if err != nil {
		return ""
	}
	_ = cache.Close(ctx) // It holds nothing yet.
	return dir
}
