//go:build linux && cgo

package nvidia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
	"github.com/inlay-scheduler/inlay/hal/internal/watchdog"
)

// A library is NVML, started.
type library struct {
	nvml.Interface
	file *dl.DynamicLibrary
	root sysfs.Dir
	// events is nil if the library has none.
	events nvml.EventSet
	count  int
	driver hal.Driver
	// capabilities is read when the first MIG instance is found.
	capabilities func() map[string]string
}

// has must guard every call that an old driver may lack: go-nvml ends the process on one that is missing.
func (l *library) has(functions ...string) bool {
	for _, function := range functions {
		if l.file.Lookup("nvml"+function) != nil {
			return false
		}
	}
	return true
}

// Open returns the backend, which is also a hal.Meter. Its error lists the paths that it tried.
func Open(ctx context.Context, options Options) (hal.Backend, error) {
	// After the loader's own path come the places where a cloud's installer and a driver container put it.
	paths := []string{"libnvidia-ml.so.1", "/usr/local/nvidia/lib64/libnvidia-ml.so.1", "/run/nvidia/driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"}
	if options.Library != "" {
		paths = append([]string{options.Library}, paths...)
	}
	if options.IgnoredXIDs == nil {
		options.IgnoredXIDs = ApplicationXIDs()
	}
	root := sysfs.Root(options.SysfsRoot)
	var tried probe.Tried
	for _, path := range paths {
		l, err := load(path, root)
		if err != nil {
			tried.Add(path, err)
			continue
		}
		// From here on this library's symbols would hide those of any other.
		if _, err = probe.Start(ctx, options.Timeout, func() (struct{}, error) { return struct{}{}, l.start() }); err != nil {
			tried.Add(path, err)
			switch {
			case errors.Is(err, nvml.ERROR_DRIVER_NOT_LOADED), errors.Is(err, hal.ErrAbsent):
				return nil, tried.Nothing(name, root, pciVendor)
			case errors.Is(err, nvml.ERROR_LIB_RM_VERSION_MISMATCH):
				err = errors.New("the library and the kernel driver are of different versions, as after an upgrade; reload the driver or restart the machine")
			}
			return nil, tried.Failure(name, err)
		}
		b := &backend{library: l, ignored: options.IgnoredXIDs, lines: watchdog.Lines{Timeout: options.Timeout}, cards: make([]card, l.count)}
		// This first look finds the cards; the caller's finds the links between them.
		if _, err := b.Devices(ctx); err != nil {
			return nil, errors.Join(err, b.Close())
		}
		return b, nil
	}
	return nil, tried.Nothing(name, root, pciVendor)
}

// load opens the file itself, because go-nvml drops the loader's reason for failing. It never closes it: the
// addresses of its functions stay bound in this program.
func load(path string, root sysfs.Dir) (*library, error) {
	l := &library{Interface: nvml.New(nvml.WithLibraryPath(path)), file: dl.New(path, dl.RTLD_LAZY|dl.RTLD_LOCAL), root: root}
	l.capabilities = sync.OnceValue(func() map[string]string { return readCapabilities(root) })
	if err := l.file.Open(); err != nil {
		return nil, err
	}
	for _, function := range []string{
		"Init_v2", "Shutdown", "ErrorString", "SystemGetDriverVersion", "DeviceGetCount_v2", "DeviceGetHandleByIndex_v2",
		"DeviceGetUUID", "DeviceGetName", "DeviceGetMinorNumber", "DeviceGetPciInfo_v3", "DeviceGetMemoryInfo",
	} {
		if !l.has(function) {
			return nil, fmt.Errorf("it has no function nvml%s", function)
		}
	}
	return l, nil
}

func (l *library) start() error {
	if ret := l.Init(); ret != nvml.SUCCESS {
		return failure("nvmlInit", ret)
	}
	var ret nvml.Return
	if l.count, ret = l.DeviceGetCount(); ret != nvml.SUCCESS || l.count == 0 {
		err := cmp.Or(failure("nvmlDeviceGetCount", ret), hal.ErrAbsent)
		l.stop()
		return err
	}
	version, _ := l.SystemGetDriverVersion()
	l.driver = hal.Driver{Version: units.Text(version), SourceVersion: l.root.Text("module/nvidia/srcversion"), Source: l.file.Name + " (NVML)"}
	if l.has("EventSetCreate", "EventSetFree", "EventSetWait_v2", "DeviceGetSupportedEventTypes", "DeviceRegisterEvents") {
		if events, ret := l.EventSetCreate(); ret == nvml.SUCCESS {
			l.events = events
		}
	}
	return nil
}

func (l *library) stop() {
	if l.events != nil {
		_ = l.events.Free()
	}
	_ = l.Shutdown()
}

// failure returns nil for success.
func failure(function string, ret nvml.Return) error {
	if ret == nvml.SUCCESS {
		return nil
	}
	return fmt.Errorf("%s gave status %d, %w", function, int(ret), ret)
}

// raw makes a reading of a call's results.
func raw[T int | uint32 | uint64](value T, ret nvml.Return) units.Raw {
	return units.If(ret == nvml.SUCCESS, uint64(value))
}
