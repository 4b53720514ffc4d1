//go:build linux && cgo

package nvidia

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/probe"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// A card is the last good description of one. Its slices are replaced, never changed.
type card struct {
	// handle is nil until the card has answered.
	handle  nvml.Device
	whole   hal.Device
	wiring  wiring
	mig     bool
	members []member
	// trouble says why the card did not answer last time, and damage what is wrong with one that did.
	trouble, damage string
}

// A member is one device of a card: the card itself, or a MIG instance.
type member struct {
	handle nvml.Device
	device hal.Device
	// gpuInstance and computeInstance are an instance's ids in events.
	gpuInstance, computeInstance uint32
}

// check returns the card as it is now.
func (l *library) check(index int, cards []card) card {
	c := cards[index]
	var err error
	if c.handle == nil {
		err = l.describe(index, &c)
	}
	if err == nil {
		err = alive(c.handle)
	}
	if err == nil {
		err = l.divide(&c)
	}
	switch {
	case errors.Is(err, nvml.ERROR_GPU_IS_LOST):
		c.trouble = probe.Lost
	case errors.Is(err, nvml.ERROR_RESET_REQUIRED):
		c.trouble = "the card needs a reset"
	case err != nil:
		c.trouble = err.Error()
	default:
		c.trouble, c.damage = "", l.damage(c.handle)
		l.meet(&c, cards)
	}
	return c
}

// alive fails if the card keeps failing a simple query. That it cannot or may not answer it is no fault.
func alive(handle nvml.Device) error {
	var ret nvml.Return
	for range 3 {
		if _, ret = handle.GetMemoryInfo(); ret == nvml.SUCCESS || absent(ret) {
			return nil
		}
	}
	return failure("nvmlDeviceGetMemoryInfo", ret)
}

func absent(ret nvml.Return) bool {
	return ret == nvml.ERROR_NOT_SUPPORTED || ret == nvml.ERROR_NO_PERMISSION || ret == nvml.ERROR_FUNCTION_NOT_FOUND
}

func (l *library) damage(handle nvml.Device) string {
	if l.has("DeviceGetRemappedRows") {
		if _, _, _, failed, ret := handle.GetRemappedRows(); ret == nvml.SUCCESS && failed {
			return "the card could not replace a bad row of memory"
		}
	}
	return probe.ECC(l.uncorrected(handle))
}

// uncorrected counts since the driver was loaded or the card reset.
func (l *library) uncorrected(handle nvml.Device) units.Raw {
	if !l.has("DeviceGetTotalEccErrors") {
		return units.Raw{}
	}
	return raw(handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC))
}

// describe fills in what never changes.
func (l *library) describe(index int, c *card) error {
	handle, ret := l.DeviceGetHandleByIndex(index)
	if ret != nvml.SUCCESS {
		return failure("nvmlDeviceGetHandleByIndex", ret)
	}
	id, ret := handle.GetUUID()
	if ret != nvml.SUCCESS {
		return failure("nvmlDeviceGetUUID", ret)
	}
	model, _ := handle.GetName()
	memory, ret := handle.GetMemoryInfo()
	if ret != nvml.SUCCESS && !absent(ret) {
		return failure("nvmlDeviceGetMemoryInfo", ret)
	}
	d := hal.Device{ID: id, Vendor: hal.NVIDIA, Model: cmp.Or(units.Text(model), "NVIDIA"), Index: index, Memory: units.MiB(raw(memory.Total, ret))}
	if pci, ret := handle.GetPciInfo(); ret == nvml.SUCCESS {
		d.Address, d.Product = address(pci), hal.Known(uint16(pci.PciDeviceId>>16))
		// NVML's own NUMA id is only for cards that are NUMA nodes themselves.
		d.NUMA = l.root.Bus().In(d.Address).NUMA()
	}
	if minor, ret := handle.GetMinorNumber(); ret == nvml.SUCCESS {
		d.Files = []string{fmt.Sprint("/dev/nvidia", minor)}
	}
	d.Architecture, d.ComputeUnits = l.processors(handle)
	l.watch(handle)
	c.handle, c.whole, c.wiring, c.members = handle, d, l.wiring(handle), []member{{handle: handle, device: d}}
	return nil
}

// address reads the bus id, since the numeric fields lack the function. NVML writes eight digits of domain, in capitals.
func address(pci nvml.PciInfo) string {
	var text []byte
	for _, c := range pci.BusId {
		text = append(text, byte(c))
	}
	domain, bus, device, function := uint64(pci.Domain), uint64(pci.Bus), uint64(pci.Device), uint64(0)
	_, _ = fmt.Sscanf(string(text), "%x:%x:%x.%x", &domain, &bus, &device, &function)
	return sysfs.Address(domain, bus<<8|device<<3|function)
}

// processors derives the number of multiprocessors, which NVML gives only for MIG instances, from that of cores.
func (l *library) processors(handle nvml.Device) (architecture string, count hal.Reading[int]) {
	if !l.has("DeviceGetCudaComputeCapability") {
		return "", count
	}
	major, minor, ret := handle.GetCudaComputeCapability()
	if ret != nvml.SUCCESS {
		return "", count
	}
	coresEach := 128
	if major == 7 || minor == 0 && (major == 6 || major == 8) {
		coresEach = 64
	}
	if major >= 5 && major <= 12 && l.has("DeviceGetNumGpuCores") {
		cores, ret := handle.GetNumGpuCores()
		count = units.If(ret == nvml.SUCCESS && cores > 0 && cores%coresEach == 0, cores/coresEach)
	}
	return fmt.Sprintf("sm_%d%d", major, minor), count
}
