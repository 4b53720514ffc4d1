package sdk

import (
	"cmp"
	"maps"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A QueueTestHost stands in for the scheduler in a [QueuePolicy]'s unit tests, which need no Wasm. Like the scheduler, it
// passes on only what the manifest lists, and learns of a decision only through [Queue.Edit]. It schedules nothing: the
// test says what starts and ends, and then calls Decide.
type QueueTestHost struct {
	// Now and GpuMilli go with each call. Now starts at a midnight.
	Now, GpuMilli int64
	// AskAt is the time that the last plan asked for, or 0.
	AskAt int64

	server    server
	pending   abi.QueueQuery
	workloads map[uint64]*Workload
	factors   map[string]float64
}

// NewQueueTestHost starts a policy with a configuration, which may be empty. The error is the policy's refusal of it.
func NewQueueTestHost(manifest Manifest, policy QueuePolicy, json string) (*QueueTestHost, error) {
	h := &QueueTestHost{
		Now: 20_000 * Day, server: newQueueServer(manifest.CloneVT(), policy),
		workloads: map[uint64]*Workload{}, factors: map[string]float64{},
	}
	return h, h.server.configure(encode(&abi.Configuration{Json: []byte(json)}))
}

// SetTeam adds or changes a team.
func (h *QueueTestHost) SetTeam(team *Team) {
	team = team.CloneVT()
	team.WeightFactor = cmp.Or(team.WeightFactor, 1)
	h.factors[team.Name] = team.WeightFactor
	h.pending.Teams = append(slices.DeleteFunc(h.pending.Teams, func(t *Team) bool { return t.Name == team.Name }), team)
}

// RemoveTeam removes a team.
func (h *QueueTestHost) RemoveTeam(name string) {
	delete(h.factors, name)
	h.pending.RemovedTeams = append(h.pending.RemovedTeams, name)
}

// Set adds or changes a workload, and adds its team if that is new. Without an Arrival it arrives now. Without a Start or an
// Obstacle it is untried. Without a Decision it is ordered by priority and arrival.
func (h *QueueTestHost) Set(workload *Workload) {
	w := h.server.manifest.WorkloadView(workload)
	if _, known := h.factors[w.Team]; !known {
		h.SetTeam(&Team{Name: w.Team})
	}
	w.Arrival = cmp.Or(w.Arrival, h.workloads[w.Id].GetArrival(), h.Now)
	if !w.Runs() && !w.Waits() {
		w.Obstacle = ObstacleUntried
	}
	if w.Decision == nil {
		w.Decision = &Decision{Tier: int64(w.Priority), VictimTier: int64(w.Priority), Key: float64(w.Arrival)}
	}
	w.Decision.Id = w.Id
	h.unsend(w.Id)
	h.workloads[w.Id], h.pending.Workloads = w, append(h.pending.Workloads, w)
}

// End removes a workload.
func (h *QueueTestHost) End(id uint64, evicted bool) {
	ending := &abi.Ending{Id: id, Evicted: evicted}
	if start := h.workloads[id].GetStart(); start != 0 {
		ending.Seconds = h.Now - start
	}
	h.unsend(id)
	delete(h.workloads, id)
	h.pending.Endings = append(h.pending.Endings, ending)
}

func (h *QueueTestHost) unsend(id uint64) {
	if known := h.workloads[id]; known != nil {
		h.pending.Workloads = slices.DeleteFunc(h.pending.Workloads, func(w *Workload) bool { return w == known })
	}
}

// Decide sends what has changed since the last call, and returns the decisions that came back.
func (h *QueueTestHost) Decide() []*Decision { return h.call().Decisions }

// SaveState is Decide, and returns a [StateKeeper]'s state.
func (h *QueueTestHost) SaveState() []byte {
	h.pending.Save = true
	return h.call().State
}

// LoadState sends a state with the next call, which should be the first.
func (h *QueueTestHost) LoadState(state []byte) { h.pending.State = state }

func (h *QueueTestHost) call() *abi.QueuePlan {
	h.pending.Now, h.pending.GpuMilli = h.Now, h.GpuMilli
	var answer abi.Answer
	_ = h.server.decide(encode(&h.pending), &answer) // It fails only for a malformed message.
	plan := answer.QueuePlan.CloneVT()
	h.pending, h.AskAt = abi.QueueQuery{}, plan.AskAt
	for _, decision := range plan.Decisions {
		h.workloads[decision.Id].Decision = decision
	}
	for _, team := range plan.Teams {
		h.factors[team.Name] = team.WeightFactor
	}
	return plan
}

// Decision returns the decision that the scheduler would act on, or nil for an unknown workload.
func (h *QueueTestHost) Decision(id uint64) *Decision { return h.workloads[id].GetDecision() }

// WeightFactor returns the weight factor that the scheduler would give a team.
func (h *QueueTestHost) WeightFactor(team string) float64 { return h.factors[team] }

// Order returns the ids of the waiting workloads that are not held, in the order in which they would be tried.
func (h *QueueTestHost) Order() []uint64 {
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(h.workloads)), func(id uint64) bool {
		return !h.workloads[id].Waits() || h.Decision(id).Held
	})
	slices.SortFunc(ids, func(a, b uint64) int {
		x, y := h.Decision(a), h.Decision(b)
		return cmp.Or(cmp.Compare(y.Tier, x.Tier), cmp.Compare(x.Key, y.Key), cmp.Compare(a, b))
	})
	return ids
}
