package sdk

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A workloadEntry holds a workload and its decision in one allocation.
type workloadEntry struct {
	record   Workload
	decision Decision
	team     *teamEntry
	// position is in team.waiting.
	position int32
	edited   bool
}

type edit struct {
	entry  *workloadEntry
	before Decision
}

// queueWorkloads is the number of that field in a QueueQuery.
const queueWorkloads = 7

// receive applies a query, and returns it with only the workloads that splitField missed.
func (q *Queue) receive(request []byte) (*abi.QueueQuery, error) {
	records, rest := splitField(request, queueWorkloads)
	query := &abi.QueueQuery{}
	if err := query.UnmarshalVT(rest); err != nil {
		return nil, err
	}
	q.Now, q.GpuMilli, q.More = query.Now, query.GpuMilli, query.More
	if q.askAt <= q.Now {
		q.askAt = 0
	}
	q.Changed, q.Ended, q.ChangedTeams, q.RemovedTeams = q.Changed[:0], q.Ended[:0], q.ChangedTeams[:0], query.RemovedTeams
	for _, name := range query.RemovedTeams {
		q.removeTeam(name)
	}
	for _, team := range query.Teams {
		q.ChangedTeams = append(q.ChangedTeams, q.storeTeam(team))
	}
	for _, ending := range query.Endings {
		if entry := q.workloads[ending.Id]; entry != nil {
			q.leaveTeam(entry)
			delete(q.workloads, ending.Id)
			q.Ended = append(q.Ended, Ending{&entry.record, ending.Seconds, ending.Evicted})
		}
	}
	var decision Decision
	for _, record := range records {
		decision = Decision{}
		q.scratch = Workload{Decision: &decision}
		if err := q.scratch.UnmarshalVTUnsafe(record); err != nil {
			return nil, err
		}
		q.store(&q.scratch)
	}
	for _, workload := range query.Workloads {
		workload.Decision = cmp.Or(workload.Decision, &Decision{})
		q.store(workload)
	}
	return query, nil
}

// splitField takes the bodies of a repeated field out of a message. Decoding them one by one into the same place
// spares several allocations each. From a field that it cannot measure on, all is left in the rest.
func splitField(message []byte, number byte) (bodies [][]byte, rest []byte) {
	for len(message) > 0 {
		body, after, ok := cutField(message, number)
		if ok {
			bodies, message = append(bodies, body), after
			continue
		}
		size := fieldSize(message)
		rest, message = append(rest, message[:size]...), message[size:]
	}
	return bodies, rest
}

// fieldSize returns the size of a message's first field, or the whole message's if it cannot tell.
func fieldSize(message []byte) int {
	const varint, sized = 0, 2
	key, keySize := binary.Uvarint(message)
	if keySize <= 0 {
		return len(message)
	}
	value, valueSize := binary.Uvarint(message[keySize:])
	switch size := keySize + valueSize; {
	case valueSize > 0 && key&7 == varint:
		return size
	case valueSize > 0 && key&7 == sized && value <= uint64(len(message)-size):
		return size + int(value)
	}
	return len(message)
}

// store keeps a workload whose strings point into the request.
func (q *Queue) store(workload *Workload) {
	entry := q.workloads[workload.Id]
	if entry == nil {
		entry = &workloadEntry{}
		q.workloads[workload.Id] = entry
	} else {
		q.leaveTeam(entry)
	}
	if entry.team == nil || entry.team.record.Name != workload.Team {
		entry.team = q.team(workload.Team)
	}
	workload.Team = entry.team.record.Name
	workload.Namespace = own(workload.Namespace, entry.record.Namespace)
	workload.Decision.Reason = own(workload.Decision.Reason, entry.decision.Reason)
	for _, pair := range slices.Concat(workload.Labels, workload.Annotations) {
		pair.Key, pair.Value = strings.Clone(pair.Key), strings.Clone(pair.Value)
	}
	entry.record, entry.decision = *workload, *workload.Decision
	entry.record.Decision, entry.decision.Id = &entry.decision, workload.Id
	q.joinTeam(entry)
	q.Changed = append(q.Changed, &entry.record)
}

// own returns text in memory that outlasts the request.
func own(text, known string) string {
	if text == known {
		return known
	}
	return strings.Clone(text)
}

// plan returns what differs from what the host has.
func (q *Queue) plan() *abi.QueuePlan {
	plan := &abi.QueuePlan{AskAt: q.askAt}
	for i := range q.edits {
		entry := q.edits[i].entry
		entry.edited, entry.decision.Id = false, entry.record.Id
		if !sameDecision(&entry.decision, &q.edits[i].before) {
			plan.Decisions = append(plan.Decisions, &entry.decision)
		}
	}
	for _, team := range q.editedTeams {
		if team.record.WeightFactor != team.hostFactor {
			team.hostFactor = team.record.WeightFactor
			plan.Teams = append(plan.Teams, &abi.TeamDecision{Name: team.record.Name, WeightFactor: team.hostFactor})
		}
	}
	clear(q.edits)
	q.edits, q.editedTeams = q.edits[:0], q.editedTeams[:0]
	return plan
}

func sameDecision(a, b *Decision) bool {
	return a.Tier == b.Tier && a.Key == b.Key && a.Held == b.Held && a.Reason == b.Reason &&
		a.Keep == b.Keep && a.Review == b.Review && a.KeepUntil == b.KeepUntil && a.LendUntil == b.LendUntil &&
		a.FillSeconds == b.FillSeconds &&
		a.ExpectedEnd == b.ExpectedEnd && a.VictimTier == b.VictimTier && a.ShieldedUntil == b.ShieldedUntil &&
		a.MoveBudget == b.MoveBudget && a.MoveBudgetPerSecond == b.MoveBudgetPerSecond &&
		a.MoveCost == b.MoveCost && a.MoveCostPerSecond == b.MoveCostPerSecond
}
