package dcu

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/clib"
	"github.com/inlay-scheduler/inlay/hal/internal/rocm"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// The libraries' constants.
const (
	vram, current, powerSensor    = clib.Word(0), clib.Word(0), clib.Word(0)
	edgeSensor, junctionSensor    = clib.Word(0), clib.Word(1)
	blockUMC, blockSDMA, blockGFX = clib.Word(1), clib.Word(2), clib.Word(4)
	linkXGMI                      = 2
	processSize, processVRAM      = 32, 8
	// In dmi's description of a card.
	infoNameLength, infoComputeUnits, infoMemory, infoIndex = 256, 256, 264, 288
)

const (
	maxCards     = 1024
	maxProcesses = 1 << 14
)

// These numbers are not AMD SMI's.
var statuses = map[uint32]clib.Meaning{
	1: {Text: "invalid argument"}, 3: {Text: "file error"}, 5: {Text: "out of resources"}, 8: {Text: "initialisation error"},
	10: {Text: "not found"}, 11: {Text: "buffer too small"}, 15: {Text: "unexpected data"},

	2: {Text: "not supported", Kind: clib.Absent}, 4: {Text: "no permission", Kind: clib.Absent},
	9: {Text: "not implemented", Kind: clib.Absent}, 14: {Text: "no data", Kind: clib.Absent},

	16: {Text: "busy", Kind: clib.Busy},
}

// Newer releases say HCU. HAMi's word for the vendor is added when a card is registered.
var vendorWord = regexp.MustCompile(`^[DH]CU[- ]`)

type rsmi struct {
	*clib.Library
	// dmi may be nil. Before release 7.6 only it knows the number of CUs.
	dmi     *clib.Library
	dmiPath string
	count   uint64
}

func load(path string, dmiPaths []string) (rocm.Library, error) {
	library, err := clib.Open(path, "rsmi_", statuses)
	if err != nil {
		return nil, err
	}
	r := &rsmi{Library: library}
	// After a failed start the count of cards would still succeed.
	if err := r.Restart(); err != nil {
		return nil, err
	}
	for _, dmiPath := range dmiPaths {
		if r.dmi, err = clib.Open(dmiPath, "dmi", nil); err == nil {
			r.dmiPath = dmiPath
			break
		}
	}
	return r, nil
}

func (r *rsmi) Version() string {
	if r.dmi == nil {
		return "without " + dmiName
	}
	return "with " + r.dmiPath
}

func (r *rsmi) Restart() error { return r.Start(0) }

func (r *rsmi) List() ([]rocm.Handle, error) {
	count, err := r.Try("num_monitor_devices")
	r.count = min(count.U32(0).Value, maxCards)
	var handles []rocm.Handle
	for i := range clib.Word(r.count) {
		// AMD's library answers these same calls, about AMD's cards.
		if id := r.Get("dev_pci_id_get", i).U64(0); id.Known && r.Get("dev_vendor_id_get", i).U16(0).Value == pciVendor {
			handles = append(handles, rocm.Handle{Value: uintptr(i), Domain: id.Value >> 32, Location: id.Value & 0xffff})
		}
	}
	return handles, err
}

func (r *rsmi) Describe(handle rocm.Handle) rocm.Facts {
	i := clib.Word(handle.Value)
	info := r.info(i)
	name, _, _ := strings.Cut(cmp.Or(info.Text(0, infoNameLength), r.Text("dev_name_get", i)), ",")
	return rocm.Facts{
		Index: hal.Known(int(i)), Serial: r.Text("dev_serial_number_get", i), UniqueID: units.Unless(r.Get("dev_unique_id_get", i).U64(0), 0),
		Model: vendorWord.ReplaceAllString(name, ""), Product: units.As[uint16](r.Get("dev_id_get", i).U16(0)),
		Memory:       units.MiB(units.Unless(r.Get("dev_memory_total_get", i, vram).U64(0).Or(info.U64(infoMemory)), 0)),
		ComputeUnits: units.As[int](units.Unless(r.Get("dev_cu_num_get", i).U32(0).Or(info.U32(infoComputeUnits)), 0)),
		NUMA:         units.As[int](r.Get("topo_get_numa_node_number", i).U32(0)),
		RenderMinor:  units.As[int](r.Get("dev_drm_render_minor_get", i).U32(0)),
	}
}

// info returns dmi's description of a card. That has no PCI address, so it counts only if dmi numbers the same
// cards as rsmi.
func (r *rsmi) info(i clib.Word) clib.Buffer {
	if r.dmi == nil || r.dmi.Get("GetDeviceCount").U32(0).Value != r.count {
		return nil
	}
	if info := r.dmi.Get("GetDeviceInfo", i); info.U32(infoIndex) == hal.Known(uint64(i)) {
		return info
	}
	return nil
}

func (r *rsmi) Linked(a, b rocm.Handle) bool {
	return r.Get("topo_get_link_type", clib.Word(a.Value), clib.Word(b.Value), clib.NewBuffer(0)).U32(0).Value == linkXGMI
}

func (r *rsmi) Check(handle rocm.Handle) rocm.Health {
	i := clib.Word(handle.Value)
	return rocm.Health{Fault: r.Fault("dev_memory_usage_get", i, vram), Uncorrected: r.uncorrected(i)}
}

func (r *rsmi) uncorrected(i clib.Word) (sum units.Raw) {
	for _, block := range []clib.Word{blockUMC, blockSDMA, blockGFX} {
		sum = units.Sum(sum, r.Get("dev_ecc_count_get", i, block).U64(8))
	}
	return sum
}

func (r *rsmi) Measure(handle rocm.Handle, _ bool) hal.Usage {
	i := clib.Word(handle.Value)
	temperature := r.Get("dev_temp_metric_get", i, edgeSensor, current).I64(0)
	if !temperature.Known {
		temperature = r.Get("dev_temp_metric_get", i, junctionSensor, current).I64(0)
	}
	return hal.Usage{
		Memory: units.MiB(r.Get("dev_memory_usage_get", i, vram).U64(0)), Utilization: units.Percent(r.Get("dev_busy_percent_get", i).U32(0)),
		Temperature: units.Scaled[hal.Celsius](temperature, 1e3), Power: units.Scaled[hal.Watts](r.Get("dev_power_ave_get", i, powerSensor).U64(0), 1e6),
		UncorrectedErrors: r.uncorrected(i), Processes: r.processes(i),
	}
}

func (r *rsmi) processes(i clib.Word) (unknown hal.Reading[[]hal.Process]) {
	count, err := r.Try("compute_process_info_get", clib.Word(0))
	// More may start before the next call.
	capacity := int(min(count.U32(0).Value, maxProcesses)) + 64
	count, array := clib.Count(capacity), clib.NewBuffer(capacity*processSize)
	if err != nil || r.Call("compute_process_info_get", array, count) != nil {
		return unknown
	}
	var processes []hal.Process
	for n := range min(int(count.U32(0).Value), capacity) {
		pid := array.U32(n * processSize).Value
		process, err := r.Try("compute_process_info_by_device_get", clib.Word(pid), i)
		if clib.IsAbsent(err) {
			return unknown
		}
		// The list is the whole machine's: a process may be on another card, or have ended.
		if bytes := process.U64(processVRAM); bytes.Value > 0 {
			processes = append(processes, hal.Process{PID: int(pid), Memory: units.MiB(bytes)})
		}
	}
	return units.Processes(processes)
}
