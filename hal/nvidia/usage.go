//go:build linux && cgo

package nvidia

import (
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// sampleWindow is how far back a process's utilisation looks. The driver takes a sample at least once a second.
const sampleWindow = 2 * time.Second

// measure returns the readings of a card's devices, by ID.
func (l *library) measure(c card) map[string]hal.Usage {
	if c.trouble != "" {
		return nil
	}
	readings := map[string]hal.Usage{}
	for i, m := range c.members {
		usage := hal.Usage{Memory: units.MiB(l.used(m.handle)), Processes: l.processes(m.handle, c.mig)}
		if !c.mig && l.has("DeviceGetUtilizationRates") {
			rates, ret := c.handle.GetUtilizationRates()
			usage.Utilization = units.Percent(raw(rates.Gpu, ret))
		}
		if i == 0 {
			usage.UncorrectedErrors = l.uncorrected(c.handle)
		}
		if i == 0 && l.has("DeviceGetTemperature") {
			usage.Temperature = units.Scaled[hal.Celsius](raw(c.handle.GetTemperature(nvml.TEMPERATURE_GPU)), 1)
		}
		if i == 0 && l.has("DeviceGetPowerUsage") {
			usage.Power = units.Scaled[hal.Watts](raw(c.handle.GetPowerUsage()), 1e3)
		}
		readings[m.device.ID] = usage
	}
	return readings
}

// used prefers the newer call, as nvidia-smi does: the older counts what the driver keeps for itself.
func (l *library) used(handle nvml.Device) units.Raw {
	if l.has("DeviceGetMemoryInfo_v2") {
		if memory, ret := handle.GetMemoryInfo_v2(); ret == nvml.SUCCESS {
			return hal.Known(memory.Used)
		}
	}
	memory, ret := handle.GetMemoryInfo()
	return raw(memory.Used, ret)
}

func (l *library) processes(handle nvml.Device, mig bool) (unknown hal.Reading[[]hal.Process]) {
	if !l.has("DeviceGetComputeRunningProcesses_v3") && !l.has("DeviceGetComputeRunningProcesses") {
		return unknown
	}
	running, ret := handle.GetComputeRunningProcesses()
	if ret != nvml.SUCCESS {
		return unknown
	}
	var busy hal.Reading[map[uint32]uint64]
	if len(running) > 0 && !mig {
		busy = l.busy(handle)
	}
	var processes []hal.Process
	for _, p := range running {
		processes = append(processes, hal.Process{
			PID: int(p.Pid), Memory: units.MiB(units.Unless(hal.Known(p.UsedGpuMemory), math.MaxUint64)),
			Utilization: units.Percent(units.If(busy.Known, busy.Value[p.Pid])),
		})
	}
	return units.Processes(processes)
}

// busy returns the latest utilisation by PID. A process that was idle has no sample.
func (l *library) busy(handle nvml.Device) hal.Reading[map[uint32]uint64] {
	if !l.has("DeviceGetProcessUtilization") {
		return hal.Reading[map[uint32]uint64]{}
	}
	samples, ret := handle.GetProcessUtilization(uint64(time.Now().Add(-sampleWindow).UnixMicro()))
	if ret != nvml.SUCCESS {
		return units.If[map[uint32]uint64](ret == nvml.ERROR_NOT_FOUND, nil)
	}
	busy, when := map[uint32]uint64{}, map[uint32]uint64{}
	for _, sample := range samples {
		if sample.TimeStamp >= when[sample.Pid] {
			busy[sample.Pid], when[sample.Pid] = uint64(sample.SmUtil), sample.TimeStamp
		}
	}
	return hal.Known(busy)
}
