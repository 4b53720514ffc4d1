package devices

import (
	"encoding/json"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
)

// A record is one device in the JSON output. Fields may be added, but none may change.
type record struct {
	ID           string               `json:"id"`
	Vendor       hal.Vendor           `json:"vendor"`
	Model        string               `json:"model"`
	Memory       hal.Reading[hal.MiB] `json:"memoryMiB"`
	ComputeUnits hal.Reading[int]     `json:"computeUnits"`
	NUMA         hal.Reading[int]     `json:"numa"`
	Healthy      bool                 `json:"healthy"`

	Fault        string              `json:"fault,omitempty"`
	Index        int                 `json:"index"`
	Address      string              `json:"address,omitempty"`
	Architecture string              `json:"architecture,omitempty"`
	Partition    partition           `json:"partition,omitzero"`
	Links        map[string]hal.Link `json:"links"`
	Files        []string            `json:"files,omitempty"`
	Driver       string              `json:"driver,omitempty"`
	Source       string              `json:"source"`

	MemoryUsed        hal.Reading[hal.MiB]     `json:"memoryUsedMiB"`
	Utilization       hal.Reading[hal.Percent] `json:"utilization"`
	Temperature       hal.Reading[hal.Celsius] `json:"celsius"`
	Power             hal.Reading[hal.Watts]   `json:"watts"`
	UncorrectedErrors hal.Reading[uint64]      `json:"uncorrectedErrors"`
	Processes         []process                `json:"processes"`
}

type partition struct {
	Index   int    `json:"index"`
	Compute string `json:"compute,omitempty"`
	Memory  string `json:"memory,omitempty"`
	MIG     string `json:"mig,omitempty"`
}

type process struct {
	PID         int                      `json:"pid"`
	Memory      hal.Reading[hal.MiB]     `json:"memoryMiB"`
	Utilization hal.Reading[hal.Percent] `json:"utilization"`
}

func encode(devices []hal.Device, usage map[string]hal.Usage, indent bool) (string, error) {
	records := make([]record, len(devices))
	for i, d := range devices {
		u := usage[d.ID]
		records[i] = record{
			ID: d.ID, Vendor: d.Vendor, Model: d.Model, Memory: d.Memory, ComputeUnits: d.ComputeUnits, NUMA: d.NUMA, Healthy: d.Healthy,
			Fault: d.Fault, Index: d.Index, Address: d.Address, Architecture: d.Architecture, Partition: partition(d.Partition),
			Links: d.Links, Files: d.Files, Driver: d.Driver.Version, Source: d.Driver.Source,
			MemoryUsed: u.Memory, Utilization: u.Utilization, Temperature: u.Temperature, Power: u.Power, UncorrectedErrors: u.UncorrectedErrors,
		}
		// An empty list is not null, which is unknown.
		if u.Processes.Known {
			records[i].Processes = []process{}
		}
		for _, p := range u.Processes.Value {
			records[i].Processes = append(records[i].Processes, process(p))
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	if indent {
		encoder.SetIndent("", "  ")
	}
	err := encoder.Encode(records)
	return text.String(), err
}
