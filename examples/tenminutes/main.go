// Tenminutes sees to it that nobody is preempted in their first ten minutes.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() { sdk.RegisterQueue(sdk.Manifest{Name: "tenminutes"}, tenMinutes{}) }

type tenMinutes struct{}

func (tenMinutes) Decide(queue *sdk.Queue) {
	for _, workload := range queue.Changed {
		if workload.Runs() {
			// A quota may have asked for longer.
			decision := queue.Edit(workload)
			decision.ShieldedUntil = max(decision.ShieldedUntil, workload.Start+10*sdk.Minute)
		}
	}
}

func main() {}
