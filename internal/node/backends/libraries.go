package backends

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"

	"github.com/inlay-scheduler/inlay/internal/node/hostfs"
)

// Where NVIDIA's driver is on a node that does not have it among its own libraries.
const (
	// DriverContainer is the root of the GPU Operator's driver container.
	DriverContainer = "/run/nvidia/driver"
	// GKEDriver is where GKE's installer puts it.
	GKEDriver = "/home/kubernetes/bin/nvidia"
)

const nvmlName = "libnvidia-ml.so.1"

var (
	nvmlFolders = []string{
		"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib",
		"/usr/lib/nvidia/tesla",    // Bottlerocket
		"/usr/local/glibc/usr/lib", // Talos
	}
	// The loader's cache holds its paths as C strings.
	cachedNVML = regexp.MustCompile(`(/[ -~]*/` + regexp.QuoteMeta(nvmlName) + `)\x00`)
)

// withHostLibraries names the libraries that the machine has, where the user has named none. It is for each attempt
// to open a backend, since a driver may be installed at any time.
func (o Options) withHostLibraries() Options {
	root := hostfs.Root(o.HostRoot)
	switch o.Backend {
	case "nvidia":
		o.NVIDIALibrary = cmp.Or(o.NVIDIALibrary, findNVML(hostfs.Root(root.Local(DriverContainer)), nvmlFolders...),
			findNVML(root, nvmlFolders...), findNVML(root, GKEDriver+"/lib64"))
	case "amd":
		if name := findName(root, "/opt/rocm/lib", "libamd_smi.so"); o.AMDLibrary == "" && name != "" {
			o.AMDLibrary = root.Local("/opt/rocm/lib/" + name)
		}
	case "dcu":
		for _, folder := range []string{"/opt/hyhal/lib", "/usr/local/hyhal/lib", "/opt/dtk/lib", "/opt/dtk/rocm_smi/lib"} {
			if o.DCULibraries == "" && findName(root, folder, "librocm_smi64.so") != "" {
				o.DCULibraries = root.Local(folder)
			}
		}
	}
	return o
}

// findName returns the library's name with the shortest version suffix in a folder, or "".
func findName(root hostfs.Root, folder, library string) string {
	if paths, _ := filepath.Glob(filepath.Join(root.Local(folder), library+"*")); len(paths) > 0 {
		return filepath.Base(paths[0])
	}
	return ""
}

// findNVML looks in the folders, and then where the root's own loader would.
func findNVML(root hostfs.Root, folders ...string) string {
	for _, folder := range folders {
		if path := filepath.Join(folder, nvmlName); root.Has(path) {
			return root.Local(path)
		}
	}
	cache, _ := os.ReadFile(root.Local("/etc/ld.so.cache")) // Without one there is no further place.
	for _, match := range cachedNVML.FindAllSubmatch(cache, -1) {
		if path := string(match[1]); root.Has(path) {
			return root.Local(path)
		}
	}
	return ""
}
