package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/wasmtest"
)

// cached returns a cache that holds a module, and that module's file in it.
func cached(t *testing.T) (options Options, wasm []byte, path string) {
	t.Helper()
	options, wasm = Options{CacheDir: t.TempDir()}, wasmtest.Module{}.Bytes()
	_, err := start(t, options, wasm, quiet)
	require.NoError(t, err)
	paths, err := filepath.Glob(filepath.Join(options.CacheDir, "*", "*"))
	require.NoError(t, err)
	require.Len(t, paths, 1)
	return options, wasm, paths[0]
}

func TestADamagedCacheStopsNoModule(t *testing.T) {
	options, wasm, path := cached(t)
	require.NoError(t, os.Truncate(path, 3))
	_, err := start(t, options, wasm, quiet)
	require.NoError(t, err)
	_, err = start(t, options, wasmtest.Module{Call: wasmtest.I32(0)}.Bytes(), quiet)
	require.ErrorContains(t, err, "the module is invalid")
}

func TestTheCacheDropsItsOldestCode(t *testing.T) {
	options, wasm, path := cached(t)
	old := filepath.Join(filepath.Dir(path), "old")
	require.NoError(t, os.WriteFile(old, nil, 0o600))
	require.NoError(t, os.Truncate(old, maxCacheBytes))
	require.NoError(t, os.Chtimes(old, time.Time{}, time.Unix(1, 0)))
	_, err := start(t, options, wasm, quiet)
	require.NoError(t, err)
	require.NoFileExists(t, old)
	require.FileExists(t, path)
}
