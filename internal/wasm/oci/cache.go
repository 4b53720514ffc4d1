package oci

import (
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/inlay-scheduler/inlay/internal/wasm/diskcache"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

const maxCacheBytes = 1 << 30

// A cache holds files named by their digests. Past its limit it drops those that were used longest ago.
type cache struct {
	dir   string
	limit int64
}

func (c cache) folder() string { return filepath.Join(c.dir, "oci-v1") }

// get returns nil for what is missing or damaged.
func (c cache) get(name digest.Digest) []byte {
	if c.dir == "" {
		return nil
	}
	path := filepath.Join(c.folder(), name.Encoded())
	data, err := sandbox.ReadModule(path)
	if err != nil || digest.FromBytes(data) != name {
		return nil
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // A read-only cache is still of use.
	return data
}

func (c cache) put(data []byte) error {
	if c.dir == "" {
		return nil
	}
	return diskcache.Put(c.folder(), digest.FromBytes(data).Encoded(), data, c.limit)
}
