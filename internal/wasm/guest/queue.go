package guest

import (
	"cmp"
	"fmt"
	"math"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// MaxQueueWorkloads is the most that one query holds.
	MaxQueueWorkloads = 4096
	// MaxQueueStateBytes is the most that a queue plugin may have saved.
	MaxQueueStateBytes = 256 << 10
)

// Queue returns a plan whose figures are within their bounds. Its ids and names are the caller's to check. The plugin gets
// more fuel for knowing many workloads and teams.
func (p *Plugin) Queue(query *abi.QueueQuery, known int) (*abi.QueuePlan, error) {
	// A workload takes far less work than a node does, and a plugin that loops holds up all scheduling.
	const workloadsPerItem, itemsToSave = 20, 100
	items := 1 + (len(query.Workloads)+len(query.Endings)+len(query.Teams)+known)/workloadsPerItem
	if query.Save {
		items += itemsToSave
	}
	answer, err := p.call(abi.Op_OP_QUEUE, query, items)
	plan := cmp.Or(answer.GetQueuePlan(), &abi.QueuePlan{})
	if err = cmp.Or(err, checkQueuePlan(plan)); err != nil {
		return nil, p.Fault(err)
	}
	return plan, nil
}

func checkQueuePlan(plan *abi.QueuePlan) error {
	const leastFactor, mostFactor, latest = 0.01, 100, 1 << 40
	if len(plan.State) > MaxQueueStateBytes {
		return fmt.Errorf("its state has %d bytes, and the limit is %d KiB", len(plan.State), MaxQueueStateBytes>>10)
	}
	for _, d := range plan.Decisions {
		if math.IsNaN(d.Key) || abi.Keep_name[int32(d.Keep)] == "" {
			return fmt.Errorf("it gave workload %d the key %g and the keep %d", d.Id, d.Key, d.Keep)
		}
		d.Reason = PlainText(d.Reason, maxTextBytes)
		for _, seconds := range []*int64{&d.KeepUntil, &d.LendUntil, &d.FillSeconds, &d.ExpectedEnd, &d.ShieldedUntil} {
			*seconds = min(max(*seconds, 0), latest)
		}
		for _, figure := range []*float64{&d.MoveBudget, &d.MoveBudgetPerSecond, &d.MoveCost, &d.MoveCostPerSecond} {
			if math.IsNaN(*figure) {
				return fmt.Errorf("it gave workload %d a move budget or cost that is not a number", d.Id)
			}
			*figure = min(max(*figure, 0), latest)
		}
		d.VictimTier = min(max(d.VictimTier, -latest), latest)
	}
	for _, team := range plan.Teams {
		if !(leastFactor <= team.WeightFactor && team.WeightFactor <= mostFactor) {
			return fmt.Errorf("it gave team %.70q the weight factor %g; it must be from %g to %d", team.Name, team.WeightFactor, leastFactor, mostFactor)
		}
	}
	plan.AskAt = min(max(plan.AskAt, 0), latest)
	return nil
}
