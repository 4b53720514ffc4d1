package sandbox

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/inlay-scheduler/inlay/internal/wasm/diskcache"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox/meter"
)

const (
	meteredFolder   = "metered-v1"
	maxMeteredBytes = 256 << 20
)

// instrument returns a module's metered form. Making that takes longer than loading its machine code, so it is cached
// too, behind its own digest.
func (r *Runtime) instrument(wasm []byte) ([]byte, error) {
	if r.cacheDir == "" {
		return meter.Instrument(wasm, r.maxPages)
	}
	folder := filepath.Join(r.cacheDir, meteredFolder)
	name := fmt.Sprintf("%x-%d-%s", sha256.Sum256(wasm), r.maxPages, meter.Version())
	kept, _ := os.ReadFile(filepath.Join(folder, name))
	if len(kept) > sha256.Size && [sha256.Size]byte(kept) == sha256.Sum256(kept[sha256.Size:]) {
		return kept[sha256.Size:], nil
	}
	metered, err := meter.Instrument(wasm, r.maxPages)
	if err == nil {
		digest := sha256.Sum256(metered)
		_ = diskcache.Put(folder, name, append(digest[:], metered...), maxMeteredBytes) // It only costs metering again.
	}
	return metered, err
}
