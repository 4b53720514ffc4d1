// Moody is a queue plugin that serves the latest arrival first. A pod's label "mood" makes it hold that pod, price
// its moves otherwise, or misbehave.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() { sdk.RegisterQueue(sdk.Manifest{Name: "moody", PodLabels: []string{"mood"}}, moody{}) }

func main() {}

type moody struct{}

func (moody) Decide(q *sdk.Queue) {
	for _, w := range q.Changed {
		d := q.Edit(w)
		d.Key = -float64(w.Arrival)
		for _, label := range w.Labels {
			switch label.Value {
			case "hold":
				d.Held, d.Reason = true, "not today"
			case "settled":
				d.MoveBudget, d.MoveBudgetPerSecond, d.MoveCost, d.MoveCostPerSecond = 0, 0, 0, 0
			case "restless":
				d.MoveCost /= 2
			case "panic":
				panic("in a mood")
			case "loop":
				for d.Tier++; ; d.Tier++ {
				}
			}
		}
	}
}
