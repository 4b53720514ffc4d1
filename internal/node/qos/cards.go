package qos

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const bytesPerMiB = 1 << 20

// CardMetrics are those that AddCard records.
var CardMetrics = []crane.Metric{
	crane.GPUUtilization, crane.GPUMemoryUsage, crane.GPUMemoryUtilization, crane.GPUTemperature, crane.GPUPower,
	crane.PodGPUUtilization, crane.PodGPUMemoryUsage, crane.PodGPUMemoryShare, crane.PodGPUTemperature, crane.PodGPUPower,
}

// A Card is a device, what it is doing, and who is on it.
type Card struct {
	hal.Device
	Usage hal.Usage
	// Shares holds the memory that each of the sample's pods was given of it.
	Shares map[*corev1.Pod]hal.MiB
	// Owner returns a process's pod, which is nil if it is in none, and whether that could be told.
	Owner func(pid int) (pod *corev1.Pod, known bool)
}

// AddCard records a card's series and those of its pods. A pod that was not given the card counts too, if it has
// found a way to use it.
func (s *Sample) AddCard(card Card) {
	about := Subject{Card: &card.Device}
	addKnown(s, crane.GPUUtilization, about, card.Usage.Utilization, 1)
	addKnown(s, crane.GPUMemoryUsage, about, card.Usage.Memory, bytesPerMiB)
	addKnown(s, crane.GPUTemperature, about, card.Usage.Temperature, 1)
	addKnown(s, crane.GPUPower, about, card.Usage.Power, 1)
	size := float64(card.Memory.Value)
	if size > 0 {
		addKnown(s, crane.GPUMemoryUtilization, about, card.Usage.Memory, 100/size)
	}

	processes, allPlaced := map[*corev1.Pod][]hal.Process{}, card.Usage.Processes.Known
	for _, process := range card.Usage.Processes.Value {
		pod, known := card.Owner(process.PID)
		processes[pod], allPlaced = append(processes[pod], process), allPlaced && known
	}
	for _, pod := range s.Pods {
		share, given := card.Shares[pod]
		if !given && processes[pod] == nil {
			continue
		}
		// Only if every process has been placed is a pod without any known to be idle.
		memory := hal.Reading[hal.MiB]{Known: allPlaced || processes[pod] != nil}
		busy := hal.Reading[hal.Percent]{Known: memory.Known}
		for _, process := range processes[pod] {
			memory = hal.Reading[hal.MiB]{Value: memory.Value + process.Memory.Value, Known: memory.Known && process.Memory.Known}
			busy = hal.Reading[hal.Percent]{Value: busy.Value + process.Utilization.Value, Known: busy.Known && process.Utilization.Known}
		}
		about.Pod = pod
		addKnown(s, crane.PodGPUUtilization, about, busy, 1)
		addKnown(s, crane.PodGPUMemoryUsage, about, memory, bytesPerMiB)
		addKnown(s, crane.PodGPUTemperature, about, card.Usage.Temperature, 1)
		addKnown(s, crane.PodGPUPower, about, card.Usage.Power, 1)

		use := &abi.CardUse{CardId: card.ID, MemoryBytes: -1, MemoryPercent: -1, UtilizationPercent: -1}
		if busy.Known {
			use.UtilizationPercent = float64(busy.Value)
		}
		if memory.Known {
			use.MemoryBytes = int64(memory.Value) * bytesPerMiB
			if size > 0 {
				use.MemoryPercent = 100 * float64(memory.Value) / size
			}
			if share > 0 {
				s.Add(crane.PodGPUMemoryShare, about, 100*float64(memory.Value)/float64(share))
			}
		}
		s.cards[pod.UID] = append(s.cards[pod.UID], use)
	}
}

func addKnown[T ~int | ~int64 | ~float64](s *Sample, metric crane.Metric, about Subject, reading hal.Reading[T], scale float64) {
	if reading.Known {
		s.Add(metric, about, float64(reading.Value)*scale)
	}
}
