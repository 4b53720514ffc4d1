// Runtimes holds back workloads of more than four cards until they say how long they will run.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() { sdk.RegisterQueue(sdk.Manifest{Name: "runtimes"}, runTimes{}) }

type runTimes struct{}

func (runTimes) Decide(queue *sdk.Queue) {
	for _, workload := range queue.Changed {
		if !workload.Runs() && workload.GpuMilli > 4000 && workload.LimitSeconds == 0 {
			decision := queue.Edit(workload)
			decision.Held, decision.Reason = true, "jobs of more than 4 cards must state a run time"
		}
	}
}

func main() {}
