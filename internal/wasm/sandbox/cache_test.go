package sandbox

import (
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox/meter"
)

// cached returns a cache that holds a module, and that module's file in it.
func cached(t *testing.T) (options Options, wasm []byte, path string) {
	t.Helper()
	options, wasm = Options{CacheDir: t.TempDir()}, wasmtest.Module{}.Bytes()
	_, err := start(t, options, wasm, quiet)
	require.NoError(t, err)
	paths, err := filepath.Glob(filepath.Join(options.CacheDir, "wazero-*", "*"))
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

func TestAMeteredModuleIsReusedOnlyIfItIsIntact(t *testing.T) {
	options, wasm, _ := cached(t)
	paths, err := filepath.Glob(filepath.Join(options.CacheDir, meteredFolder, "*"+meter.Version()))
	require.NoError(t, err)
	require.Len(t, paths, 1)
	marker := []byte("read from the cache")
	digest := sha256.Sum256(marker)
	for name, c := range map[string]struct {
		kept   []byte
		memory uint32
		reused bool
	}{
		"intact":        {append(digest[:], marker...), DefaultMemoryBytes, true},
		"another limit": {append(digest[:], marker...), 2 * DefaultMemoryBytes, false},
		"truncated":     {append(digest[:], marker[:4]...), DefaultMemoryBytes, false},
		"empty":         {nil, DefaultMemoryBytes, false},
	} {
		want := marker
		if !c.reused {
			want, err = meter.Instrument(wasm, c.memory/pageBytes)
			require.NoError(t, err)
		}
		require.NoError(t, os.WriteFile(paths[0], c.kept, 0o600))
		r, err := NewRuntime(t.Context(), Options{CacheDir: options.CacheDir, MemoryBytes: c.memory})
		require.NoError(t, err)
		got, err := r.instrument(wasm)
		require.NoError(t, errors.Join(err, r.Close(t.Context())))
		require.Equal(t, want, got, name)
	}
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
