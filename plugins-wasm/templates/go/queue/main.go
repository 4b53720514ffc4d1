// This Inlay plugin lets urgent workloads go ahead of others of their priority, and evicts them last. It runs on top of
// the built-in queue policy, whose other decisions stand.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

const urgent = "example.com/urgent"

var manifest = sdk.Manifest{Name: "my-plugin", Version: "0.1.0", PodLabels: []string{urgent}}

func init() { sdk.RegisterQueue(manifest, policy{}) }

type policy struct{}

// Decide edits only the workloads that have changed, which come with the built-in policy's decisions. For a rule that
// turns on the time, read queue.Now and call queue.AskAt: time.Now() does not work in a plugin.
func (policy) Decide(queue *sdk.Queue) {
	for _, workload := range queue.Changed {
		// Doubling the tiers leaves one free above each.
		decision := queue.Edit(workload)
		decision.Tier, decision.VictimTier = 2*decision.Tier, 2*decision.VictimTier
		if workload.Label(urgent) == "true" {
			decision.Tier++
			decision.VictimTier++
			decision.Reason = "it is urgent"
		}
	}
}

// A module's main function never runs.
func main() {}
