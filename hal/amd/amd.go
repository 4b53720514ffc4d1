// Package amd reads AMD's cards through AMD SMI, which it loads at run time, and through sysfs and KFD for whatever
// the library cannot say. Each partition of an MI300 is a device.
package amd

import (
	"context"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/rocm"
)

// Options says where to look. The zero Options looks in the usual places.
type Options struct {
	// SysfsRoot stands for /sys.
	SysfsRoot string
	// Library is a path of libamd_smi.so to try first, or hal.NoLibrary.
	Library string
	// Timeout is how long a card may take to answer; 0 means hal.DefaultTimeout.
	Timeout time.Duration
}

// Open returns the backend, which is also a hal.Meter. Its error lists the paths that it tried.
func Open(ctx context.Context, options Options) (hal.Backend, error) {
	family := rocm.Family{
		Vendor: hal.AMD, PCIVendor: 0x1002, Modules: []string{"amdgpu"}, Partitions: true, Load: load,
		Models: map[uint16]string{
			0x738c: "AMD Instinct MI100", 0x740c: "AMD Instinct MI250X / MI250", 0x74a0: "AMD Instinct MI300A", 0x74a2: "AMD Instinct MI308X",
		},
	}
	return rocm.Open(ctx, family, options.SysfsRoot, libraries(options.Library), options.Timeout)
}

func libraries(configured string) []string {
	var paths []string
	switch configured {
	case hal.NoLibrary:
		return nil
	case "":
	default:
		paths = append(paths, configured)
	}
	// Without a folder, the loader searches its own path. Debian's is the one that ends in 0.
	for _, folder := range []string{"/opt/rocm/lib/", ""} {
		for _, suffix := range []string{"", ".27", ".26", ".25", ".24", ".23", ".0"} {
			paths = append(paths, folder+"libamd_smi.so"+suffix)
		}
	}
	return paths
}
