package workload

import (
	"time"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// Backlog says what is measured once every pod is bound or waits.
type Backlog struct {
	// Duration is how long the scheduler is left alone. Refills is how many pods are then deleted, one at a time.
	Duration time.Duration
	Refills  int
}

// Chaos has the pods arrive over and over while things fail.
type Chaos struct {
	Duration      time.Duration
	PodsPerSecond int64
	// OutageEvery is the time from one failed node or card to the next.
	OutageEvery time.Duration
	// FailedWrites is in percent.
	FailedWrites int64
	// PluginCalls is the call at which each instance of a built-in plugin traps.
	PluginCalls uint32
}

func readBacklog(v configfile.Value) *Backlog {
	b := &Backlog{Duration: 10 * time.Second, Refills: 20}
	v.Read(configfile.Fields{
		"duration": func(v configfile.Value) { b.Duration = time.Duration(readDuration(v)) },
		"refills":  func(v configfile.Value) { b.Refills = int(v.Int(1, 1000)) },
	})
	return b
}

func readChaos(v configfile.Value) *Chaos {
	c := &Chaos{Duration: time.Minute, PodsPerSecond: 5, OutageEvery: 5 * time.Second, FailedWrites: 5, PluginCalls: 500}
	v.Read(configfile.Fields{
		"duration":      func(v configfile.Value) { c.Duration = time.Duration(readDuration(v)) },
		"podsPerSecond": func(v configfile.Value) { c.PodsPerSecond = v.Int(1, 200) },
		"outageEvery":   func(v configfile.Value) { c.OutageEvery = time.Duration(readDuration(v)) },
		"failedWrites":  func(v configfile.Value) { c.FailedWrites = v.Int(0, 50) },
		"pluginCalls":   func(v configfile.Value) { c.PluginCalls = uint32(v.Int(50, 1<<30)) },
	})
	return c
}

// checkChaos is for when the whole profile has been read.
func (w *Workload) checkChaos(v configfile.Value) {
	if w.Backlog != nil {
		v.Fail("a profile has either chaos or backlog; remove one")
	}
	for _, pod := range w.Pods {
		if pod.RunFor == 0 {
			v.Fail("under chaos every pod must finish, but those named %s have no runFor; add one, such as runFor: 10s", pod.Name)
			return
		}
	}
}
