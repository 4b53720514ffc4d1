package workload

import "github.com/inlay-scheduler/inlay/internal/configfile"

// readStep returns what makes each of a group's pods ask for so much more than the one before.
func readStep(v configfile.Value) func([]Pod) {
	var step Pod
	v.Read(configfile.Fields{
		"cpu":           func(v configfile.Value) { step.CPUMilli = readCPU(v) },
		"memory":        func(v configfile.Value) { step.MemoryMiB = readMemory(v) },
		"cardMemoryMiB": func(v configfile.Value) { step.CardMemoryMiB = v.Int(1, 1<<24) },
	})
	return func(pods []Pod) {
		for i := range pods {
			p := &pods[i]
			if step.CardMemoryMiB > 0 && p.CardMemoryMiB == 0 {
				v.Fail("step has cardMemoryMiB, but these pods have none to start from; add it")
			}
			p.CPUMilli += int64(i) * step.CPUMilli
			p.MemoryMiB += int64(i) * step.MemoryMiB
			p.CardMemoryMiB += int64(i) * step.CardMemoryMiB
			if p.CPUMilli > maxCPUMilli || p.MemoryMiB > maxMemoryMiB || p.CardMemoryMiB > 1<<24 {
				v.Fail("after %d steps a pod asks for more than any node can have; take smaller ones", i)
				return
			}
		}
	}
}
