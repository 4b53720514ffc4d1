package backends

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLibrariesAreFoundOnTheHostThroughItsOwnLinks(t *testing.T) {
	for name, c := range map[string]struct {
		backend string
		// A file is PATH, PATH=CONTENT, or PATH>TARGET for a link.
		files []string
		want  string
	}{
		"hyhal is a link out of /opt": {"dcu", []string{"/opt/hyhal>/data/hyhal", "/data/hyhal/lib/librocm_smi64.so.2"}, "/data/hyhal/lib"},
		"that link dangles":           {"dcu", []string{"/opt/hyhal>/gone", "/opt/dtk/lib/librocm_smi64.so"}, "/opt/dtk/lib"},
		"ROCm is an alternative": {"amd", []string{
			"/opt/rocm>/etc/alternatives/rocm", "/etc/alternatives/rocm>/opt/rocm-7.0", "/opt/rocm-7.0/lib/libamd_smi.so.26",
		}, "/opt/rocm-7.0/lib/libamd_smi.so.26"},
		"a driver container comes first": {"nvidia", []string{
			"/usr/lib64/libnvidia-ml.so.1", "/run/nvidia/driver/usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1",
		}, "/run/nvidia/driver/usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1"},
		"GKE": {"nvidia", []string{"/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1"}, "/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1"},
		"only the loader knows": {"nvidia", []string{
			"/odd/libnvidia-ml.so.1", "/etc/ld.so.cache=glibc-ld.so.cache1.1\x00/gone/libnvidia-ml.so.1\x00/odd/libnvidia-ml.so.1\x00",
		}, "/odd/libnvidia-ml.so.1"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for _, file := range c.files {
				file, content, _ := strings.Cut(file, "=")
				path, target, isLink := strings.Cut(root+file, ">")
				require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
				if isLink {
					require.NoError(t, os.Symlink(target, path))
				} else {
					require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
				}
			}
			o := Options{Backend: c.backend, HostRoot: root}.withHostLibraries()
			require.Equal(t, root+c.want, o.AMDLibrary+o.DCULibraries+o.NVIDIALibrary)
		})
	}
}
