//go:build linux && cgo

package nvidia

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// divide finds the card's devices. It leaves them as they were if it fails.
func (l *library) divide(c *card) error {
	mode, ret := nvml.DEVICE_MIG_DISABLE, nvml.ERROR_NOT_SUPPORTED
	if l.has("DeviceGetMigMode", "DeviceGetMaxMigDeviceCount", "DeviceGetMigDeviceHandleByIndex", "DeviceGetAttributes_v2", "DeviceGetGpuInstanceId", "DeviceGetComputeInstanceId") {
		// The pending mode means nothing until the card is reset.
		mode, _, ret = c.handle.GetMigMode()
	}
	if ret != nvml.SUCCESS && !absent(ret) {
		return failure("nvmlDeviceGetMigMode", ret)
	}
	if mode != nvml.DEVICE_MIG_ENABLE {
		c.mig, c.members = false, []member{{handle: c.handle, device: c.whole}}
		return nil
	}
	slots, ret := c.handle.GetMaxMigDeviceCount()
	if ret != nvml.SUCCESS {
		return failure("nvmlDeviceGetMaxMigDeviceCount", ret)
	}
	var members []member
	for slot := range slots {
		handle, ret := c.handle.GetMigDeviceHandleByIndex(slot)
		if ret == nvml.ERROR_NOT_FOUND {
			continue
		}
		if ret != nvml.SUCCESS {
			return failure("nvmlDeviceGetMigDeviceHandleByIndex", ret)
		}
		m, err := instance(handle, c.whole)
		if err != nil {
			return err
		}
		m.device.Partition.Index, m.device.Files = len(members), l.instanceFiles(m)
		members = append(members, m)
	}
	c.mig, c.members = true, members
	return nil
}

func instance(handle nvml.Device, whole hal.Device) (member, error) {
	id, idRet := handle.GetUUID()
	attributes, attributesRet := handle.GetAttributes()
	gpuInstance, gpuRet := handle.GetGpuInstanceId()
	computeInstance, computeRet := handle.GetComputeInstanceId()
	if err := failure("a query of a MIG instance", cmp.Or(idRet, attributesRet, gpuRet, computeRet)); err != nil {
		return member{}, err
	}
	device := whole
	device.ID, device.Memory, device.ComputeUnits = id, hal.Known(hal.MiB(attributes.MemorySizeMB)), hal.Known(int(attributes.MultiprocessorCount))
	model, _ := handle.GetName()
	_, named, _ := strings.Cut(units.Text(model), " MIG ")
	device.Partition.MIG = cmp.Or(named, profile(attributes, whole.Memory.Value))
	return member{handle, device, uint32(gpuInstance), uint32(computeInstance)}, nil
}

// instanceFiles adds to the card's file those of the two capabilities that open an instance.
func (l *library) instanceFiles(m member) []string {
	files := slices.Clone(m.device.Files)
	if len(files) == 0 {
		return nil
	}
	gpuInstance := fmt.Sprintf("gpu%s/gi%d", strings.TrimPrefix(files[0], "/dev/nvidia"), m.gpuInstance)
	for _, capability := range []string{gpuInstance + "/access", fmt.Sprintf("%s/ci%d/access", gpuInstance, m.computeInstance)} {
		if minor, listed := l.capabilities()[capability]; listed {
			files = append(files, "/dev/nvidia-caps/nvidia-cap"+minor)
		}
	}
	return files
}

// readCapabilities returns the minor number of each capability's file. The table is fixed while the driver is loaded.
func readCapabilities(root sysfs.Dir) map[string]string {
	table, _ := os.ReadFile(filepath.Join(string(root), "../proc/driver/nvidia-caps/mig-minors")) // Old drivers have no such files.
	minors := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			minors[fields[0]] = fields[1]
		}
	}
	return minors
}

// profile names an instance where the driver does not. An instance has whole eighths of the card's memory, less
// what the driver keeps, and is named for the full amount.
func profile(a nvml.DeviceAttributes, card hal.MiB) string {
	gib := math.Ceil(float64(a.MemorySizeMB) / 1024)
	if card > 0 {
		gib = math.Round(math.Ceil(8*float64(a.MemorySizeMB)/float64(card)) / 8 * math.Ceil(float64(card)/1024))
	}
	if a.ComputeInstanceSliceCount != a.GpuInstanceSliceCount {
		return fmt.Sprintf("%dc.%dg.%.0fgb", a.ComputeInstanceSliceCount, a.GpuInstanceSliceCount, gib)
	}
	return fmt.Sprintf("%dg.%.0fgb", a.GpuInstanceSliceCount, gib)
}
