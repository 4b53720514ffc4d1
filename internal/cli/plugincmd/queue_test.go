package plugincmd

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	day      = 86_400
	midnight = 20_000 * day
)

func waiter(id uint64, team, do string) *abi.Workload {
	return &abi.Workload{Id: id, Team: team, Obstacle: abi.Obstacle_OBSTACLE_ROOM, Labels: doing(do).Labels, Decision: &abi.Decision{Id: id}}
}

func (p *probe) decide(query *abi.QueueQuery) *abi.QueuePlan {
	p.t.Helper()
	plan, err := p.Queue(query, 0)
	require.NoError(p.t, err)
	return plan
}

var queueCases = []conformanceCase{
	{"queue", "every field arrives, and state goes both ways", func(t *testing.T, p *probe) {
		team := &abi.Team{
			Name: "a", IsQuota: true, Parent: "b", MinGpuMilli: 1, Weight: 2, ShieldSeconds: 3, WeightFactor: 0.25,
			Usage: []*abi.UsageDay{{Start: midnight - day, CardSeconds: 1.5}, {Start: midnight}},
		}
		workload := &abi.Workload{
			Id: math.MaxUint64, Team: "a", Priority: -1, Pods: 2, GpuMilli: 3, CpuMilli: 4, MemoryBytes: 1 << 40, Pool: 1 << 63, Owner: 5, Arrival: 6,
			Start: 7, LimitSeconds: 8, Obstacle: abi.Obstacle_OBSTACLE_QUOTA, ExpectedStart: 9, Namespace: "ns", Labels: somePairs, Annotations: somePairs[1:],
			Service: true,
			Decision: &abi.Decision{
				Id: math.MaxUint64, Tier: -2, Key: -0.5, Held: true, Reason: "r", Keep: abi.Keep_KEEP_ESTIMATE, Review: 1, KeepUntil: 2, LendUntil: 3,
				FillSeconds: 4, ExpectedEnd: 5, VictimTier: 6, ShieldedUntil: 7, MoveBudget: 8, MoveBudgetPerSecond: 9, MoveCost: 10, MoveCostPerSecond: 11,
			},
		}
		require.Equal(t, &abi.QueuePlan{}, p.decide(&abi.QueueQuery{
			Now: 100, State: []byte("old"), GpuMilli: 8000, Teams: []*abi.Team{team}, Workloads: []*abi.Workload{workload}, More: true,
		}))
		plan := p.decide(&abi.QueueQuery{
			Now: 200, RemovedTeams: []string{"a"}, Endings: []*abi.Ending{{Id: 1}, {Id: workload.Id, Seconds: 193, Evicted: true}}, Save: true,
		})
		want := "old, at 100 8000 true [], %s, of 1 1 1, %s, at 200 0 false [a], -%d 193 true, of 0 0 0"
		require.Equal(t, fmt.Sprintf(want, digests(team), digests(workload), workload.Id), string(plan.State))
	}},
	{"queue", "what differs comes back, and the earliest time stands until it has come", func(t *testing.T, p *probe) {
		query := &abi.QueueQuery{Now: 100, Teams: []*abi.Team{{Name: "a", WeightFactor: 1}}, Workloads: []*abi.Workload{waiter(1, "a", "touch"), waiter(2, "a", "act")}}
		want := &abi.QueuePlan{AskAt: 3700, Teams: []*abi.TeamDecision{{Name: "a", WeightFactor: 100}}, Decisions: []*abi.Decision{{
			Id: 2, Tier: -1, Key: 0.5, Held: true, Reason: "é", Keep: abi.Keep_KEEP_ROOM, Review: 2, KeepUntil: 3, LendUntil: 4, FillSeconds: 5,
			ExpectedEnd: 6, VictimTier: -7, ShieldedUntil: 8, MoveBudget: 9, MoveBudgetPerSecond: 0.5, MoveCost: 10,
		}}}
		require.Equal(t, want, p.decide(query))
		require.Equal(t, want, p.decide(query), "sending a record again ends the decision on it")
		require.Equal(t, &abi.QueuePlan{AskAt: 3700}, p.decide(&abi.QueueQuery{Now: 3699}))
		require.Equal(t, &abi.QueuePlan{}, p.decide(&abi.QueueQuery{Now: 3700}))
	}},
	{"queue", "usage decays, and grows with what runs", func(t *testing.T, p *probe) {
		usage := func(query *abi.QueueQuery) string {
			query.Workloads = append(query.Workloads, waiter(1, "a", "usage"))
			return p.decide(query).Decisions[0].Reason
		}
		// A card for a whole day comes to the integral of 2^-t from 0 to 1.
		const cardDay = day / 2 / math.Ln2
		require.Equal(t, fmt.Sprintf("%.0f 3000 1", cardDay*(1+4.0/2)), usage(&abi.QueueQuery{
			Now: midnight, Workloads: []*abi.Workload{{Id: 2, Team: "a", GpuMilli: 3000, Start: midnight}},
			Teams: []*abi.Team{{Name: "a", Usage: []*abi.UsageDay{{Start: midnight - day, CardSeconds: day}, {Start: midnight - 2*day, CardSeconds: 4 * day}}}},
		}))
		require.Equal(t, fmt.Sprintf("%.0f 3000 1", cardDay*(3+1.0/2+4.0/4)), usage(&abi.QueueQuery{Now: midnight + day}))
		require.Equal(t, fmt.Sprintf("%.0f 0 1", cardDay*(3+1.0/2+8.0/4)), usage(&abi.QueueQuery{
			Now: midnight + day, Endings: []*abi.Ending{{Id: 2}},
			Teams: []*abi.Team{{Name: "a", Usage: []*abi.UsageDay{{Start: midnight - 2*day, CardSeconds: 8 * day}, {Start: midnight, CardSeconds: 3 * day}}}},
		}))
	}},
	{"queue", "teams are put in order", func(t *testing.T, p *probe) {
		keys := map[uint64]float64{}
		order := func(teams []*abi.Team, workloads ...*abi.Workload) []uint64 {
			for _, decision := range p.decide(&abi.QueueQuery{Teams: teams, Workloads: workloads}).Decisions {
				keys[decision.Id] = decision.Key
			}
			return slices.SortedStableFunc(slices.Values([]uint64{1, 2, 3, 4}), func(a, b uint64) int { return cmp.Compare(keys[a], keys[b]) })
		}
		first := waiter(1, "a", "order")
		teams := []*abi.Team{{Name: "a", Weight: 30}, {Name: "b", Weight: 10}, {Name: "c", Weight: 20}}
		require.Equal(t, []uint64{2, 4, 3, 1}, order(teams, first, waiter(2, "b", ""), waiter(3, "c", ""), waiter(4, "b", "")))
		require.Equal(t, []uint64{3, 2, 4, 1}, order([]*abi.Team{{Name: "b", Weight: 25}}, first))
		require.Equal(t, []uint64{1, 3, 2, 4}, order([]*abi.Team{{Name: "a"}}, first))
	}},
	{"score", "it orders no queue", func(t *testing.T, p *probe) {
		_, err := p.Queue(&abi.QueueQuery{}, 0)
		require.ErrorContains(t, err, "does not have the queue role")
	}},
}
