package amd

import (
	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/clib"
	"github.com/inlay-scheduler/inlay/hal/internal/rocm"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// The library's constants.
const (
	initGPUs                  = clib.Word(2)
	vram, current             = clib.Word(0), clib.Word(0)
	edgeSensor, hotspotSensor = clib.Word(0), clib.Word(1)
	typeGPU, linkXGMI         = 1, 2
)

const (
	maxHandles   = 1024
	maxProcesses = 1 << 14
)

// smi is libamd_smi.so. Without a layout it uses only the calls whose outputs have never moved.
type smi struct {
	*clib.Library
	version version
	layout  *layout
}

func load(path string) (rocm.Library, error) {
	library, err := clib.Open(path, "amdsmi_", statuses)
	if err != nil {
		return nil, err
	}
	s := &smi{Library: library}
	if err := s.Restart(); err != nil {
		return nil, err
	}
	// Generation 24 tells its version only once it has started.
	out := s.Get("get_lib_version")
	s.version = version{out.U32(0).Value, out.U32(4).Value}
	s.layout = s.version.layout()
	return s, nil
}

func (s *smi) Version() string {
	if s.layout == nil {
		return "AMD SMI " + s.version.String() + ", an unknown release: names, power and processes come from sysfs"
	}
	return "AMD SMI " + s.version.String()
}

func (s *smi) Restart() error { return s.Start(initGPUs) }

func (s *smi) List() ([]rocm.Handle, error) {
	sockets, err := s.handles("get_socket_handles")
	if err != nil {
		return nil, err
	}
	var found []rocm.Handle
	for _, socket := range sockets {
		// A card that the library cannot list is left to sysfs.
		processors, _ := s.handles("get_processor_handles", socket)
		for _, processor := range processors {
			if s.Get("get_processor_type", processor).U32(0).Value != typeGPU {
				continue
			}
			// The two calls put the domain in different bits, and only the first has room for the partition.
			if id := s.Get("get_gpu_bdf_id", processor).U64(0); id.Known {
				found = append(found, rocm.Handle{Value: uintptr(processor), Domain: id.Value >> 32, Location: id.Value & 0xffffffff})
			} else if bdf := s.Get("get_gpu_device_bdf", processor).U64(0); bdf.Known {
				found = append(found, rocm.Handle{Value: uintptr(processor), Domain: bdf.Value >> 16, Location: bdf.Value & 0xffff})
			}
		}
	}
	return found, nil
}

// handles asks for the count first, since the library fills a short array without a word.
func (s *smi) handles(name string, parent ...clib.Arg) ([]clib.Word, error) {
	count := clib.Count(0)
	if err := s.Call(name, append(parent, count, clib.Word(0))...); err != nil {
		return nil, err
	}
	n := int(min(count.U32(0).Value, maxHandles))
	count, array := clib.Count(n), clib.NewBuffer(8*n)
	if err := s.Call(name, append(parent, count, array)...); err != nil {
		return nil, err
	}
	handles := make([]clib.Word, min(n, int(count.U32(0).Value)))
	for i := range handles {
		handles[i] = clib.Word(array.U64(8 * i).Value)
	}
	return handles, nil
}

// Describe leaves out the library's UUID, which a card's partitions share.
func (s *smi) Describe(handle rocm.Handle) rocm.Facts {
	h := clib.Word(handle.Value)
	facts := rocm.Facts{
		Memory: units.MiB(units.Unless(s.Get("get_gpu_memory_total", h, vram).U64(0), 0)),
		NUMA:   units.As[int](s.Get("get_gpu_topo_numa_affinity", h).U32(0)),
	}
	l := s.layout
	if l == nil {
		return facts
	}
	asic := s.Get("get_gpu_asic_info", h)
	facts.Model, facts.Product = asic.Text(0, l.nameLength), units.As[uint16](units.Unless(asic.U64(l.deviceID), 0))
	// What the library calls the serial is sysfs's unique_id.
	facts.UniqueID = units.Unless(units.Unless(sysfs.Number(asic.Text(l.serial, l.serialLength), 16), 0), 1<<64-1)
	if l.computeUnits != 0 {
		facts.ComputeUnits = units.As[int](units.Unless(asic.U32(l.computeUnits), 0))
	}
	numbers := s.Get("get_gpu_enumeration_info", h)
	facts.RenderMinor, facts.CardNumber = units.As[int](numbers.U32(0)), units.As[int](numbers.U32(4))
	return facts
}

func (s *smi) Linked(a, b rocm.Handle) bool {
	// Some builds of 26.0 swap the numbers of PCIe and XGMI, and nothing tells which.
	return s.version != version{26, 0} &&
		s.Get("topo_get_link_type", clib.Word(a.Value), clib.Word(b.Value), clib.NewBuffer(0)).U32(0).Value == linkXGMI
}

func (s *smi) Check(handle rocm.Handle) rocm.Health {
	h := clib.Word(handle.Value)
	return rocm.Health{
		Fault: s.Fault("get_gpu_memory_usage", h, vram), Uncorrected: s.uncorrected(h),
		Modes: rocm.Modes{Compute: s.Text("get_gpu_compute_partition", h), Memory: s.Text("get_gpu_memory_partition", h)},
	}
}

func (s *smi) uncorrected(h clib.Word) units.Raw { return s.Get("get_gpu_total_ecc_count", h).U64(8) }

func (s *smi) Measure(handle rocm.Handle, first bool) hal.Usage {
	h := clib.Word(handle.Value)
	usage := hal.Usage{
		Memory:      units.MiB(s.Get("get_gpu_memory_usage", h, vram).U64(0)),
		Utilization: units.Percent(s.Get("get_gpu_activity", h).U32(0)),
	}
	if first {
		usage.Temperature, usage.UncorrectedErrors = s.temperature(h), s.uncorrected(h)
	}
	if s.layout == nil {
		return usage
	}
	usage.Processes = s.processes(h)
	if first {
		// MI300 fills in one field and MI200 the other. The one left out is 0, or all ones in 16 or 32 bits.
		power := s.Get("get_power_info", h)
		watts := func(offset int) units.Raw { return units.Unless(units.Unless(power.U32(offset), 0xffff), 0) }
		usage.Power = units.Scaled[hal.Watts](watts(s.layout.currentPower).Or(watts(s.layout.averagePower)), 1)
	}
	return usage
}

func (s *smi) temperature(h clib.Word) hal.Reading[hal.Celsius] {
	for _, sensor := range []clib.Word{edgeSensor, hotspotSensor} {
		raw := units.Unless(units.Unless(s.Get("get_temp_metric", h, sensor, current).I64(0), 0xffff), 0xffffffff)
		switch {
		case raw.Value > 1000:
			// The headers promise thousandths, though the code that we have read gives degrees.
			return units.Scaled[hal.Celsius](raw, 1e3)
		case raw.Known:
			return units.Scaled[hal.Celsius](raw, 1)
		}
	}
	return hal.Reading[hal.Celsius]{}
}

func (s *smi) processes(h clib.Word) hal.Reading[[]hal.Process] {
	l := s.layout
	for capacity := 16; capacity <= maxProcesses; {
		count, array := clib.Count(capacity), clib.NewBuffer(capacity*l.processSize)
		err := s.Call("get_gpu_process_list", h, count, array)
		n := int(count.U32(0).Value)
		if n > capacity && (err == nil || clib.HasStatus(err, outOfResources)) {
			capacity = 2 * n
			continue
		}
		if err != nil {
			break
		}
		var processes []hal.Process
		for i := range n {
			process := array[i*l.processSize:]
			bytes := units.Unless(process.U64(l.vram), 0).Or(process.U64(l.memory))
			processes = append(processes, hal.Process{PID: int(process.U32(l.pid).Value), Memory: units.MiB(bytes)})
		}
		return units.Processes(processes)
	}
	return hal.Reading[[]hal.Process]{}
}
