//go:build linux && cgo

package nvidia

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	// Corrected errors are no fault, so their events are not asked for.
	wantedEvents = nvml.EventTypeXidCriticalError | nvml.EventTypeDoubleBitEccError
	// everyInstance is the instance id of an event about a whole card.
	everyInstance = math.MaxUint32
	// maxEvents keeps a storm of them from holding up a call. The rest wait for the next.
	maxEvents = 1024
)

// faults remembers the events that make a device unhealthy. None says that a card is well again, so they last as
// long as the backend.
type faults struct {
	mu     sync.Mutex
	events []nvml.EventData
}

func (l *library) watch(handle nvml.Device) {
	if l.events == nil {
		return
	}
	// Asking for a kind that the card lacks would fail for all kinds.
	if supported, ret := handle.GetSupportedEventTypes(); ret == nvml.SUCCESS && supported&wantedEvents != 0 {
		_ = handle.RegisterEvents(supported&wantedEvents, l.events)
	}
}

// drain takes the events that are waiting.
func (f *faults) drain(events nvml.EventSet, ignored []uint) {
	if events == nil {
		return
	}
	for range maxEvents {
		event, ret := events.Wait(0)
		if ret != nvml.SUCCESS {
			return
		}
		if event.EventType == nvml.EventTypeXidCriticalError && slices.Contains(ignored, uint(event.EventData)) {
			continue
		}
		f.mu.Lock()
		if !slices.Contains(f.events, event) {
			f.events = append(f.events, event)
		}
		f.mu.Unlock()
	}
}

// of returns the first fault of a device of the card, or "".
func (f *faults) of(card nvml.Device, m member) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	about := func(named, own uint32) bool {
		return m.device.Partition.MIG == "" || named == everyInstance || named == own
	}
	for _, event := range f.events {
		switch {
		case event.Device != card || !about(event.GpuInstanceId, m.gpuInstance) || !about(event.ComputeInstanceId, m.computeInstance):
		case event.EventType == nvml.EventTypeXidCriticalError:
			return fmt.Sprintf("the driver reported XID %d", event.EventData)
		default:
			return "the driver reported an uncorrected memory error"
		}
	}
	return ""
}
