package hwtest

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

//go:embed standins
var sources embed.FS

// compiled holds each library's bytes by its source and flags.
var compiled sync.Map

// Library stands for the whole library where a card's number is asked for.
const Library = -1

// A StandIn is a C library that answers as a vendor's would, from files. See standins/standin.h.
type StandIn struct {
	// Path is the library's.
	Path  string
	state Tree
}

// AMD returns a stand-in for AMD SMI of a release such as 2407, with this many MI300X.
func AMD(t testing.TB, release, cards int) *StandIn {
	// The name is that of another generation, since it must not matter.
	s := newStandIn(t, "AMD", cards, compile(t, t.TempDir(), "amdsmi.c", "libamd_smi.so.0", fmt.Sprint("-DRELEASE=", release)))
	for i := range cards {
		s.Set(i, "unique_id", fmt.Sprintf("%X", UniqueID(i)))
	}
	return s
}

// DCU returns stand-ins for Hygon's two libraries of release 208 or 706, in one folder, with this many K100_AI.
func DCU(t testing.TB, release, cards int) *StandIn {
	dir := t.TempDir()
	compile(t, dir, "dmi.c", "libhydmi.so.1")
	s := newStandIn(t, "DCU", cards, compile(t, dir, "rsmi.c", "librocm_smi64.so.2", fmt.Sprint("-DRELEASE=", release)))
	for i := range cards {
		s.Set(i, "serial", fmt.Sprint("T", i))
	}
	return s
}

// NVIDIA returns a stand-in for NVML with this many H100. A process keeps the code of the first that it starts.
func NVIDIA(t testing.TB, cards int, flags ...string) *StandIn {
	include, err := nvmlFolder()
	require.NoError(t, err)
	flags = append(flags, "-I"+filepath.Join(strings.TrimSpace(string(include)), "pkg/nvml"))
	return newStandIn(t, "NVIDIA", cards, compile(t, t.TempDir(), "nvml.c", "libnvidia-ml.so.1", flags...))
}

var nvmlFolder = sync.OnceValues(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output)

func newStandIn(t testing.TB, vendor string, cards int, path string) *StandIn {
	s := &StandIn{Path: path, state: NewTree(t)}
	t.Setenv("INLAY_STANDIN_"+vendor, s.state.Root)
	s.Set(Library, "cards", strconv.Itoa(cards))
	for i := range cards {
		s.Set(i, "bus", strconv.Itoa(Bus(i)), "numa", strconv.Itoa(i/4))
	}
	return s
}

// compile makes a new file each time, so that the loader gives each test a library with fresh variables.
func compile(t testing.TB, dir, source, name string, flags ...string) string {
	t.Helper()
	path, key := filepath.Join(dir, name), fmt.Sprint(source, flags)
	if library, ok := compiled.Load(key); ok {
		require.NoError(t, os.WriteFile(path, library.([]byte), 0o600))
		return path
	}
	if _, err := exec.LookPath("gcc"); err != nil {
		testkit.Lacks(t, "gcc")
	}
	build := t.TempDir()
	require.NoError(t, os.CopyFS(build, sources))
	output, err := exec.Command("gcc", append(flags, "-shared", "-fPIC", "-Werror", "-o", path, filepath.Join(build, "standins", source))...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	library, err := os.ReadFile(path)
	require.NoError(t, err)
	compiled.Store(key, library)
	return path
}

// Set gives a card's files, named in pairs with their contents.
func (s *StandIn) Set(card int, pairs ...string) { s.state.Write(strconv.Itoa(card), pairs...) }

// Clear removes a card's files.
func (s *StandIn) Clear(card int, names ...string) { s.state.Remove(strconv.Itoa(card), names...) }

// Overlapped reports whether two calls have ever run at once.
func (s *StandIn) Overlapped() bool {
	_, err := os.Stat(filepath.Join(s.state.Root, strconv.Itoa(Library), "overlap"))
	return err == nil
}
