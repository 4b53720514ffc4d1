// Package dcu reads Hygon's cards through its rsmi and dmi libraries, which it loads at run time, and through sysfs
// and KFD for whatever they cannot say.
package dcu

import (
	"context"
	"path/filepath"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/rocm"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
)

const (
	pciVendor = 0x1d94
	rsmiName  = "librocm_smi64.so"
	dmiName   = "libhydmi.so"
)

// Options says where to look. The zero Options looks in the usual places.
type Options struct {
	// SysfsRoot stands for /sys.
	SysfsRoot string
	// Libraries is a folder with librocm_smi64.so and libhydmi.so to try first, or hal.NoLibrary.
	Libraries string
	// Timeout is how long a card may take to answer; 0 means hal.DefaultTimeout.
	Timeout time.Duration
}

// Open returns the backend, which is also a hal.Meter. Its error lists the paths that it tried.
func Open(ctx context.Context, options Options) (hal.Backend, error) {
	// AMD has a library of the same name, so the loader's own path is never searched.
	folders := []string{"/opt/hyhal/lib", "/opt/dtk/lib", "/opt/dtk/rocm_smi/lib"}
	switch options.Libraries {
	case hal.NoLibrary:
		folders = nil
	case "":
	default:
		folder, err := filepath.Abs(options.Libraries)
		if err != nil {
			return nil, err
		}
		folders = append([]string{folder}, folders...)
	}
	family := rocm.Family{
		Vendor: hal.DCU, PCIVendor: pciVendor, Modules: []string{"hycu", "hydcu", "amdgpu"}, SerialIDs: true,
		Load: func(path string) (rocm.Library, error) {
			return load(path, find(append([]string{filepath.Dir(path)}, folders...), dmiName))
		},
	}
	return rocm.Open(ctx, family, options.SysfsRoot, find(folders, rsmiName), options.Timeout)
}

// find returns a path in each folder: that of the library with the shortest version suffix, or where it would be.
func find(folders []string, name string) []string {
	paths := make([]string, len(folders))
	for i, folder := range folders {
		paths[i] = filepath.Join(folder, append(sysfs.Dir(folder).List(name), name)[0])
	}
	return paths
}
