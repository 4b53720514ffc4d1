package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

const (
	// restartTime is for how long a moved workload's cards are taken to be of no use.
	restartTime = 5 * sdk.Minute
	// A workload may have as much card time spent on it as it has lost by waiting, and begins with this credit.
	moveCredit = sdk.Hour
	// A share that is stated in MiB counts as no card until it has one.
	leastCards = 0.25
)

// priceMoves weighs what a move throws away against what waiting does, in card-seconds and under any policy. A job is taken
// to start from its beginning, while a service loses only its restart.
func priceMoves(q *sdk.Queue) {
	for _, w := range q.Changed {
		if w.GpuMilli == 0 && w.Pool == 0 {
			continue
		}
		cards, d := max(float64(w.GpuMilli)/1000, leastCards), q.Edit(w)
		if w.Waits() {
			d.MoveBudget, d.MoveBudgetPerSecond = cards*moveCredit, cards
			continue
		}
		d.MoveCost = cards * restartTime
		if !w.Service {
			d.MoveCostPerSecond = cards
		}
	}
}
