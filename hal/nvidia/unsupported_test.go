//go:build !(linux && cgo)

package nvidia

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
)

func TestABuildWithoutNVMLSaysSoAndIsAnErrorOnlyWithCards(t *testing.T) {
	options := Options{SysfsRoot: t.TempDir()}
	_, err := Open(t.Context(), options)
	require.ErrorIs(t, err, hal.ErrAbsent)

	card := filepath.Join(options.SysfsRoot, "bus/pci/devices/0000:01:00.0")
	require.NoError(t, os.MkdirAll(card, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(card, "vendor"), []byte("0x10de\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(card, "class"), []byte("0x030200\n"), 0o600))
	_, err = Open(t.Context(), options)
	require.NotErrorIs(t, err, hal.ErrAbsent)
	require.ErrorContains(t, err, "build for Linux with CGO_ENABLED=1")
}
