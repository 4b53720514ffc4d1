package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestTheLoadersCacheListsTheImagesLibrariesAlone(t *testing.T) {
	files := tree{"lib": {link: "usr/lib"}}
	if err := files.addPackage("libgcc-s1"); err != nil {
		testkit.Lacks(t, "Debian's package libgcc-s1")
	}
	require.NoError(t, files.addLoaderCache())
	cache := filepath.Join(t.TempDir(), "ld.so.cache")
	require.NoError(t, os.WriteFile(cache, files["etc/ld.so.cache"].content, 0o600))
	listing, err := exec.CommandContext(t.Context(), "/sbin/ldconfig", "-p", "-C", cache).Output()
	require.NoError(t, err)
	require.Regexp(t, `^1 libs found.*\n\tlibgcc_s\.so\.1 .* => (/usr)?/lib/`, string(listing))
}
