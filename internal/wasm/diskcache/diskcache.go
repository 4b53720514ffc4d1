// Package diskcache fills and bounds a folder of files that can be made again.
package diskcache

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

// Put makes a file appear whole or not at all, and then trims its folder to so many bytes.
func Put(dir, name string, data []byte, limit int64) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer Trim(dir, "*", limit)
	return renameio.WriteFile(filepath.Join(dir, name), data, 0o600, renameio.WithTempDir(dir))
}

// Trim removes the oldest of a folder's files that match a pattern, until the rest are within so many bytes. It
// reports nothing: another process may be doing the same, and a read-only cache does not grow.
func Trim(dir, pattern string, limit int64) {
	type file struct {
		fs.FileInfo
		path string
	}
	var files []file
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil {
			files = append(files, file{info, path})
		}
	}
	slices.SortFunc(files, func(a, b file) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, f := range files {
		if total += f.Size(); total > limit {
			_ = os.Remove(f.path)
		}
	}
}
