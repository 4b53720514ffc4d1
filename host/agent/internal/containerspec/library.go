package containerspec

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const libraryName = "libvgpu.so"

// Library returns the host's path of HAMi's limiting library, or "" if the node has none.
func (h *Host) Library() string {
	for _, dir := range slices.Concat(h.LibraryDirs, []string{filepath.Join(h.HookDir, "vgpu")}) {
		entries, _ := os.ReadDir(h.Root.Local(dir)) // A folder that cannot be read has none to give.
		var names []string
		for _, entry := range entries {
			if name := entry.Name(); name == libraryName || strings.HasPrefix(name, libraryName+".") {
				if info, err := os.Stat(h.Root.Local(filepath.Join(dir, name))); err == nil && info.Mode().IsRegular() {
					names = append(names, name)
				}
			}
		}
		if len(names) > 0 {
			return filepath.Join(dir, slices.MaxFunc(names, compareLibraries))
		}
	}
	return ""
}

// compareLibraries puts the newest release last. Since 2.5, HAMi adds its version to the name and keeps the files of
// earlier ones. Among those without a version, the plain name comes after others such as libvgpu.so.bak.
func compareLibraries(a, b string) int {
	release := func(name string) []uint {
		parsed, err := version.ParseGeneric(strings.TrimPrefix(name, libraryName+"."))
		if err != nil {
			return nil
		}
		return parsed.Components()
	}
	return cmp.Or(slices.Compare(release(a), release(b)), len(b)-len(a))
}
