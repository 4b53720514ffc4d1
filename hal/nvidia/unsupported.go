//go:build !(linux && cgo)

package nvidia

import (
	"context"
	"errors"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
)

// Open says that this build cannot use NVML.
func Open(_ context.Context, options Options) (hal.Backend, error) {
	var tried probe.Tried
	tried.Add("libnvidia-ml.so.1", errors.New("this build cannot load it; build for Linux with CGO_ENABLED=1"))
	return nil, tried.Nothing(name, sysfs.Root(options.SysfsRoot), pciVendor)
}
