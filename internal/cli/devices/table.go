package devices

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/inlay-scheduler/inlay/hal"
)

// table has a row for each device, and then says where each vendor's facts came from.
func table(devices []hal.Device, usage map[string]hal.Usage) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) }
	row("#", "ID", "MODEL", "PARTITION", "MEMORY", "UNITS", "NUMA", "LINKS", "USED", "BUSY", "TEMP", "POWER", "PROCESSES", "HEALTH")
	var sources []string
	for i, d := range devices {
		u := usage[d.ID]
		row(strconv.Itoa(i), d.ID, d.Model, part(d), show(d.Memory, "%d MiB"), d.ComputeUnits.String(), d.NUMA.String(), links(d, devices),
			show(u.Memory, "%d MiB"), show(u.Utilization, "%d%%"), show(u.Temperature, "%.0f C"), show(u.Power, "%.0f W"),
			hal.Reading[int]{Value: len(u.Processes.Value), Known: u.Processes.Known}.String(), health(d))
		source := fmt.Sprintf("%s: driver %s, read through %s\n", d.Vendor, cmp.Or(d.Driver.Version, "unknown"), d.Driver.Source)
		if !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	_ = w.Flush()
	return text.String() + "\n" + strings.Join(sources, "")
}

func show[T any](r hal.Reading[T], format string) string {
	if !r.Known {
		return r.String()
	}
	return fmt.Sprintf(format, r.Value)
}

func health(d hal.Device) string {
	if d.Healthy {
		return "healthy"
	}
	return "unhealthy: " + d.Fault
}

func part(d hal.Device) string {
	p := d.Partition
	switch {
	case p.MIG != "":
		return p.MIG
	case p.Compute != "" || p.Memory != "":
		return strings.Trim(p.Compute+"/"+p.Memory, "/")
	case p.Index > 0 || strings.HasSuffix(d.ID, "-p0"):
		return "unknown"
	}
	return "-"
}

// links names a device's peers by their rows, as in "xgmi 0-2,5".
func links(d hal.Device, devices []hal.Device) string {
	var kinds []string
	for _, kind := range []hal.Link{hal.XGMI, hal.NVLink, hal.PCIeSwitch} {
		linked := func(i int) bool { return i < len(devices) && d.Links[devices[i].ID] == kind }
		var runs []string
		for i := 0; i < len(devices); i++ {
			if !linked(i) {
				continue
			}
			run := strconv.Itoa(i)
			if linked(i + 1) {
				for linked(i + 1) {
					i++
				}
				run += "-" + strconv.Itoa(i)
			}
			runs = append(runs, run)
		}
		if runs != nil {
			kinds = append(kinds, string(kind)+" "+strings.Join(runs, ","))
		}
	}
	return cmp.Or(strings.Join(kinds, "; "), "-")
}
