package rocm

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

// A folder is what a card's own folder in sysfs says. Reading it calls the card's driver, and so may hang.
type folder struct {
	Facts
	Health
	present, silent bool
	// noNUMA is the kernel's word that the card has no NUMA node, which is more than not saying.
	noNUMA   bool
	rootPort string
}

func (m machine) readFolder(address string) folder {
	dir := m.root.Bus().In(address)
	if !dir.Exists() {
		return folder{}
	}
	if dir.Silent() {
		return folder{present: true, silent: true}
	}
	f := folder{
		Facts: Facts{
			UniqueID: units.Unless(dir.Hex("unique_id"), 0), Serial: dir.Text("serial_number"), Model: dir.Text("product_name"),
			Product: units.As[uint16](dir.Hex("device")), Memory: units.MiB(units.Unless(dir.Decimal("mem_info_vram_total"), 0)), NUMA: dir.NUMA(),
		},
		Health:  Health{Uncorrected: uncorrected(dir), Modes: Modes{dir.Text("current_compute_partition"), dir.Text("current_memory_partition")}},
		present: true, rootPort: dir.RootPort(),
	}
	f.noNUMA = !f.NUMA.Known && dir.Text("numa_node") == "-1"
	f.RenderMinor, f.CardNumber = drmNumbers(dir)
	return f
}

func uncorrected(card sysfs.Dir) (sum units.Raw) {
	for _, name := range card.In("ras").List("") {
		if strings.HasSuffix(name, "_err_count") {
			sum = units.Sum(sum, card.In("ras").Table(name)["ue"])
		}
	}
	return sum
}

// measure returns the readings of a card's devices, in order.
func (m machine) measure(address string, members []member) []hal.Usage {
	dir := m.root.Bus().In(address)
	usage := make([]hal.Usage, len(members))
	first := &usage[0]
	first.Utilization, first.UncorrectedErrors = units.Percent(dir.Decimal("gpu_busy_percent")), uncorrected(dir)
	for _, name := range dir.In("hwmon").List("hwmon") {
		monitor := dir.In("hwmon").In(name)
		first.Temperature = first.Temperature.Or(units.Scaled[hal.Celsius](temperature(monitor), 1e3))
		first.Power = first.Power.Or(units.Scaled[hal.Watts](monitor.Decimal("power1_average").Or(monitor.Decimal("power1_input")), 1e6))
	}
	for i, member := range members {
		var bytes units.Raw
		usage[i].Processes, bytes = m.processes(member.gpuID)
		// The card's own figure is for all its partitions together.
		if !member.partial {
			bytes = dir.Decimal("mem_info_vram_used").Or(bytes)
		}
		usage[i].Memory = units.MiB(bytes)
	}
	return usage
}

// temperature goes by label, since the sensors' numbers differ between cards and MI300 has none on the edge.
func temperature(monitor sysfs.Dir) units.Raw {
	sensors := map[string]units.Raw{}
	for _, name := range monitor.List("temp") {
		if sensor, ok := strings.CutSuffix(name, "_input"); ok {
			label := monitor.Text(sensor + "_label")
			sensors[label] = sensors[label].Or(monitor.Decimal(name))
		}
	}
	return sensors["edge"].Or(sensors["junction"]).Or(sensors[""])
}

// processes returns a device's users, and the bytes that they hold together.
func (m machine) processes(gpuID uint64) (hal.Reading[[]hal.Process], units.Raw) {
	dir := m.kfd().In("proc")
	if gpuID == 0 || !dir.Exists() {
		return hal.Reading[[]hal.Process]{}, units.Raw{}
	}
	var processes []hal.Process
	var total uint64
	for _, pid := range dir.Numbered("") {
		// A process has a file for every device that it could use.
		if bytes := dir.In(strconv.Itoa(pid)).Decimal(fmt.Sprint("vram_", gpuID)); bytes.Value > 0 {
			processes, total = append(processes, hal.Process{PID: pid, Memory: units.MiB(bytes)}), total+bytes.Value
		}
	}
	return hal.Known(processes), hal.Known(total)
}
