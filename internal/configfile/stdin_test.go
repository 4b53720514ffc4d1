//go:build unix

package configfile

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStandardInputIsReadEvenIfItIsASocket(t *testing.T) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	stdin, writer := os.Stdin, os.NewFile(uintptr(ends[1]), "writer")
	os.Stdin = os.NewFile(uintptr(ends[0]), stdin.Name())
	defer func() { _, os.Stdin = os.Stdin.Close(), stdin }()
	_, err = writer.WriteString("kind: Pod\r\n")
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	data, err := ReadFile("/dev/stdin", 1<<20)
	require.NoError(t, err)
	require.Equal(t, "kind: Pod\n", string(data))
}
